"""Decode one audio track with FFmpeg, continue after any damage, and find where and how much time is missing."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import cast

import av

from asczoo.audio.spans import Span, skip_tags

Form = tuple[int, str, str]
"""The sample rate, the channel layout and the sample format of a frame."""

Decoded = tuple[Form, av.AudioFrame, av.Packet, int]
"""A frame with its packet, and the number of bad packets before it."""

Timed = tuple[Form, av.AudioFrame, float | None, bool]
"""A frame with its lag (its timestamp minus the seconds decoded before it), and whether it follows a bad packet."""

Part = tuple[Form, av.AudioFrame] | tuple[None, float]
"""A frame, or the seconds that are missing."""

# These formats have no timestamps. Each frame begins with this byte.
_SYNC_BYTES = {"mp2": 0xFF, "mp3": 0xFF, "aac": 0xFF, "ac3": 0x0B, "eac3": 0x0B, "loas": 0x56}
# The clock of these formats starts at zero, unless the file is a piece of a longer recording.
_FROM_ZERO = ("asf", "flac", "flv", "matroska,webm", "ogg", "wv")
_MAX_READ_ERRORS = 10_000
_CONFIRMING_FRAMES = 8
# Timestamps are rounded, and those of live recordings jitter. Smaller gaps add up until they exceed this limit.
_MIN_GAP_SECONDS = 0.04
_MIN_DAMAGE_SECONDS = 0.002
_MIN_RESTART_SECONDS = 0.5
_MIN_LATE_START_SECONDS = 0.25
_SPARE_PACKETS = 2  # this many bad packets at the end of a cut-off file are not reported as a loss
_MAX_FRAME_BYTES = 1_500  # of MP3, in which the first frame of a file can be a header


def _form(frame: av.AudioFrame) -> Form:
    return frame.rate, frame.layout.name, frame.format.name


def _decoder(default: av.AudioCodecContext) -> av.AudioCodecContext:
    """The decoder for a track, given the one that FFmpeg chose."""
    if default.name in ("ape", "flac", "tak", "tta", "wavpack"):  # these decode damage as loud noise by default
        default.options = {"err_detect": "crccheck+explode"}
    if default.name != "opus":
        return default
    # FFmpeg's own Opus decoder turns some valid packets into a burst far over full scale.
    reference = cast(av.AudioCodecContext, av.CodecContext.create("libopus", "r"))
    reference.extradata, reference.layout = default.extradata, default.layout
    reference.options = {"request_sample_fmt": "flt"}
    return reference


class Track:
    """Iterates over decoded frames, and the seconds that are missing between them.

    A track that cannot be decoded at all yields nothing. `file` is `None` for a pipe.
    """

    def __init__(self, container: "av.container.InputContainer", stream: av.AudioStream, file: Span | None) -> None:
        self._container, self._stream, self._file = container, stream, file
        self._format = container.format.name
        if self._format == "wav" and stream.codec_context:  # WAV adds no timestamps, so the codec decides
            self._format = stream.codec_context.codec.canonical_name
        self._sync_byte = _SYNC_BYTES.get(self._format) if file else None
        self.is_lossy = bool(stream.codec_context and stream.codec_context.codec.lossy)
        self._tick = float(stream.time_base or 0)
        self._first: av.Packet | None = None
        self._bad_ending: list[int] = []  # the durations of the bad packets since the last good one

    def __iter__(self) -> Iterator[Part]:
        decoded = _without_strays(self._decode())
        return self._by_bytes(decoded, self._file) if self._file and self._sync_byte else self._by_timestamps(decoded)

    def _packets(self) -> Iterator[av.Packet]:
        errors = 0
        while True:
            try:
                for packet in self._container.demux(self._stream):
                    if packet.size:
                        errors = 0
                        yield packet
                return
            except IndexError:  # PyAV raises it at the end of a file in which new tracks appeared
                return
            except av.FFmpegError:  # FFmpeg looks for the next packet when it is called again
                errors += 1
                if errors > _MAX_READ_ERRORS:
                    raise

    def _decode(self) -> Iterator[Decoded]:
        if self._stream.codec_context is None:
            return
        decoder = _decoder(self._stream.codec_context)
        last, bad_packets = None, 0
        for packet in self._packets():
            self._first, last = self._first or packet, packet
            try:
                frames = (
                    None if self._sync_byte and memoryview(packet)[0] != self._sync_byte else decoder.decode(packet)
                )
            except av.FFmpegError:
                frames = None
            if frames is None:
                bad_packets += 1
                self._bad_ending.append(packet.duration or 0)
            else:
                self._bad_ending.clear()
                for frame in frames:
                    yield _form(frame), frame, packet, bad_packets
        if last:
            with suppress(av.FFmpegError):
                for frame in decoder.decode(None):
                    yield _form(frame), frame, last, bad_packets

    def _by_timestamps(self, decoded: Iterator[Decoded]) -> Iterator[Part]:
        """Compare each timestamp with the length of the audio so far. A single outlier is ignored."""
        lags = self._lags(decoded)
        ahead = deque(itertools.islice(lags, _CONFIRMING_FRAMES))
        if not ahead:
            return
        origin = former_origin = self._origin(ahead)
        while timed := ahead.popleft() if ahead else next(lags, None):
            form, frame, lag, damaged = timed
            least = _MIN_DAMAGE_SECONDS if damaged else _MIN_GAP_SECONDS
            if lag is not None and not -_MIN_RESTART_SECONDS < lag - origin < least:
                ahead.extend(itertools.islice(lags, _CONFIRMING_FRAMES - len(ahead)))
                coming = [lag, *(later for _, _, later, _ in ahead if later is not None)]
                if max(coming) - origin <= -_MIN_RESTART_SECONDS:  # the clock starts again in a joined file
                    origin, former_origin = lag, origin
                elif (gap := min(coming) - origin) >= least:
                    clock_returns = former_origin > origin and abs(lag - former_origin) < _MIN_GAP_SECONDS
                    if not clock_returns:
                        yield None, gap
                    origin = former_origin = origin + gap
            yield form, frame
        if len(self._bad_ending) > _SPARE_PACKETS:
            yield None, sum(self._bad_ending) * self._tick

    def _lags(self, decoded: Iterator[Decoded]) -> Iterator[Timed]:
        seconds, bad_before = 0.0, 0
        for form, frame, _, bad_packets in decoded:
            timestamp = frame.pts
            yield form, frame, None if timestamp is None else timestamp * self._tick - seconds, bad_packets > bad_before
            seconds, bad_before = seconds + frame.samples / form[0], bad_packets

    def _origin(self, opening: Sequence[Timed]) -> float:
        """The timestamp, in seconds, at which the recording begins, given its first frames."""
        lags = [lag for _, _, lag, _ in opening if lag is not None]
        if not lags or not self._first:
            return 0.0
        origin, video = lags[0], self._container.streams.video
        first = origin if self._first.pts is None else self._first.pts * self._tick
        if any(damaged for *_, damaged in opening):
            origin = first if opening[0][-1] else origin
        elif 0 < min(lags[1:], default=origin) - origin < _MIN_LATE_START_SECONDS:
            origin = min(lags[1:])  # muxers stretch the first packet to line it up with a video
        if self._format in _FROM_ZERO and first > (_MIN_LATE_START_SECONDS if video else 2 * _MIN_GAP_SECONDS):
            # The beginning was lost if enough bytes lie before the first packet to have held that audio.
            if self._file and self._container.duration:
                byte_rate = self._file.size * av.time_base / self._container.duration
            else:
                byte_rate = self._first.size / ((self._first.duration or 0) * self._tick or _MIN_GAP_SECONDS)
            if (self._first.pos or 0) > first * byte_rate / 4:
                return 0.0
        if video and self._container.start_time is not None:
            start = self._container.start_time / av.time_base
            return start if origin - start > _MIN_LATE_START_SECONDS else origin
        return origin

    def _by_bytes(self, decoded: Iterator[Decoded], file: Span) -> Iterator[Part]:
        """Estimate the missing time from the bytes between good frames, at the recent bit rate."""
        end: int | None = None
        mean_size, seconds, bad_before = 0.0, 0.0, 0
        adts = self._format == "aac"  # here FFmpeg skips damage silently, and its byte positions omit it

        def missing(start: int, stop: int, spare: int) -> Iterator[Part]:
            after_tags = skip_tags(file, start)
            packets = round((stop - after_tags) / mean_size)
            if packets > spare and (after_tags == start or stop - after_tags > 2 * _MAX_FRAME_BYTES):
                yield None, packets * seconds

        for form, frame, packet, bad_packets in decoded:
            position = packet.pos or 0
            if adts:
                position = file.find(bytes(packet), end or position) or end or position
            damaged = adts or bad_packets > bad_before
            if end is None:
                end = (self._first and self._first.pos) or 0
                if end > _MAX_FRAME_BYTES and self._container.format.name != "wav" and not skip_tags(file, 0):
                    end, damaged = 0, True  # FFmpeg skipped the beginning
            if position > end and skip_tags(file, end) > end:
                mean_size = 0.0  # a joined file has a bit rate of its own
            mean_size += (packet.size - mean_size) / 32 if mean_size else packet.size
            seconds = (packet.duration or 0) * self._tick
            if position > end and damaged:
                yield from missing(end, position, 0)
            end, bad_before = position + packet.size, bad_packets
            yield form, frame
        if end is not None and (self._bad_ending or adts):
            yield from missing(end, file.size, _SPARE_PACKETS)


def _without_strays(decoded: Iterable[Decoded]) -> Iterator[Decoded]:
    """Drop brief changes of sample rate or channels. They come from damaged bytes that look like a frame."""
    current = None
    first: list[Decoded] = []
    for form, run in itertools.groupby(decoded, itemgetter(0)):
        opening = [] if form == current else list(itertools.islice(run, _CONFIRMING_FRAMES))
        if form == current or len(opening) == _CONFIRMING_FRAMES:
            current = form
            yield from opening
            yield from run  # noqa: B031 (it goes on after the opening)
        first = first or opening
    if current is None:  # a very short file
        yield from first
