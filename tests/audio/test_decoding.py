import io
import os
import threading

import av
import numpy as np
import pytest
import soundfile

from asczoo.audio import is_recording, load_audio
from asczoo.errors import AudioError, LostAudioWarning
from tests.sounds import encode, sound, write_audio

pytestmark = pytest.mark.filterwarnings("error::asczoo.errors.LostAudioWarning")

RATE = 16_000
FORMATS = [
    ("mp3", "mp3"),
    ("adts", "aac"),
    ("ac3", "ac3"),
    ("flac", "flac"),
    ("ogg", "libopus"),
    ("webm", "libopus"),
    ("mp4", "aac"),
    ("mpegts", "aac"),
    ("mpeg", "mp2"),
    ("flv", "aac"),
    ("avi", "mp3"),
    ("wav", "mp3"),
]


def marked(seconds=8, rate=RATE):
    """Noise, with a whistle in the last half second."""
    samples = sound("hiss", seconds, rate) / 5
    samples[-rate // 2 :] += 0.4 * np.sin(2 * np.pi * 2_000 * np.arange(rate // 2) / rate)
    return samples


def mark(samples):
    whistle = np.convolve(samples * np.exp(2j * np.pi * 2_000 * np.arange(len(samples)) / RATE), np.ones(400) / 400)
    quiet = np.flatnonzero(np.abs(whistle[: -RATE // 4]) < 0.1)
    return (quiet[-1] - 200) / RATE


@pytest.fixture
def read(tmp_path):
    def read(data, name="a"):
        (tmp_path / name).write_bytes(data)
        losses = []
        return load_audio(tmp_path / name, RATE, on_loss=lambda *loss: losses.append(loss)), losses

    return read


@pytest.mark.parametrize(("container", "codec"), FORMATS)
def test_bad_sectors_are_reported_and_later_times_stay_true(read, container, codec):
    options = {"cluster_time_limit": "500"} if container == "webm" else None
    data = encode(marked(rate=48_000), container, codec, 48_000, options=options)
    clean, losses = read(data)
    assert mark(clean) == pytest.approx(7.5, abs=0.03) and not losses
    for garbage in (bytes(2_048), np.random.default_rng(0).bytes(2_048)):
        damaged = bytearray(data)
        for fraction in (0.2, 0.55):
            damaged[round(fraction * len(data)) : round(fraction * len(data)) + 2_048] = garbage
        samples, losses = read(damaged)
        assert mark(samples) == pytest.approx(mark(clean), abs=0.05)
        assert 0.6 < losses[0][0] < 2 and 4 < losses[-1][1] < 6.1
        assert sum(end - start for start, end in losses) < 4.1


@pytest.mark.parametrize(
    ("container", "codec", "start"),
    [("mp3", "mp3", 0), ("mp3", "mp3", 900), ("ogg", "libopus", 900), ("webm", "libopus", 0)],
)
def test_damage_at_the_beginning_moves_nothing(read, container, codec, start):
    damaged = bytearray(encode(marked(), container, codec))
    if container == "webm":
        start = damaged.index(b"\x1f\x43\xb6\x75") + 9  # the blocks of the first cluster
    damaged[start : start + 2_048] = bytes(2_048)
    samples, losses = read(damaged, f"a.{container}")
    assert mark(samples) == pytest.approx(7.5, abs=0.15) and losses[0][0] < 0.1


def test_a_piece_of_a_longer_recording_begins_with_its_first_sound(read):
    samples, losses = read(encode(marked(2), "webm", "libopus", move=lambda time: 10))
    assert mark(samples) == pytest.approx(1.5, abs=0.02) and not losses


def test_a_gap_in_the_timestamps_is_silence_with_no_step_at_its_edges(read):
    samples, [(start, end)] = read(encode(marked() + 0.1, "matroska", "flac", keep=lambda time: not 2 < time < 5))
    assert (start, end) == pytest.approx((2, 5), abs=0.1) and mark(samples) == pytest.approx(7.5, abs=0.005)
    np.testing.assert_allclose(samples[round(start * RATE) : round(end * RATE)], 0.1, atol=1e-3)


def test_without_a_callback_a_warning_names_the_file(tmp_path):
    (tmp_path / "call.webm").write_bytes(encode(marked(), "webm", "libopus", keep=lambda time: not 2 < time < 5))
    with pytest.warns(LostAudioWarning, match=r"call\.webm: .* from 2\.0\d to 5\.0\d s"):
        load_audio(tmp_path / "call.webm", RATE)


def test_jitter_is_not_a_loss(read):
    random = np.random.default_rng(0)
    samples, losses = read(encode(marked(), "webm", "libopus", move=lambda time: random.uniform(0, 0.018)))
    assert mark(samples) == pytest.approx(7.5, abs=0.01) and not losses


def test_one_wrong_timestamp_is_not_believed(read):
    data = bytearray(encode(marked(), "flv", "aac"))
    with av.open(io.BytesIO(data)) as container:
        tag = list(container.demux())[50].pos
    data[tag + 4] += 1  # 65 seconds later
    samples, losses = read(data)
    assert mark(samples) == pytest.approx(7.5, abs=0.1) and not losses


def test_an_absurd_gap_is_reported_and_not_filled(read):
    samples, [(start, end)] = read(encode(marked(), "webm", "libopus", move=lambda time: 3e7 * (time > 4)))
    assert start == end == pytest.approx(4, abs=0.03) and len(samples) / RATE == pytest.approx(8, abs=0.03)


def test_joined_mp3_files_with_cover_pictures_lose_nothing(read):
    picture = b"ID3\3\0\0\0\x08\0\0" + np.random.default_rng(0).bytes(8 << 14)
    parts = [encode(marked(1, rate), "mp3", "mp3", rate) for rate in (44_100, 44_100, 8_000, 48_000)]
    samples, losses = read(b"".join(picture + part + b"TAG" + bytes(125) for part in parts * 2), "a.mp3")
    # Some versions of the encoder understate their delay at 8 kHz, so another decoder gives the length of each part.
    seconds = 2 * sum(soundfile.info(io.BytesIO(part)).duration for part in parts)
    assert len(samples) / RATE == pytest.approx(seconds, abs=0.01) and not losses


def test_an_opus_file_that_changes_its_coding_mode_is_decoded_whole(read, shared_data):
    path = shared_data / "transfer" / "urban" / "test" / "dog_bark" / "17486" / "17486-3-1-0.opus"
    samples, losses = read(path.read_bytes())
    assert not losses and samples.std() == pytest.approx(soundfile.read(path)[0].std(), rel=0.02)


def test_joined_transport_streams_restart_their_clock(read):
    part = encode(marked(3), "mpegts", "mp2")
    samples, losses = read(part + encode(marked(3), "mpegts", "mp2", keep=lambda time: not 1 < time < 2))
    assert mark(samples) == pytest.approx(5.55, abs=0.1) and len(losses) == 1


def test_chained_ogg_may_change_codec_rate_and_channels(read):
    vorbis = io.BytesIO()
    soundfile.write(vorbis, np.tile(marked(2, 22_050), (2, 1)).T, 22_050, format="OGG")
    opus = encode(marked(1), "ogg", "libopus")
    samples, losses = read(opus + vorbis.getvalue() + opus)
    assert mark(samples) == pytest.approx(3.5, abs=0.02) and not losses
    assert len(read(opus + opus[:60])[0]) / RATE == pytest.approx(1, abs=0.02)


def test_nist_sphere(tmp_path):
    soundfile.write(tmp_path / "SA1.WAV", marked(1), RATE, format="NIST")
    np.testing.assert_allclose(load_audio(tmp_path / "SA1.WAV", RATE), marked(1), atol=1e-4)


def tracks(*codecs, delay=0):
    """A Matroska file of two seconds. Track n holds the constant n / 10, and begins after `delay` seconds."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="matroska") as output:
        video = output.add_stream("mpeg4", rate=5, width=16, height=16)
        streams = [output.add_stream(codec, rate=48_000, layout="mono") for codec in codecs]
        for _ in range(10):
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        for number, stream in enumerate(streams, 1):
            frame = av.AudioFrame.from_ndarray(np.full((1, 48_000), number / 10, "f4"), format="fltp", layout="mono")
            frame.rate, frame.pts = 48_000, 48_000 * delay
            output.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


@pytest.mark.parametrize("claimed", [b"A_XYZ", b"A_DTS"], ids=["unknown codec", "wrong codec"])
def test_the_first_track_that_can_be_decoded_is_used(read, claimed):
    data = tracks("ac3", "flac", "flac")
    assert read(data)[0].mean() == pytest.approx(0.1, abs=0.01)
    np.testing.assert_allclose(read(data.replace(b"A_AC3", claimed))[0], 0.2, atol=1e-3)


def test_times_in_a_video_count_from_its_first_picture(read):
    samples, losses = read(tracks("flac", delay=1))
    assert len(samples) == 2 * RATE and losses == [(0, 1)]
    with pytest.raises(AudioError, match="no audio stream"):
        read(tracks())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[encode(marked(1), "wav", "pcm_f32le")]).start()
    np.testing.assert_array_equal(load_audio(tmp_path / "pipe", RATE), marked(1))


def test_typescript_is_not_a_recording(tmp_path):
    (tmp_path / "camera.MTS").write_bytes(encode(marked(1), "mpegts", "aac"))
    for name in ("index.ts", "index.mts", "notes.txt", "a.sph"):
        (tmp_path / name).write_text("Greeter.run();\n")
    assert {path.name for path in tmp_path.iterdir() if is_recording(path)} == {"camera.MTS", "a.sph"}


def test_a_damaged_index_of_an_avi_file_loses_no_sound(tmp_path):
    path = write_audio(tmp_path / "a.avi", sound("hum", 10), codec="mp3")
    whole, content = load_audio(path, 16_000), bytearray(path.read_bytes())
    middle = (content.rindex(b"idx1") + len(content)) // 2
    content[middle : middle + 800] = bytes(800)
    path.write_bytes(content)
    np.testing.assert_array_equal(load_audio(path, 16_000), whole)
