"""Normalisation layers. Each maps (batch, channels, bins, frames) to the same shape."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from asczoo.blocks.layout import is_channels_last
from asczoo.errors import ModelError


def _standardize_bins(x: Tensor) -> Tensor:
    """FIN: zero mean and unit variance for each bin of each clip, over channels and frames."""
    rows = x.movedim(1, 3)  # free in channels-last memory, and one fused kernel does the rest
    return functional.layer_norm(rows, rows.shape[2:], eps=1e-5).movedim(3, 1).to(x.dtype)


class SubSpectralNorm(nn.Module):
    """A separate affine batch norm for each of `sub_bands` equal frequency bands, which must divide the bins.

    (batch, channels, bins, frames) -> the same shape.
    """

    def __init__(self, channels: int, sub_bands: int = 4) -> None:
        super().__init__()
        self.sub_bands = sub_bands
        self.norm = nn.BatchNorm2d(channels * sub_bands)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % self.sub_bands:
            raise ModelError(f"SubSpectralNorm cannot split {x.shape[2]} bins into {self.sub_bands} equal bands")
        if is_channels_last(x):  # unlike a reshape, this keeps the map and its gradient in that format
            bands = torch.stack(x.movedim(1, 3).chunk(self.sub_bands, 1), 4).flatten(3)
            normed = self.norm(bands.movedim(3, 1)).movedim(1, 3)
            return torch.cat(normed.unflatten(3, (-1, self.sub_bands)).unbind(4), 1).movedim(3, 1)
        return self.norm(x.unflatten(2, (self.sub_bands, -1)).flatten(1, 2)).reshape(x.shape)


class ResidualNorm(nn.Module):
    """`shortcut`·x + FIN(x), where FIN standardises each bin of a clip over channels and frames (ε = 1e-5).

    (batch, channels, bins, frames) -> the same shape.
    """

    def __init__(self, shortcut: float = 0.1) -> None:
        super().__init__()
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut * x + _standardize_bins(x)


class AdaptiveResidualNorm(nn.Module):
    """γ·(ρ·x + (1 − ρ)·FIN(x)) + β, with FIN as in `ResidualNorm` and ρ, γ, β learned per channel from 0.5, 1, 0.

    (batch, channels, bins, frames) -> the same shape.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.rho = nn.Parameter(torch.full((channels, 1, 1), 0.5))
        self.gamma = nn.Parameter(torch.ones(channels, 1, 1))
        self.beta = nn.Parameter(torch.zeros(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        kept, standardized = (self.gamma * self.rho).to(x.dtype), (self.gamma * (1 - self.rho)).to(x.dtype)
        return x * kept + _standardize_bins(x) * standardized + self.beta.to(x.dtype)


class GlobalResponseNorm(nn.Module):
    """x + γ·x·n + β, where n is a channel's L2 norm over the map, divided by the mean of those norms plus 1e-6.

    γ and β are scalars that start at 0. (batch, channels, bins, frames) -> the same shape.
    """

    def __init__(self) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(1))
        self.beta = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        # The squares would overflow half precision. The floor keeps the root's gradient finite for a silent channel.
        norms = x.float().square().sum((2, 3), keepdim=True).clamp(min=1e-30).sqrt()
        scale = 1 + self.gamma * norms / (norms.mean(1, keepdim=True) + 1e-6)
        return x * scale.to(x.dtype) + self.beta.to(x.dtype)
