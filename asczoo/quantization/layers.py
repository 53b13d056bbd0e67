"""One mix-in that makes any module keep its parameters rounded, while its own `forward` runs unchanged."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from asczoo.complexity.int8 import Form
from asczoo.frontend import keeping_precision
from asczoo.quantization.arithmetic import decode, encode, round_input, straight_through

_SUFFIXES = {"half": (), "tensor": ("_scale",), "channels": ("_scale", "_channel_scale")}


class Quantized(nn.Module):
    """`state_dict()` and `parameters()` give what is stored; an attribute such as `.weight` gives it decoded to fp32.

    While a parameter is still fp32, the attribute gives its rounded value with a straight-through gradient.
    """

    forms: dict[str, Form]

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        form = self.__dict__.get("forms", {}).get(name)
        if form is None or not isinstance(value, Tensor):
            return value
        if value.dtype == torch.float32:
            return straight_through(value, decode(encode(value, form)))
        return decode({"": value, **{suffix: self.get_buffer(name + suffix) for suffix in _SUFFIXES[form]}})

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        return super()._apply(keeping_precision(fn), recurse)  # .half() and .float() must not change what is stored

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The mixed class has no importable name, so pickle is told how to make it.
        mixin, original = type(self).__bases__
        return _blank, (original, mixin), self.__getstate__()


class QuantizedLayer(Quantized):
    """A convolution or linear layer, which also rounds its input to eight bits."""

    input_scale: Tensor
    input_zero_point: Tensor

    def forward(self, input: Tensor, *others: Any, **keywords: Any) -> Any:  # the name is torch's
        return super().forward(round_input(input, self.input_scale, self.input_zero_point), *others, **keywords)


class ChannelAffine(nn.Module):
    """weight·x + bias for each channel of (batch, channels, ...): a batch norm with its statistics taken in."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1, *[1] * (x.ndim - 2))
        return x * self.weight.view(shape) + self.bias.view(shape)


def mix_in(module: nn.Module, mixin: type[Quantized], forms: dict[str, Form]) -> None:
    """Make `module` quantized, in place. `forms` says how each of its own parameters is stored."""
    module.__class__ = _mixed_class(type(module), mixin)
    module.__dict__["forms"] = forms


@cache
def _mixed_class(original: type[nn.Module], mixin: type[Quantized]) -> type[nn.Module]:
    # It keeps the original's __module__, which tells `fit` whose code it runs.
    return type(f"Quantized{original.__name__}", (mixin, original), {"__module__": original.__module__})


def _blank(original: type[nn.Module], mixin: type[Quantized]) -> nn.Module:
    return object.__new__(_mixed_class(original, mixin))
