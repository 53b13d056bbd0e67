"""Choose the range of each layer's input from example audio."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from asczoo.audio import Samples
from asczoo.complexity.int8 import rounds_input
from asczoo.errors import DataError, ModelError
from asczoo.model import AudioModel, evaluating

#: The lowest and highest value that a layer's input keeps.
Range = tuple[float, float]

_SECONDS = 512
_LEAST_WINDOWS = 128
_BATCH_SECONDS = 8
# The leading 13 bits of an fp32 number are its bin: 16 bins an octave, with no need to know the range beforehand.
_DROPPED_BITS = 19
_BINS = 1 << (32 - _DROPPED_BITS)
# The shares of each extreme that are tried. The first reaches the far edge of the last bin.
_SHARES = 1.035 * 0.9 ** np.arange(24)
# Rounding errors average out in the next layer; clipping errors all point one way, and new audio brings more of them.
_CLIPPING_WEIGHT = 2


def calibration_batches(model: AudioModel, recordings: Sequence[Samples]) -> list[list[Samples]]:
    """Windows that hold sound, drawn evenly from the recordings and from within each, a few at a time."""
    size, random = model.clip_samples, np.random.default_rng(0)
    wanted = window_count(model)
    each = -(-wanted // len(recordings))
    windows = []
    for samples in recordings:
        starts = random.permutation(range(0, len(samples), size)).clip(max=max(0, len(samples) - size))
        heard = (window for start in starts if np.ptp(window := samples[start : start + size]) > 0)
        windows += [window for _, window in zip(range(each), heard, strict=False)]
    if not windows:
        raise DataError("Every recording is digital silence; calibration needs sound like that the model will hear.")
    # Short recordings are followed by digital silence, which lies far under anything else in a log spectrum.
    windows.append(windows[0][: size // 2])
    batch = max(1, int(_BATCH_SECONDS / model.clip_seconds))
    return [windows[start : start + batch] for start in range(0, len(windows), batch)]


def window_count(model: AudioModel) -> int:
    """How many windows calibration wants, and so the most recordings that it can use."""
    return max(_LEAST_WINDOWS, round(_SECONDS / max(1, model.clip_seconds)))


def input_ranges(model: AudioModel, batches: Iterable[Sequence[Samples]]) -> dict[nn.Module, Range]:
    """For each convolution and linear layer that runs, the range that rounds its input with the least squared error."""
    histograms: dict[nn.Module, Tensor] = {}

    def watch(layer: nn.Module, arguments: tuple[Tensor, ...], keywords: dict[str, Tensor]) -> None:
        x = arguments[0] if arguments else keywords["input"]
        if x.is_contiguous(memory_format=torch.channels_last):
            x = x.movedim(1, -1)  # the order of the values does not matter, so spare the copy
        bins = (x.float().flatten().view(torch.int32) >> _DROPPED_BITS) + _BINS // 2
        histograms[layer] = histograms.get(layer, 0) + torch.bincount(bins, minlength=_BINS)

    with ExitStack() as stack, evaluating(model):
        for layer in filter(rounds_input, model.network.modules()):
            stack.enter_context(layer.register_forward_pre_hook(watch, with_kwargs=True))
        for windows in batches:
            padded = [np.pad(window, (0, model.clip_samples - len(window))) for window in windows]
            model(torch.from_numpy(np.stack(padded)).to(model.device))
    return {layer: _best_range(counts.cpu().numpy()) for layer, counts in histograms.items()}


def _best_range(counts: np.ndarray) -> Range:
    """Search the ranges within a histogram's extremes. Each holds zero, so that padding and ReLU stay exact."""
    bins = np.flatnonzero(counts)
    centres = ((bins - _BINS // 2) << _DROPPED_BITS) + (1 << (_DROPPED_BITS - 1))
    values = centres.astype(np.int32).view(np.float32)
    if not np.isfinite(values).all():
        raise ModelError("the model gives NaN or infinite values on this audio, so it cannot be calibrated")
    values = values.astype(np.float64)
    lows, highs = np.broadcast_arrays(min(values.min(), 0) * _SHARES[:, None], max(values.max(), 0) * _SHARES)
    lows, highs = lows.reshape(-1, 1), highs.reshape(-1, 1)
    clipping = (values - values.clip(lows, highs)) ** 2
    rounding = np.minimum(values**2, ((highs - lows) / 255) ** 2 / 12)
    best = ((_CLIPPING_WEIGHT * clipping + rounding) @ counts[bins]).argmin()
    return lows[best].item(), highs[best].item()
