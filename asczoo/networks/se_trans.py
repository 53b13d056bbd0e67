"""SE-Trans, the baseline of the ICME 2024 challenge, and its variant with coordinate attention and two branches."""

from collections.abc import Callable, Iterable

from torch import Tensor, nn

from asczoo.blocks import (
    BranchformerLayer,
    ConvolutionUnit,
    CoordinateAttention,
    LinearHead,
    SqueezeExcitation,
    TransformerLayer,
    adaptive_average,
    average,
)
from asczoo.networks.requirements import require_mels, require_width

_TOKENS = 16
_HEADS = 8


class _ConvolutionsThenTokens(nn.Module):
    """Two blocks of two convolutions, each with its `gate` layers; then an encoder over 16 time tokens."""

    reach = 4
    encoder: nn.Module

    def __init__(
        self, classes: int, width: int, in_channels: int, mels: int, gate: Callable[[int], Iterable[nn.Module]]
    ) -> None:
        super().__init__()
        require_width(width, _HEADS // 2)
        require_mels(mels, least=4)
        self.mel_norm = nn.BatchNorm2d(mels)
        self.blocks = nn.Sequential()
        for inputs, channels in ((in_channels, width), (width, 2 * width)):
            first = ConvolutionUnit(inputs, channels, 3, activation=None)
            second = ConvolutionUnit(channels, channels, 3, activation=None)
            self.blocks.append(nn.Sequential(first, *gate(channels), second, *gate(channels), nn.AvgPool2d(2)))
        self.head = LinearHead(2 * width, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.mel_norm(x.transpose(1, 2)).transpose(1, 2)
        tokens = adaptive_average(average(self.blocks(x), 2).squeeze(2), _TOKENS).mT
        return self.head(self.encoder(tokens).amax(1))


class SETrans(_ConvolutionsThenTokens):
    """Squeeze-and-excitation convolutions and a transformer: (batch, in_channels, mels, frames) -> (batch, classes)."""

    def __init__(self, classes: int, width: int = 64, in_channels: int = 1, mels: int = 64) -> None:
        super().__init__(classes, width, in_channels, mels, lambda channels: (SqueezeExcitation(channels), nn.ReLU()))
        self.encoder = TransformerLayer(2 * width, _HEADS, width // 2, dropout=0.1)


class CABranchformer(_ConvolutionsThenTokens):
    """Coordinate attention and an E-Branchformer layer: (batch, in_channels, mels, frames) -> (batch, classes)."""

    def __init__(self, classes: int, width: int = 64, in_channels: int = 1, mels: int = 64) -> None:
        super().__init__(classes, width, in_channels, mels, lambda channels: (nn.ReLU(), CoordinateAttention(channels)))
        self.encoder = BranchformerLayer(2 * width, _HEADS, 8 * width)
