"""The head contract: a network's last step, which decides the output type and can be swapped for new labels."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Detection(NamedTuple):
    """A detection network's output: `frame_logits` (batch, frames, classes) and `clip_logits` (batch, classes)."""

    frame_logits: Tensor
    clip_logits: Tensor


class Head(nn.Module):
    """Base of every head. It maps features to logits (batch, classes) or to a `Detection`."""

    def reset(self, classes: int) -> None:
        """Replace the layers that depend on the labels with fresh ones for `classes` outputs."""
        raise NotImplementedError

    def embed(self, features: Tensor) -> Tensor:
        """The head's input as one vector a clip, (batch, features). By default, the mean over axes after the second."""
        return features.flatten(2).mean(2) if features.ndim > 2 else features


class LinearHead(Head):
    """Dropout, then a linear layer: (batch, features) -> (batch, classes)."""

    def __init__(self, features: int, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(features, classes)

    def reset(self, classes: int) -> None:
        self.linear = nn.Linear(self.linear.in_features, classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(self.dropout(features))


class ConvolutionHead(Head):
    """A 1×1 convolution, then the mean over the map: (batch, channels, bins, frames) -> (batch, classes).

    With `batch_norm`, a batch norm follows the convolution and takes the place of its bias.
    """

    def __init__(self, channels: int, classes: int, batch_norm: bool = False) -> None:
        super().__init__()
        self.channels = channels
        self.batch_norm = batch_norm
        self.reset(classes)

    def reset(self, classes: int) -> None:
        self.convolution = nn.Conv2d(self.channels, classes, 1, bias=not self.batch_norm)
        self.norm = nn.BatchNorm2d(classes) if self.batch_norm else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return torch.mean(self.norm(self.convolution(features)), dim=(2, 3))
