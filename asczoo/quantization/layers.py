"""One mix-in that makes any module keep its parameters rounded, while its own `forward` runs unchanged."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from asczoo.complexity.int8 import FOLDED_SHIFT, Form
from asczoo.frontend import keeping_precision
from asczoo.quantization.arithmetic import decode, encode, round_input, steps, straight_through

_SUFFIXES = {"half": (), "tensor": ("_scale",), "channels": ("_scale", "_channel_scale")}


class Quantized(nn.Module):
    """`state_dict()` and `parameters()` give what is stored; an attribute such as `.weight` gives it decoded to fp32.

    While a parameter is still fp32, the attribute gives its rounded value with a straight-through gradient.
    """

    forms: dict[str, Form]

    def __getattr__(self, name: str) -> Any:
        value: Any = super().__getattr__(name)
        if name not in self.__dict__.get("forms", ()):
            return value
        return straight_through(value, decode(self._stored(name)))

    def _stored(self, name: str) -> dict[str, Tensor]:
        value: Any = self._parameters[name]
        if value.dtype == torch.float32:
            return encode(value, self.forms[name])
        return {"": value, **{suffix: self.get_buffer(name + suffix) for suffix in _SUFFIXES[self.forms[name]]}}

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

    def __getattr__(self, name: str) -> Any:
        forms = self.__dict__.get("forms", ())
        value = super().__getattr__(FOLDED_SHIFT if name == "bias" and FOLDED_SHIFT in forms else name)
        if name != "bias" or value is None or "weight" not in forms:
            return value
        # An integer kernel adds its bias in units of its products. With the same rounding here, a runtime gives the
        # same sums whether or not it uses one.
        unit = self.input_scale.float() * steps(self._stored("weight"))
        return straight_through(value, (value / unit).round() * unit)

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


def mix_in(module: Any, mixin: type, forms: dict[str, Form]) -> None:
    """Make `module` quantized, in place. `forms` says how each of its own parameters is stored."""
    module.__class__ = _mixed_class(module.__class__, mixin)
    module.forms = forms


@cache
def _mixed_class(original: type, mixin: type) -> type[nn.Module]:
    # It keeps the original's __module__, which tells `fit` whose code it runs.
    return type(f"Quantized{original.__name__}", (mixin, original), {"__module__": original.__module__})


def _blank(original: type, mixin: type) -> nn.Module:
    return object.__new__(_mixed_class(original, mixin))
