"""Silence, pauses, unknown sounds and pooling: through `predict`, a stream, a compiled model and an exported file."""

import math

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch

import asczoo
from asczoo.runtime import UnknownRule
from tests.sounds import LABELS, clips, small_model, sound

STEP = 1 / 32768


def noise(seconds, decibels, seed=0):
    return np.random.default_rng(seed).normal(0, 10 ** (decibels / 20), round(seconds * 16_000)).astype(np.float32)


def trained(remove_dc=True):
    torch.manual_seed(0)
    model = small_model()
    model.frontend = asczoo.LogMel(16_000, fft_size=256, hop_size=256, mels=16, relative=True, remove_dc=remove_dc)
    asczoo.fit(model, clips(), steps=120, batch_size=6, learning_rate=0.02)
    return model


@pytest.fixture(scope="module")
def model():
    return trained()


@pytest.fixture(scope="module")
def in_every_way(tmp_path_factory):
    """Scores a recording with the module, and checks that every other way to score it agrees."""

    def prepare(model):
        path = asczoo.export(model, tmp_path_factory.mktemp("export") / "model.onnx").path
        runner, session = asczoo.runtime.load(path), onnxruntime.InferenceSession(path)
        predictor = asczoo.Predictor(model)

        def score(samples):
            samples = samples.astype(np.float32)
            found, stream = asczoo.predict(model, samples, 16_000), predictor.stream(16_000)
            for chunk in np.array_split(samples, 7):
                stream.push(chunk)
            for other in (stream.finish(), runner(samples, 16_000)):
                assert (other.label, other.silent, other.unknown) == (found.label, found.silent, found.unknown)
                assert other.scores == pytest.approx(found.scores, abs=1e-3)
            scores, *flags = session.run(None, {"waveform": samples[None]})
            assert scores[0] == pytest.approx(list(found.scores.values()), abs=1e-3)
            assert [bool(flag[0]) for flag in flags[:1]] == ([found.unknown] if model.unknown else [])
            assert runner(samples, 16_000).window_weights == pytest.approx(found.window_weights, abs=1e-3)
            return found

        return score

    return prepare


@pytest.fixture(scope="module")
def score(model, in_every_way):
    return in_every_way(model)


@pytest.mark.parametrize("seconds", [0.2, 3.3])
def test_a_muted_microphone_is_silent(score, seconds):
    random, count = np.random.default_rng(0), round(seconds * 16_000)
    for steps in (random.integers(-2, 3, count), random.normal(0, 2, count).round(), random.random(count) < 0.001):
        for offset in (0, 0.01):
            found = score(steps * STEP + offset)
            assert found.silent and found.label is None and {part.label for part in found.timeline} == {None}
            assert list(found.scores.values()) == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("subtype", "steps"), [("GSM610", 0), ("ALAW", 8), ("ULAW", 8), ("PCM_U8", 256), ("PCM_16", 1), ("PCM_24", 1)]
)
def test_a_muted_file_is_silent_at_the_resolution_of_its_format(model, tmp_path, subtype, steps):
    soundfile.write(
        tmp_path / "muted.wav", np.random.default_rng(0).integers(-1, 2, 20_000) * steps * STEP, 8_000, subtype
    )
    soundfile.write(tmp_path / "hum.wav", sound("hum", 2, 8_000) / 4, 8_000, subtype)
    assert [found.label for found in asczoo.predict(model, [tmp_path / "muted.wav", tmp_path / "hum.wav"])] == [
        None,
        "hum",
    ]


def test_quiet_sound_keeps_its_class(score):
    for label in LABELS:
        samples = sound(label, 2)
        assert score(samples * (10 ** (-78 / 20) / samples.std())).label == label
    chirp = np.pad(sound("whistle", 0.002), 3_000) * (30 * STEP / 0.3)  # on average, it is weaker than dither
    assert chirp.std() < 2 * STEP and not score(chirp).silent


@pytest.mark.parametrize(("seconds", "floor", "pause"), [(0.5, -80, 60), (2, -55, 50), (1, -70, 240)])
def test_a_sound_in_a_long_noise_floor_keeps_its_class(score, seconds, floor, pause):
    samples = noise(pause, floor)
    samples[48_000:][: round(seconds * 16_000)] += sound("whistle", seconds)
    assert score(samples).label == "whistle" and score(noise(2, floor)).label == "hiss"


@pytest.mark.parametrize("scene", [-30, -60])
def test_one_bang_does_not_decide_a_long_scene(score, scene):
    samples = sound("hum", 30) * 10 ** ((scene + 13.5) / 20)
    samples[46_000:50_000] += noise(0.25, -6)  # across two windows
    assert score(samples).label == "hum"


@pytest.mark.parametrize("seconds", [0.2, 1.7])
def test_an_offset_changes_nothing(score, seconds):
    samples = sound("whistle", seconds) / 100
    np.testing.assert_allclose(score(samples + 0.05).window_scores, score(samples).window_scores, atol=1e-3)
    plain, offset = asczoo.predict(trained(remove_dc=False), [samples, samples + 0.05], 16_000)
    assert plain.scores["whistle"] - offset.scores["whistle"] > 0.1


@pytest.fixture(scope="module")
def knows_no_hiss(in_every_way):
    model = trained()
    with torch.no_grad():
        hiss, *others = model.embed(torch.tensor(np.stack([sound(label, 0.5) for label in LABELS])))
    centre = (hiss + sum(others)) / 3
    prototypes = torch.nn.functional.normalize(torch.stack(others) - centre)
    model.unknown = UnknownRule(0.8, centre.tolist(), prototypes.tolist())
    return in_every_way(model)


def test_an_unknown_sound_has_no_label_but_a_nearest_class(knows_no_hiss):
    found = knows_no_hiss(np.append(sound("hiss", 2), np.zeros(8_000)))
    assert (found.label, found.unknown, found.silent, found.top(1)[0][0]) == (None, True, False, "hiss")
    assert [(part.unknown, part.silent, part.label) for part in found.timeline[-2:]] == [
        (True, False, None),
        (False, True, None),
    ]
    assert not knows_no_hiss(np.zeros(9_000)).unknown


def test_pooling_leaves_out_unknown_windows(knows_no_hiss):
    found = knows_no_hiss(np.concatenate([sound("hiss", 4), sound("hum", 0.5), sound("hiss", 4)]))
    assert (found.label, found.unknown, found.window_unknown.sum()) == ("hum", False, 16)
    assert found.scores == pytest.approx(knows_no_hiss(sound("hum", 0.5)).scores, abs=1e-4)


def test_a_known_sound_in_a_pause_does_not_name_an_unknown_one(knows_no_hiss):
    assert knows_no_hiss(np.append(sound("hiss", 2), sound("hum", 2) / 300)).unknown


def test_the_events_of_a_classifier_are_weighted_by_how_likely_a_window_is_known(in_every_way):
    model, window = trained(), sound("hum", 0.5)
    with torch.no_grad():
        model.unknown = UnknownRule(model(torch.from_numpy(window)[None]).max().item() - math.log(3))
    found = in_every_way(model)(window)
    assert found.window_weights == pytest.approx([3 / (3 + 1)], abs=1e-3)
    (event,) = asczoo.detect(model, window, 16_000)
    assert event.confidence == pytest.approx(0.75 * found.scores["hum"], abs=1e-3)


def test_a_tagger_does_not_drown_a_short_sound(in_every_way):
    model = trained()
    model.task, model.unknown = "tagging", UnknownRule(-1.0)
    whistle = sound("whistle", 0.5)
    found = in_every_way(model)(np.concatenate([sound("hum", 10.25), whistle, sound("hum", 9.1)]))
    alone = torch.sigmoid(model(torch.tensor(whistle)[None]))[0, 2].item()
    assert found.scores["whistle"] >= alone - 1e-5 > 0.8 and found.scores["hum"] > 0.8
    assert found.window_times[:2].tolist() == [[0, 0.5], [0.25, 0.75]]
