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
    """The range to keep for the input of each convolution and linear layer that runs."""
    extremes: dict[nn.Module, list[Tensor]] = {}

    def watch(layer: nn.Module, arguments: tuple[Tensor, ...], keywords: dict[str, Tensor]) -> None:
        x = arguments[0] if arguments else keywords["input"]
        rows = x.reshape(len(x), -1).float()
        extremes.setdefault(layer, []).append(torch.stack([-rows.amin(1), rows.amax(1)], 1))

    with ExitStack() as stack, evaluating(model):
        for layer in filter(rounds_input, model.network.modules()):
            stack.enter_context(layer.register_forward_pre_hook(watch, with_kwargs=True))
        for windows in batches:
            padded = [np.pad(window, (0, model.clip_samples - len(window))) for window in windows]
            model(torch.from_numpy(np.stack(padded)).to(model.device))
    return {layer: _range(torch.cat(parts)) for layer, parts in extremes.items()}


def _range(extremes: Tensor) -> Range:
    if not extremes.isfinite().all():
        raise ModelError("the model gives NaN or infinite values on this audio, so it cannot be calibrated")
    below, above = extremes.amax(0).clamp(min=0).tolist()
    return -below, above
