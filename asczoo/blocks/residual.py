"""The residual blocks of the convolutional families. PW is a 1×1 convolution and DW a depthwise one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from asczoo.blocks.convolutions import ConvolutionUnit
from asczoo.blocks.gates import SqueezeExcitation
from asczoo.blocks.layout import ChannelShuffle, average
from asczoo.blocks.norms import SubSpectralNorm
from asczoo.errors import ModelError


def _transition(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Identity() if in_channels == out_channels else ConvolutionUnit(in_channels, out_channels)


class BCResBlock(nn.Module):
    """Broadcast residual block: ReLU(x + u + v), without biases.

    u = SubSpectralNorm(DW 3×1(x)) with the frequency `stride`. v = PW(SiLU(BN(dilated DW 1×3(frequency mean of u)))),
    with channel dropout, is broadcast over the bins. A change of width starts with PW, BN, ReLU. The x term is left out
    when the width changes or the stride is over 1.
    (batch, in_channels, bins, frames) -> (batch, out_channels, ⌈bins / stride⌉, frames).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        dilation: int = 1,
        sub_bands: int = 4,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        channels = out_channels
        self.has_shortcut = in_channels == channels and stride == 1
        self.transition = _transition(in_channels, channels)
        self.frequency = nn.Sequential(
            nn.Conv2d(channels, channels, (3, 1), (stride, 1), (1, 0), groups=channels, bias=False),
            SubSpectralNorm(channels, sub_bands),
        )
        self.time = nn.Sequential(
            ConvolutionUnit(channels, channels, (1, 3), dilation=dilation, groups=channels, activation=nn.SiLU),
            nn.Conv2d(channels, channels, 1, bias=False),
            nn.Dropout2d(dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.frequency(self.transition(x))
        y = y + self.time(average(y, 2))
        return torch.relu(y + x if self.has_shortcut else y)


class CPMobileBlock(nn.Module):
    """ReLU(x + BN(PW(DW 3×3(PW(x))))), where the first two convolutions have BN and ReLU and none has a bias.

    The x term is left out when the width changes, and goes through a 3×3 average pool when the block has a stride.
    With `squeeze_reduction`, a `SqueezeExcitation` comes before the last ReLU.
    (batch, in_channels, bins, frames) -> (batch, out_channels, ⌈bins / stride[0]⌉, ⌈frames / stride[1]⌉).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        expanded_channels: int,
        stride: tuple[int, int] = (1, 1),
        squeeze_reduction: int | None = None,
    ) -> None:
        super().__init__()
        self.expand = ConvolutionUnit(in_channels, expanded_channels)
        self.depthwise = ConvolutionUnit(expanded_channels, expanded_channels, 3, stride, groups=expanded_channels)
        self.project = ConvolutionUnit(expanded_channels, out_channels, activation=None)
        self.shortcut: nn.Module | None = None
        if in_channels == out_channels:
            self.shortcut = nn.AvgPool2d(3, stride, 1) if max(stride) > 1 else nn.Identity()
        self.gate = nn.Identity() if squeeze_reduction is None else SqueezeExcitation(out_channels, squeeze_reduction)

    def forward(self, x: Tensor) -> Tensor:
        y = self.project(self.depthwise(self.expand(x)))
        return torch.relu(self.gate(y if self.shortcut is None else y + self.shortcut(x)))


class TFSepBlock(nn.Module):
    """Time-frequency separate block: [a + PW(frequency mean of DW 3×1(a)), b + PW(time mean of DW 1×3(b))].

    a and b are the halves of the channels after a shuffle in two groups. Each convolution has BN and ReLU and no bias,
    and channel dropout precedes the additions. A change of width starts with PW, BN, ReLU.
    (batch, in_channels, bins, frames) -> (batch, out_channels, bins, frames).
    """

    def __init__(self, in_channels: int, out_channels: int, dropout: float = 0.1) -> None:
        super().__init__()
        if out_channels % 2:
            raise ModelError(f"TFSepBlock needs an even number of output channels, not {out_channels}")
        half = out_channels // 2
        self.transition = _transition(in_channels, out_channels)
        self.shuffle = ChannelShuffle(2)
        self.frequency_depthwise = ConvolutionUnit(half, half, (3, 1), groups=half)
        self.frequency_pointwise = ConvolutionUnit(half, half)
        self.time_depthwise = ConvolutionUnit(half, half, (1, 3), groups=half)
        self.time_pointwise = ConvolutionUnit(half, half)
        self.dropout = nn.Dropout2d(dropout)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.shuffle(self.transition(x)).chunk(2, 1)
        per_frame = self.frequency_pointwise(average(self.frequency_depthwise(first), 2))
        per_bin = self.time_pointwise(average(self.time_depthwise(second), 3))
        return torch.cat([first + self.dropout(per_frame), second + self.dropout(per_bin)], 1)


class _AsymmetricPair(nn.Module):
    """ReLU(PW(DW k×1(time convolution(x))) + strided PW(x)), which halves both axes."""

    def __init__(self, in_channels: int, channels: int, kernel: int, separable: bool) -> None:
        super().__init__()
        if separable:
            time = [
                ConvolutionUnit(in_channels, in_channels, (1, kernel), (1, 2), groups=in_channels, bias=True),
                ConvolutionUnit(in_channels, channels, bias=True),
            ]
        else:
            time = [ConvolutionUnit(in_channels, channels, (1, kernel), (1, 2), bias=True)]
        self.path = nn.Sequential(
            *time,
            ConvolutionUnit(channels, channels, (kernel, 1), (2, 1), groups=channels, bias=True),
            ConvolutionUnit(channels, channels, bias=True, activation=None),
        )
        self.shortcut = ConvolutionUnit(in_channels, channels, 1, 2, bias=True, activation=None)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.path(x) + self.shortcut(x))


class AsymmetricMultiScale(nn.Module):
    """The sum of one branch for each odd size k in `kernels`; a branch is two residual pairs that halve both axes.

    A pair is ReLU(PW(DW k×1(PW(DW 1×k(x)))) + strided PW(x)). The first goes to half of `out_channels`, and one plain
    1×k convolution replaces its opening DW and PW. Each convolution has a bias, BN and, unless added to, a ReLU.
    (batch, in_channels, bins, frames) -> (batch, out_channels, ⌈bins / 4⌉, ⌈frames / 4⌉).
    """

    def __init__(self, in_channels: int, out_channels: int, kernels: Sequence[int] = (5, 9, 17)) -> None:
        super().__init__()
        if not kernels or any(kernel % 2 == 0 for kernel in kernels):
            raise ModelError(f"AsymmetricMultiScale needs one or more odd kernel sizes, not {list(kernels)}")
        half = max(1, out_channels // 2)
        self.branches = nn.ModuleList(
            nn.Sequential(
                _AsymmetricPair(in_channels, half, kernel, separable=False),
                _AsymmetricPair(half, out_channels, kernel, separable=True),
            )
            for kernel in kernels
        )

    def forward(self, x: Tensor) -> Tensor:
        first, *others = (branch(x) for branch in self.branches)
        return sum(others, first)
