"""CP-Mobile, the baseline of DCASE 2024 and 2025 Task 1."""

from torch import Tensor, nn

from asczoo.blocks import ConvolutionHead, ConvolutionUnit, CPMobileBlock
from asczoo.errors import ModelError
from asczoo.networks.requirements import require_width

# The stage, which sets the width, and the stride of each block.
_BLOCKS = ((0, (1, 1)), (0, (1, 1)), (0, (1, 2)), (1, (2, 1)), (1, (1, 1)), (2, (1, 1)))


def round_channels(channels: float) -> int:
    """The nearest multiple of 8, or the next one up if that would lose over a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest


class CPMobile(nn.Module):
    """CP-Mobile: (batch, in_channels, mels, frames) -> (batch, classes).

    Each of the three stages is `growth` times as wide as the one before, and a block widens its input `expansion`
    times. With `squeeze_reduction`, each block has a `SqueezeExcitation` of that ratio.
    """

    reach = 1

    def __init__(
        self,
        classes: int,
        width: int = 32,
        growth: float = 1.8,
        expansion: float = 2.1,
        squeeze_reduction: int | None = None,
        in_channels: int = 1,
    ) -> None:
        super().__init__()
        require_width(width, 8)
        if not (0 < growth <= 4 and 0 < expansion <= 8):
            raise ModelError(f"growth and expansion must be over 0 and at most 4 and 8, not {growth} and {expansion}")
        self.stem = nn.Sequential(
            ConvolutionUnit(in_channels, width // 4, 3, 2), ConvolutionUnit(width // 4, width, 3, 2)
        )
        self.blocks = nn.Sequential()
        channels = width
        for stage, stride in _BLOCKS:
            out_channels, expanded = round_channels(width * growth**stage), round_channels(channels * expansion)
            self.blocks.append(CPMobileBlock(channels, out_channels, expanded, stride, squeeze_reduction))
            channels = out_channels
        self.head = ConvolutionHead(channels, classes, batch_norm=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(x)))
