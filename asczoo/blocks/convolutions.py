"""Convolutions. Pairs of sizes are (frequency, time), and padding keeps the size apart from the stride."""

from collections import OrderedDict

from torch import Tensor, nn

from asczoo.blocks.layout import average

Pair = int | tuple[int, int]


def _pair(size: Pair) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


class ConvolutionUnit(nn.Sequential):
    """activation(BN(convolution(x))), for odd kernels; `activation=None` leaves it linear.

    (batch, in_channels, bins, frames) -> (batch, out_channels, ⌈bins / stride⌉, ⌈frames / stride⌉).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Pair = 1,
        stride: Pair = 1,
        *,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = False,
        activation: type[nn.Module] | None = nn.ReLU,
    ) -> None:
        bins, frames = _pair(kernel)
        padding = (dilation * (bins // 2), dilation * (frames // 2))
        dilations = (dilation if bins > 1 else 1, dilation if frames > 1 else 1)
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            convolution=nn.Conv2d(in_channels, out_channels, kernel, stride, padding, dilations, groups, bias),
            norm=nn.BatchNorm2d(out_channels),
        )
        if activation is not None:
            layers["activation"] = activation()
        super().__init__(layers)


class BSConv(nn.Module):
    """Blueprint separable convolution: a 1×1 convolution without bias, then a depthwise one with bias.

    (batch, in_channels, bins, frames) -> (batch, out_channels, bins, frames).
    """

    def __init__(self, in_channels: int, out_channels: int, kernel: int = 3) -> None:
        super().__init__()
        self.pointwise = nn.Conv2d(in_channels, out_channels, 1, bias=False)
        self.depthwise = nn.Conv2d(out_channels, out_channels, kernel, padding=kernel // 2, groups=out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.depthwise(self.pointwise(x))


class FrequencyDynamicConv(nn.Module):
    """Σₖ πₖ(bin)·(Wₖ ∗ x): a 3×3 convolution whose kernel is a blend of `kernels` bias-free ones, chosen per bin.

    π = softmax(PW(ReLU(BN(3×1 convolution(time mean of x)))) / `temperature`).
    (batch, in_channels, bins, frames) -> (batch, out_channels, bins, frames).
    """

    def __init__(self, in_channels: int, out_channels: int, kernels: int = 4, temperature: float = 31.0) -> None:
        super().__init__()
        self.kernels = kernels
        self.temperature = temperature
        hidden = max(4, in_channels // 4)
        self.attention = nn.Sequential(ConvolutionUnit(in_channels, hidden, (3, 1)), nn.Conv2d(hidden, kernels, 1))
        self.convolution = nn.Conv2d(in_channels, kernels * out_channels, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.convolution(x).chunk(self.kernels, 1)
        weights = (self.attention(average(x, 3)) / self.temperature).softmax(1).to(outputs[0].dtype)
        first, *others = (output * weight for output, weight in zip(outputs, weights.split(1, 1), strict=True))
        return sum(others, first)
