"""One way in for files and arrays."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Union

import numpy as np

from asczoo.audio.arrays import Samples, as_frames, check_sample_rate, to_mono
from asczoo.audio.decoding import decode_file
from asczoo.audio.resampling import open_resampler
from asczoo.errors import AudioError

if TYPE_CHECKING:
    import torch

AudioSource = Union[str, os.PathLike[str], np.ndarray, "torch.Tensor"]

_PIECE_SAMPLES = 1 << 18
_END = np.zeros(0, np.float32)


def stream_audio(
    source: AudioSource, target_rate: int, sample_rate: int | None = None, resampler: str = "soxr"
) -> Iterator[Samples]:
    """Yield a recording as mono float32 chunks at `target_rate`, in constant memory. Arguments as for `load_audio`.

    The chunks of an array that needs no conversion are views of it.
    """
    pieces: Iterator[tuple[np.ndarray, int]]
    if isinstance(source, str | os.PathLike):
        name, pieces = os.fspath(source), decode_file(Path(source))
    else:
        name = "audio array"
        frames, rate = as_frames(source, name), check_sample_rate(sample_rate, name)
        pieces = ((frames[start : start + _PIECE_SAMPLES], rate) for start in range(0, len(frames), _PIECE_SAMPLES))
    produced = 0
    for source_rate, run in itertools.groupby(pieces, lambda piece: piece[1]):
        stream = open_resampler(resampler, source_rate, target_rate)
        for mono in itertools.chain((to_mono(piece, name) for piece, _ in run), [_END]):
            chunk = stream.resample_chunk(mono, last=mono is _END)
            produced += len(chunk)
            if len(chunk):
                yield chunk
    if not produced:
        raise AudioError(f"{name}: is empty, it holds no samples")


def load_audio(
    source: AudioSource, target_rate: int, sample_rate: int | None = None, resampler: str = "soxr"
) -> Samples:
    """Read a recording as mono float32 samples, (samples,), at `target_rate`.

    Args:
        source: A local file, or an array of shape (samples,), (channels, samples) or (samples, channels).
        target_rate: The rate to convert to, in Hz.
        sample_rate: The rate of an array. A file's own rate is always read from the file.
        resampler: "soxr", or "sinc" for the response of torchaudio's default resampler.
    """
    return np.concatenate(list(stream_audio(source, target_rate, sample_rate, resampler)))
