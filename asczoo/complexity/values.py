"""Which values of a network are rounded to eight bits in INT8. `quantize` follows this plan and `audit` counts it.

A value is named after the call that makes it: "blocks.1:add:0" is the first `+` in the module `blocks.1`. So a
functional operator is rounded like a layer, and the network's own `forward` runs unchanged.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from asczoo.complexity.tensors import tensors_in

INPUT = ":input:0"

_FUNCTIONS = {
    "moving": "adaptive_max_pool1d adaptive_max_pool2d amax chunk clone contiguous detach dropout dropout1d dropout2d "
    "expand expand_as flatten float get getitem max_pool1d max_pool2d movedim narrow pad permute reshape reshape_as "
    "select split squeeze swapaxes t to transpose type_as unbind unflatten unsqueeze view view_as",
    "product": "adaptive_avg_pool1d adaptive_avg_pool2d avg_pool1d avg_pool2d bmm conv1d conv2d conv3d "
    "linear matmul mm",
    "arithmetic": "add batch_norm div mean mul neg rsub sub sum",
    "activation": "gelu hardsigmoid hardswish leaky_relu mish sigmoid silu tanh",
    "clip": "clamp clip hardtanh relu relu6",
    "join": "cat concat stack",
}
# Any other function computes in float.
_KINDS = {name: kind for kind, names in _FUNCTIONS.items() for name in names.split()}
_SPELLINGS = {"radd": "add", "iadd": "add", "isub": "sub", "rmul": "mul", "imul": "mul", "truediv": "div"}


class ValueMode(TorchFunctionMode):
    """Inside its `with` block, each value that a network computes is replaced by `visit(name, value, operands)`."""

    def __init__(self, network: nn.Module, visit: Callable[[str, Tensor, Any], Tensor]) -> None:
        super().__init__()
        self._visit = visit
        self._paths = {id(module): path for path, module in network.named_modules()}
        self._calls: Counter[tuple[str, str]] = Counter()

    def moved(self, function: str, result: Any, source: Any) -> None:
        """A hook for calls that only rearrange or select the elements of `source`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, function = kwargs or {}, getattr(func, "__name__", "").strip("_")
        function = _SPELLINGS.get(function, function)
        if function == "scaled_dot_product_attention" and len(args) == 3 and not any(map(_is_given, kwargs.values())):
            with self:  # its two products have an integer form
                return (args[0] @ args[1].mT * args[0].shape[-1] ** -0.5).softmax(-1) @ args[2]
        result = func(*args, **kwargs)
        if _KINDS.get(function) == "moving":
            self.moved(function, result, args[0] if args else None)
            return result
        first = result[0] if type(result) is tuple and result else result  # a recurrent layer's output sequence
        if not isinstance(first, Tensor) or not first.is_floating_point():
            return result
        place = self._running_module(), function
        value = self._visit(f"{place[0]}:{function}:{self._calls[place]}", first, (args, kwargs))
        self._calls[place] += 1
        if args and first is args[0] and value is not first and not first.requires_grad:
            return first.copy_(value)  # the caller of an in-place operation may ignore its result
        return value if first is result else (value, *result[1:])

    def _running_module(self) -> str:
        # Hooks would also give the module, but all threads that run the network would share them.
        # This frame is skipped, because reading its locals would make a cycle that keeps every activation alive.
        frame = inspect.currentframe().f_back  # type: ignore[union-attr]
        while frame and not (frame.f_code.co_argcount and id(frame.f_locals.get("self")) in self._paths):
            frame = frame.f_back
        return self._paths[id(frame.f_locals["self"])] if frame else ""


@dataclass(eq=False)
class _Call:
    name: str
    kind: str
    result: Tensor
    sources: list["_Call"] = field(default_factory=list)
    readers: list["_Call"] = field(default_factory=list)
    reads_a_view: bool = False
    is_float: bool = False

    @property
    def module(self) -> str:
        return self.name.rsplit(":", 2)[0]


class Plan(ValueMode):
    """The rounded values of a network, as seen in one pass.

    Args:
        network: The network.
        inputs: Its input tensors.
        run: A function that runs the network on those inputs.
        folded: The paths of the batch norms that will be folded into their layers.

    Attributes:
        ranges: The name of each rounded value -> the number of its range. Values that are concatenated share one.
        outputs: The names of the values that the network returns.
        layer_inputs: The path of each convolution or linear layer -> the name of the value that it reads.
    """

    def __init__(self, network: nn.Module, inputs: Any, run: Callable[[], Any], folded: Collection[str] = ()) -> None:
        super().__init__(network, self._record)
        self._folded = folded
        calls = self._made = [_Call(INPUT, "float", x, is_float=True) for x in list(tensors_in(inputs))[:1]]
        # By id. Holding a tensor keeps its id from being reused.
        self._origins = {id(x): (x, calls[0]) for x in tensors_in(inputs)}
        with torch.no_grad(), self:
            results = self._sources(run())
        for call in results:
            call.readers.append(_Call("", "float", call.result, is_float=True))
        for call in reversed(calls):  # a gain before a float operator, such as attention's, stays in float too
            if call.kind == "affine" and call not in results:
                call.is_float |= all(reader.is_float and reader.module == call.module for reader in call.readers)
        groups = {call: call for call in calls if _is_rounded(call)}
        for join in (call for call in groups if call.kind == "join"):
            shared = {groups[source] for source in join.sources if source in groups}
            groups.update({call: groups[join] for call, group in groups.items() if group in shared})
        numbers = {group: number for number, group in enumerate(dict.fromkeys(groups.values()))}
        self.ranges = {call.name: numbers[group] for call, group in groups.items()}
        self.outputs = [call.name for call in results]
        self.layer_inputs = {call.module: call.sources[0].name for call in calls if call.kind == "product"}

    def _record(self, name: str, value: Tensor, operands: Any) -> Tensor:
        if not (sources := self._sources(operands)):
            return value
        module, function, _ = name.rsplit(":", 2)
        if module in self._folded:
            sources[0].result = value
            self._origins[id(value)] = value, sources[0]
            return value
        call = _Call(name, _KINDS.get(function, "float"), value, sources)
        variables = [x for x in tensors_in(operands) if id(x) in self._origins]
        if function == "div" and any(x is not operands[0][0] for x in variables):
            call.kind = "float"
        elif (
            call.kind == "arithmetic"
            and [x.shape for x in variables] == [value.shape]
            and function not in ("mean", "sum")
        ):
            call.kind = "affine"
        call.reads_a_view = variables[0] is not sources[0].result
        # Arithmetic on a float value stays in float to the end of its module, so that a norm is rounded once.
        follows_float = any(source.is_float and source.module == module and source.sources for source in sources)
        call.is_float = call.kind == "float" or (follows_float and call.kind not in ("product", "activation"))
        for source in sources:
            source.readers.append(call)
        self._made.append(call)
        self._origins[id(value)] = value, call
        return value

    def moved(self, function: str, result: Any, source: Any) -> None:
        for call in self._sources(source):
            if "pool" in function:  # it needs no range of its own, but it reads integers
                call.readers.append(_Call("", "moving", call.result))
            self._origins |= {id(part): (part, call) for part in tensors_in(result)}

    def _sources(self, operands: Any) -> list[_Call]:
        return [self._origins[id(x)][1] for x in tensors_in(operands) if id(x) in self._origins]


def range_count(ranges: Mapping[str, int]) -> int:
    """How many ranges a plan has."""
    return len(set(ranges.values()))


def _is_given(option: Any) -> bool:
    return isinstance(option, Tensor) or bool(option)


def _is_rounded(call: _Call) -> bool:
    """Whether a call's result is rounded. An integer operator's is, unless it is fused with its only reader."""
    if call.is_float or len(call.readers) != 1:
        return any(not reader.is_float for reader in call.readers) if call.is_float else bool(call.readers)
    (reader,) = call.readers
    is_clipped = reader.kind == "clip" and call.kind in ("product", "arithmetic", "affine")
    return reader.is_float or reader.reads_a_view or not (is_clipped or reader.kind == call.kind == "affine")
