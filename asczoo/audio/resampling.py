"""Streaming resamplers. The choice moves a trained model's scores, so each model names its own."""

import math
from typing import Protocol

import numpy as np
import soxr

from asczoo.audio.arrays import Samples
from asczoo.errors import AudioError

RESAMPLERS = ("soxr", "sinc")


class Resampler(Protocol):
    def resample_chunk(self, samples: Samples, /, last: bool = False) -> Samples: ...


def open_resampler(name: str, source_rate: int, target_rate: int) -> Resampler:
    """A stream that takes mono chunks of any size; `last=True` drains it."""
    if name not in RESAMPLERS:
        raise AudioError(f"unknown resampler {name!r}; choose from {', '.join(RESAMPLERS)}")
    if source_rate == target_rate:
        return _Unchanged()
    return soxr.ResampleStream(source_rate, target_rate, 1) if name == "soxr" else _Sinc(source_rate, target_rate)


class _Unchanged:
    def resample_chunk(self, samples: Samples, /, last: bool = False) -> Samples:
        return samples


class _Sinc:
    """A Hann-windowed sinc with six zero crossings a side, cut off at 99%: the response of torchaudio's default."""

    def __init__(self, source_rate: int, target_rate: int) -> None:
        divisor = math.gcd(source_rate, target_rate)
        self.down, self.up = source_rate // divisor, target_rate // divisor
        cutoff = 0.99 * min(1.0, self.up / self.down)
        self.reach = math.ceil(6 / cutoff)
        offsets = np.arange(-self.reach, self.reach + 1) - np.arange(self.up)[:, None] / self.up
        crossings = np.clip(cutoff * offsets, -6, 6)
        self.kernels = (cutoff * np.sinc(crossings) * np.cos(np.pi * crossings / 12) ** 2).astype(np.float32)
        self.held = np.zeros(self.reach, np.float32)
        self.dropped = 0
        self.produced = 0

    def resample_chunk(self, samples: Samples, /, last: bool = False) -> Samples:
        self.held = np.concatenate([self.held, samples, np.zeros(self.reach if last else 0, np.float32)])
        covered = self.dropped + len(self.held) - 2 * self.reach
        outputs = np.arange(self.produced, -(-covered * self.up // self.down))
        if not len(outputs):
            return np.zeros(0, np.float32)
        centres, phases = np.divmod(outputs * self.down, self.up)
        spans = np.lib.stride_tricks.sliding_window_view(self.held, 2 * self.reach + 1)[centres - self.dropped]
        self.produced += len(outputs)
        self.held, self.dropped = self.held[covered - self.dropped :], covered
        return np.einsum("ot,ot->o", spans, self.kernels[phases])
