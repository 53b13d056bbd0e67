"""Mix-in classes that quantize a module's parameters and a network's activations without changing `forward`."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from asczoo.complexity.int8 import FOLDED_SHIFT, Form
from asczoo.complexity.values import INPUT, ValueMode
from asczoo.frontend import keeping_precision
from asczoo.quantization.arithmetic import decode, encode, round_value, straight_through
from asczoo.torch_internals import (
    allow_recurrent_layers,
    call_as_one_node,
    has_hooks,
    own_parameters,
    without_function_modes,
)

_SUFFIXES = {"half": (), "tensor": ("_scale",), "channels": ("_scale", "_channel_scale")}


class Quantized(nn.Module):
    """A module with quantized parameters.

    `state_dict()` and `parameters()` return the stored tensors; an attribute such as `.weight` is decoded to fp32.

    While a parameter is still fp32, the attribute gives its rounded value with a straight-through gradient.
    """

    forms: dict[str, Form]

    def __getattr__(self, name: str) -> Any:
        forms = self.__dict__.get("forms", ())
        name = FOLDED_SHIFT if name == "bias" and FOLDED_SHIFT in forms else name
        value: Any = super().__getattr__(name)
        if name not in forms:
            return value
        with without_function_modes():  # decoding is not one of the network's own steps
            return straight_through(value, decode(self._stored(name)))

    def _stored(self, name: str) -> dict[str, Tensor]:
        value = own_parameters(self)[name]
        if value.dtype == torch.float32:
            return encode(value, self.forms[name])
        return {"": value, **{suffix: self.get_buffer(name + suffix) for suffix in _SUFFIXES[self.forms[name]]}}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        return super()._apply(keeping_precision(fn), recurse)  # .half() and .float() must not change what is stored

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The mixed class has no importable name, so pickle is told how to make it.
        mixin, original = type(self).__bases__
        return _blank, (original, mixin), self.__getstate__()


class QuantizedNetwork(Quantized):
    """A whole network, which also rounds each of its activations to eight bits, as its integer graph does.

    Attributes:
        ranges: Maps the name of each rounded activation to its index in `range_scales` and `range_zero_points`.
    """

    ranges: dict[str, int]
    range_scales: Tensor
    range_zero_points: Tensor

    def forward(self, x: Tensor, *others: Any, **keywords: Any) -> Any:
        if not self.__dict__.get("ranges"):  # not yet calibrated, or a slice of a `Sequential`
            return super().forward(x, *others, **keywords)
        # The compiler cannot follow how values get their names. Hooks need the Python code, so they break the graph.
        if torch.compiler.is_dynamo_compiling():
            allow_recurrent_layers()
            if not (others or keywords or any(map(has_hooks, self.modules()))):
                return call_as_one_node(self, x)
        ranges, scales, zero_points = self.ranges, self.range_scales.float(), self.range_zero_points

        def rounded(name: str, value: Tensor) -> Tensor:
            return (
                round_value(value, scales[ranges[name]], zero_points[ranges[name]], name) if name in ranges else value
            )

        return visiting(rounded, self, super().forward, x, *others, **keywords)

    def train(self, mode: bool = True) -> "QuantizedNetwork":
        """Keep the layers in eval mode, so that training sees the activations that were calibrated, without dropout."""
        for module in self.modules():
            module.training = mode and isinstance(module, nn.RNNBase)  # cuDNN gives no gradient in eval mode
        return self


def visiting(
    visit: Callable[[str, Tensor], Tensor],
    network: nn.Module,
    forward: Callable[..., Any],
    x: Tensor,
    /,
    *others: Any,
    **keywords: Any,
) -> Any:
    """Call a network's `forward`, replacing its input `x` and each activation by `visit(name, value)`."""
    x = visit(INPUT, x)
    with ValueMode(network, lambda name, value, _: visit(name, value)):
        return forward(x, *others, **keywords)


class ChannelAffine(nn.Module):
    """Computes weight·x + bias for each channel of (batch, channels, ...), as a batch norm does in eval mode."""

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
    # Keep the original's __module__, from which `fit` tells asczoo's code from a user's.
    return type(f"Quantized{original.__name__}", (mixin, original), {"__module__": original.__module__})


def _blank(original: type, mixin: type) -> nn.Module:
    return object.__new__(_mixed_class(original, mixin))
