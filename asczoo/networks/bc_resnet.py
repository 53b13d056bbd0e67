"""BC-ResNet, and the stages of broadcast residual blocks that BC-PACN shares with it."""

from collections.abc import Sequence

from torch import Tensor, nn

from asczoo.blocks import BCResBlock, ConvolutionUnit, LinearHead, average
from asczoo.networks.requirements import require_mels, require_width

# Blocks, frequency stride and time dilation of each stage.
STAGES = ((2, 1, 1), (2, 2, 2), (4, 2, 4), (4, 1, 8), (4, 2, 8))


def broadcast_stages(in_channels: int, widths: Sequence[int], sub_bands: int) -> nn.Sequential:
    """The first `len(widths)` of `STAGES`. A stage's first block takes its stride and its change of width."""
    blocks = []
    for width, (count, stride, dilation) in zip(widths, STAGES, strict=False):
        for index in range(count):
            blocks.append(BCResBlock(in_channels, width, stride if index == 0 else 1, dilation, sub_bands))
            in_channels = width
    return nn.Sequential(*blocks)


class BCResNet(nn.Module):
    """BC-ResNet-τ with `width` = 8τ: (batch, in_channels, mels, frames) -> (batch, classes).

    It has the paper's five sub-bands when `mels` is a multiple of 40, and four otherwise.
    """

    reach = 1

    def __init__(self, classes: int, width: int = 8, in_channels: int = 1, mels: int = 40) -> None:
        super().__init__()
        require_width(width, 2)
        sub_bands = 4 if mels % 40 else 5
        require_mels(mels, least=40, multiple=8 * sub_bands)
        last = width * 5 // 2
        self.stem = ConvolutionUnit(in_channels, 2 * width, 5, (2, 1))
        self.stages = broadcast_stages(2 * width, (width, width * 3 // 2, 2 * width, last), sub_bands)
        self.depthwise = nn.Conv2d(last, last, 5, padding=(0, 2), groups=last, bias=False)
        self.pointwise = ConvolutionUnit(last, 4 * width)
        self.head = LinearHead(4 * width, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(average(self.pointwise(self.depthwise(self.stages(self.stem(x)))), 2, 3).flatten(1))
