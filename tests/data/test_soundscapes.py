import numpy as np
import pytest

from asczoo import Clip, Event
from asczoo.data import mix_soundscapes
from asczoo.errors import DataError
from tests.detectors import PITCHES, RATE, tones
from tests.sounds import sound

FOREGROUNDS = [Clip(tones([Event(label, 1, 2.5)], 5), label, sample_rate=RATE) for label in PITCHES]


def test_the_events_are_where_the_sounds_are():
    clips = mix_soundscapes(FOREGROUNDS, 40, sample_rate=RATE, snr=(40, 50))
    times, hertz = (np.arange(200) + 0.5) * 0.05, np.fft.rfftfreq(400, 1 / RATE)
    agreements = []
    for clip in clips:
        assert clip.audio.shape == (10 * RATE,) and clip.audio.dtype == np.float32 and np.abs(clip.audio).max() <= 1
        spectrum = np.abs(np.fft.rfft(clip.audio.reshape(200, 400) * np.hanning(400)))
        for label, pitch in PITCHES.items():
            heard = spectrum[:, np.abs(np.log2(hertz.clip(1) / pitch)) < 0.3].max(axis=1) > spectrum.max() / 20
            spans = [(event.onset, event.offset) for event in clip.events if event.label == label]
            if clip.events:
                # Sound is always inside an event, and an event begins with sound.
                assert all(any(a - 0.05 <= time <= b + 0.05 for a, b in spans) for time in times[heard])
                agreements += [heard[int(onset / 0.05) :][:3].any() for onset, _ in spans]
    assert len(agreements) > 40 and np.mean(agreements) > 0.95  # a cut may leave a sliver that these frames miss
    assert any(not clip.audio[-RATE:].any() for clip in clips) and any(clip.audio.all() for clip in clips)


def test_the_seed_decides():
    first, again, other = (mix_soundscapes(FOREGROUNDS, 3, seconds=2, seed=seed) for seed in (1, 1, 2))
    assert all(np.array_equal(a.audio, b.audio) and a.events == b.events for a, b in zip(first, again, strict=True))
    assert [clip.events for clip in first] != [clip.events for clip in other]


def test_own_backgrounds_are_used():
    background = [Clip(sound("hum", 0.5), sample_rate=16_000)]
    clips = mix_soundscapes(FOREGROUNDS, 5, background, seconds=1, snr=(-30, -30))
    peaks = [np.abs(np.fft.rfft(clip.audio)).argmax() for clip in clips]
    assert sum(130 < peak < 170 for peak in peaks) >= 2


def test_silent_foregrounds_are_refused():
    with pytest.raises(DataError, match="not silent"):
        mix_soundscapes([Clip(np.zeros(RATE), "dog", sample_rate=RATE)], 1)
