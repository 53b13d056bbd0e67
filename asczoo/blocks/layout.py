"""Layers without weights that reorder or pool channels, bins and frames."""

import torch
from torch import Tensor, nn


def is_channels_last(x: Tensor) -> bool:
    """Whether a map (batch, channels, bins, frames) has its channels next to each other in memory."""
    return not torch.compiler.is_exporting() and x.stride(1) == 1


def average(x: Tensor, *axes: int) -> Tensor:
    """The mean of a map over its bins (axis 2), frames (axis 3) or both, which stay as axes of length 1.

    A plain mean's gradient is always channels-first, which puts the layers before it on their slow paths.
    """
    if is_channels_last(x):
        return x.movedim(1, 3).mean([axis - 1 for axis in axes], keepdim=True).movedim(3, 1)
    return x.mean(axes, keepdim=True)


class ChannelShuffle(nn.Module):
    """Lay the channels out as `groups` rows and read them by column: 0 1 2 3 4 5 becomes 0 3 1 4 2 5 with two groups.

    (batch, channels, bins, frames) -> the same shape, in the same memory format.
    """

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        if is_channels_last(x):
            return torch.stack(x.movedim(1, 3).chunk(self.groups, 3), 4).flatten(3).movedim(3, 1)
        return x.unflatten(1, (self.groups, -1)).transpose(1, 2).flatten(1, 2)


def adaptive_average(x: Tensor, size: int) -> Tensor:
    """Average the last axis into `size` spans, (..., length) -> (..., size).

    This equals `adaptive_avg_pool1d`, but exports to ONNX at any length and has a deterministic gradient on CUDA.
    """
    length = x.shape[-1]
    positions = torch.arange(length, device=x.device) * size
    starts = torch.arange(size, device=x.device)[:, None] * length
    inside = ((positions + size > starts) & (positions < starts + length)).to(x.dtype)
    return (x.unsqueeze(-2) * (inside / inside.sum(1, keepdim=True))).sum(-1)
