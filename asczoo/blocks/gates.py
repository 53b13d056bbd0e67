"""Gates, which multiply a map by weights computed from it. Each keeps the shape (batch, channels, bins, frames)."""

import torch
from torch import Tensor, nn

from asczoo.blocks.convolutions import ConvolutionUnit
from asczoo.blocks.layout import average
from asczoo.errors import ModelError


class SqueezeExcitation(nn.Module):
    """x·σ(W₂·ReLU(W₁·mean of x over the map)), without biases; W₁ has `channels // reduction` rows, at least one.

    (batch, channels, bins, frames) -> the same shape.
    """

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        if reduction < 1:
            raise ModelError(f"the reduction of SqueezeExcitation must be at least 1, not {reduction}")
        hidden = max(1, channels // reduction)
        self.squeeze = nn.Linear(channels, hidden, bias=False)
        self.excite = nn.Linear(hidden, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(self.squeeze(average(x, 2, 3).flatten(1)).relu()).sigmoid()[:, :, None, None]


class CoordinateAttention(nn.Module):
    """x·σ(PW(s(time mean of x)))·σ(PW(s(frequency mean of x))): one weight per channel and bin, one per frame.

    s is a shared 1×1 convolution to max(8, channels // reduction), BN and hard-swish, run on the two strips joined.
    (batch, channels, bins, frames) -> the same shape.
    """

    def __init__(self, channels: int, reduction: int = 32) -> None:
        super().__init__()
        hidden = max(8, channels // reduction)
        self.shared = ConvolutionUnit(channels, hidden, bias=True, activation=nn.Hardswish)
        self.frequency = nn.Conv2d(hidden, channels, 1)
        self.time = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        bins = x.shape[2]
        strips = self.shared(torch.cat([average(x, 3), average(x, 2).mT], 2))
        return x * self.frequency(strips[:, :, :bins]).sigmoid() * self.time(strips[:, :, bins:]).sigmoid().mT


class Flcam(nn.Module):
    """x·σ(L(SiLU(3×3 convolution of [channel mean, channel maximum]))), where L is linear over each frame's bins.

    L gives every bin weights of its own, so unlike image attention it is not shift-invariant in frequency.
    (batch, channels, `bins`, frames) -> the same shape.
    """

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(2, 1, 3, padding=1)
        self.activation = nn.SiLU()
        self.linear = nn.Linear(bins, bins)

    def forward(self, x: Tensor) -> Tensor:
        summary = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
        return x * self.linear(self.activation(self.convolution(summary)).mT).mT.sigmoid()


class ContextGating(nn.Module):
    """x·σ(Wx + b), with W across channels. (batch, channels, bins, frames) -> the same shape."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pointwise = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.pointwise(x).sigmoid()


class GatedLinearUnit(nn.Module):
    """(Wx + b)·σ(x), the gate of the DCASE Task 4 baseline. (batch, channels, bins, frames) -> the same shape."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pointwise = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.pointwise(x) * x.sigmoid()
