"""Decode a local file piece by piece, and replace lost audio with silence."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from asczoo.audio.arrays import MAX_AMPLITUDE, check_channels, check_sample_rate
from asczoo.audio.formats import CONTAINERS, QUICK_CONTAINERS
from asczoo.audio.spans import Span, split_joined
from asczoo.audio.wav import find_wavs
from asczoo.errors import AudioError

Piece = tuple[np.ndarray, int]
"""Samples, (samples, channels), and their sample rate."""

DECODER_VERSION = 3
"""Increase it when a change to decoding, mixing or resampling alters any samples. The cache's folder name has it."""

_PIECE_SAMPLES = 1 << 16
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
# A wrong timestamp can claim a gap of years. So the silence that is added to a file is limited to a fixed number of
# seconds, plus a number for each second of real audio.
_SILENCE_SECONDS = 3600
_SILENCE_PER_SECOND = 10
# By default, FFmpeg searches fifty packets of a file for more tracks, which costs 3 ms.
_QUICK = {"format_whitelist": QUICK_CONTAINERS, "max_probe_packets": "1", "analyzeduration": "1"}
_THOROUGH = {"format_whitelist": CONTAINERS, "probesize": "32000000", "analyzeduration": "30000000"}


def decode_file(path: Path, on_loss: Callable[[float, float], object]) -> Iterator[Piece]:
    """Yield the first audio track that can be decoded. `on_loss` gets the start and end of each gap, in seconds."""
    decoded = filled = gap = 0.0
    recent: Piece | None = None
    for part in itertools.chain(_read(path), [None]):
        if isinstance(part, float):
            gap += part
            continue
        if gap and (neighbour := recent or part):
            if filled + gap > _SILENCE_SECONDS + _SILENCE_PER_SECOND * decoded:
                gap = 0.0
            on_loss(decoded + filled, decoded + filled + gap)
            yield from _silence(gap, *neighbour)
            filled, gap = filled + gap, 0.0
        if part:
            frames, rate = part
            if not recent or len(frames) >= min(len(recent[0]), rate // 4):  # a short piece hides the DC offset
                recent = part
            decoded += len(frames) / rate
            yield part


def _silence(seconds: float, neighbour: np.ndarray, rate: int) -> Iterator[Piece]:
    """Yield silence with the DC offset of the neighbouring audio, since a jump to zero would be a click."""
    level = np.average(neighbour, axis=0, weights=np.hanning(len(neighbour) + 2)[1:-1])
    level = (level if neighbour.dtype.kind == "f" else level.round()).astype(neighbour.dtype)
    for remaining in range(round(seconds * rate), 0, -_PIECE_SAMPLES):
        yield np.tile(level, (min(remaining, _PIECE_SAMPLES), 1)), rate


def _read(path: Path) -> Iterator[Piece | float]:
    """Yield pieces of audio, and the length in seconds of each gap between them."""
    name = str(path)
    try:
        with path.open("rb") as opened:
            if not (header := opened.peek(12)):
                raise AudioError(f"{name}: the file is empty")
            if not opened.seekable():
                yield from _any_format(opened, name)
                return
            file, wav = Span(opened, 0, opened.seek(0, 2)), None
            for wav in find_wavs(file):
                if wav.dtype or wav.big_endian:
                    check_channels(wav.channels, name)
                    rate = check_sample_rate(wav.rate, name)
                    yield from ((piece, rate) for piece in wav.pieces(_PIECE_SAMPLES))
                else:
                    yield from _any_format(wav.file, name, ignore_length="1")
            if wav:
                return
            if header[8:12] == b"AVI " and _index_is_whole(file):
                # This flag makes FFmpeg follow the index, which is an AVI file's only source of timestamps.
                yield from _any_format(file, name, fflags="+sortdts")
            else:
                yield from _chain(split_joined(file), name)
    except OSError as error:
        raise AudioError(f"{name}: {(error.strerror or str(error)).lower()}") from error


def _index_is_whole(file: Span) -> bool:
    """Whether the index of an AVI file covers all the audio that a sequential read finds."""
    import av

    def sound_bytes(**options: str) -> int:
        total = 0
        with suppress(av.FFmpegError, IndexError), _open(file.part(0, file.size), {**_QUICK, **options}) as container:
            for packet in container.demux(container.streams.audio[0]):
                total += packet.size
        return total

    return sound_bytes(fflags="+sortdts") >= sound_bytes(fflags="+ignidx")


def _open(source: Any, options: dict[str, str]) -> Any:
    """Open a file object with FFmpeg. It never gets a name, because it would take "a:b.wav" for a URL."""
    import av

    # Before PyAV 19, a tag that is not UTF-8 is an error without this argument. PyAV 19 has no such argument, but it
    # needs Python 3.12, so both must work.
    any_tags: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    return av.open(source, "r", container_options={**options, "protocol_whitelist": "none"}, **any_tags)


def _chain(links: list[Span], name: str) -> Iterator[Piece | float]:
    """Decode joined recordings in order. An unreadable later one becomes a gap, estimated from its size in bytes."""
    seconds, size = 0.0, 0
    for link in links:
        before = seconds
        try:
            for part in _any_format(link, name):
                seconds += part if isinstance(part, float) else len(part[0]) / part[1]
                yield part
            size += link.size
        except AudioError:
            if not size or seconds > before:
                raise
            yield seconds * link.size / size


def _any_format(file: Span | BinaryIO, name: str, **options: str) -> Iterator[Piece | float]:
    """Decode with FFmpeg."""
    import av

    from asczoo.audio.tracks import Track

    span = file if isinstance(file, Span) else None
    attempts = [(_QUICK, 0), (_THOROUGH, 0)] if span else [(_THOROUGH, 0)]
    problem, started = "cannot be decoded; it is not audio, or it is damaged or cut short", False
    for search, number in attempts:
        source: Any = span.part(0, span.size) if span else file
        try:
            with _open(source, {**search, **options}) as container:
                tracks = container.streams.audio
                if search is _THOROUGH and not tracks:
                    problem = "has no audio stream"
                elif search is _THOROUGH and span and not number:
                    attempts += [(_THOROUGH, later) for later in range(1, len(tracks))]
                for track in tracks[number : number + 1]:
                    for part in _pieces(Track(container, track, span), name):
                        started = True
                        yield part
        except av.FFmpegError as error:
            if started:
                raise AudioError(f"{name}: {problem}") from error
        if started:
            return
    raise AudioError(f"{name}: {problem}")


def _pieces(track: Any, name: str) -> Iterator[Piece | float]:
    """Join the codec's small frames into pieces, in groups with one sample rate and channel layout.

    `av.AudioResampler` is avoided: it starts threads, and a forked worker that garbage-collects it waits for them for
    ever.
    """
    import av

    for form, run in itertools.groupby(track, itemgetter(0)):
        if form is None:
            yield from (seconds for _, seconds in run)
            continue
        rate, joiner = check_sample_rate(form[0], name), av.AudioFifo()
        for _, frame in run:
            frame.pts = None  # otherwise the FIFO refuses a gap in the timestamps
            joiner.write(frame)
            if joiner.samples >= _PIECE_SAMPLES:
                yield from _without_garbage(_as_array(joiner.read(), name), rate, track.is_lossy)
        if joiner.samples:
            yield from _without_garbage(_as_array(joiner.read(), name), rate, track.is_lossy)


def _without_garbage(samples: np.ndarray, rate: int, is_lossy: bool) -> Iterator[Piece | float]:
    """Replace a burst far over full scale with a gap. Lossy codecs decode damaged bytes that way."""
    if is_lossy and samples.dtype.kind == "f" and not max(samples.max(), -samples.min()) <= MAX_AMPLITUDE:
        (burst,) = np.nonzero(~(np.abs(samples) <= 2).all(1))
        if len(burst) < _PIECE_SAMPLES // 2:  # otherwise the file is scaled wrongly, and will be refused
            before, after = samples[: burst[0]], samples[burst[-1] + 1 :]
            yield from [(before, rate)] if len(before) else []
            yield float(burst[-1] + 1 - burst[0]) / rate
            yield from [(after, rate)] if len(after) else []
            return
    yield samples, rate


def _as_array(frame: Any, name: str) -> np.ndarray:
    """Return (samples, channels) in the codec's data type. `to_ndarray` is wrong for eight channels or more."""
    from av.audio.plane import AudioPlane

    channels, dtype = frame.layout.nb_channels, _SAMPLE_TYPES[frame.format.packed.name]
    check_channels(channels, name)
    planes: list[Any] = [AudioPlane(frame, index) for index in range(channels if frame.format.is_planar else 1)]
    parts = [np.frombuffer(plane, dtype, frame.samples * channels // len(planes)) for plane in planes]
    samples = parts[0].reshape(-1, channels) if len(parts) == 1 else np.stack(parts).T
    return samples / 2.0**63 if dtype == "i8" else samples
