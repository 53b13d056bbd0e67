"""Turn a module into a `Graph` by watching it run.

torch's own exporter takes 5 to 30 seconds on these networks; this takes two forward passes. Whatever does not depend on
the input is computed by torch and becomes a constant. The batch size is freed by comparing a pass of one with a pass of
two. Anything unexpected raises `Untraceable`, and the caller turns to torch's exporter.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from asczoo.graphs.graph import Graph
from asczoo.graphs.operators import TRANSLATIONS, Untraceable

Function = Callable[[Tensor], Tensor | tuple[Tensor, ...]]


def trace(function: Function, example: Tensor) -> Graph:
    """The graph of `function` from "input" to "output0", "output1" and so on. `example` is a batch of two."""
    graph, doubled = Tracer().run(function, example[1:]), Tracer().run(function, example)
    nodes, graph.nodes = graph.nodes, []
    if [(node.kind, node.attributes) for node in nodes] != [(node.kind, node.attributes) for node in doubled.nodes]:
        raise Untraceable("the operators depend on the batch")
    for node, other in zip(nodes, doubled.nodes, strict=True):
        node.inputs = [_for_any_batch(graph, node.kind, *pair) for pair in zip(node.inputs, other.inputs, strict=True)]
        graph.nodes.append(node)
    return graph


class Tracer(TorchDispatchMode):
    """Runs each operator, and adds its translation to the graph if it depends on the input."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        # By id. Holding the tensor keeps its id from being reused; a name of None marks an overwritten view.
        self._values: dict[int, tuple[Tensor, str | None]] = {}
        self._views: dict[int, list[Tensor]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import the compiler, which takes seconds

    def run(self, function: Function, example: Tensor) -> Graph:
        """Trace one call."""
        fast_attention = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            # In inference mode, operators such as `linear` and `gru` arrive whole.
            with torch.inference_mode():
                source = example.clone(memory_format=torch.contiguous_format)
                self.bind(source, "input")
                with self:
                    results = function(source)
                for index, result in enumerate(_tensors(results)):
                    self.graph.name_result(self.add("Identity", result), f"output{index}")
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_attention)
        return self.graph

    def add(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """`Graph.add`, where an input may also be a tensor."""
        return self.graph.add(kind, *map(self._operand, inputs), outputs=outputs, **attributes)

    def bind(self, tensor: Tensor, name: str) -> None:
        """Note that `tensor` is the graph's value `name`."""
        if tensor.dtype != torch.float32:
            raise Untraceable(f"a {tensor.dtype} value")
        self._values[id(tensor)] = tensor, name
        self.graph.shapes[name] = tuple(tensor.shape)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema
        traced = [tensor for tensor in _tensors([args, list(kwargs.values())]) if id(tensor) in self._values]
        if not traced and func.namespace != "asczoo":
            return func(*args, **kwargs)
        translate = TRANSLATIONS.get(schema.name.partition("::")[2].removesuffix("_"))
        if translate is None:
            with self:
                result = func.decompose(*args, **kwargs)
            if result is NotImplemented:
                raise Untraceable(schema.name)
            return result
        if schema.is_mutable and (kwargs.get("out") is not None or id(args[0]) not in self._values):
            raise Untraceable(f"{schema.name} into a constant")

        result = func(*args, **kwargs)
        arguments = [*args, *(kwargs.get(item.name, item.default_value) for item in schema.arguments[len(args) :])]
        names = translate(self, result, *arguments)
        if schema.is_mutable:
            self._values.update({id(view): (view, None) for view in self._views.get(id(result), [])})
            self.bind(result, names)
            return result
        # Blocks choose their operators by the layout of their input, and the plain one gives the plainest graph.
        parts = [part.contiguous() for part in _tensors(result)]
        for part, original, name in zip(
            parts, _tensors(result), [names] if isinstance(names, str) else names, strict=True
        ):
            self.bind(part, name)
            if traced and original.untyped_storage().data_ptr() == traced[0].untyped_storage().data_ptr():
                self._views[id(part)] = self._views.setdefault(id(traced[0]), [traced[0]])
                self._views[id(part)].append(part)
        return parts[0] if isinstance(result, Tensor) else type(result)(parts)

    def _operand(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._values:
            return value.detach().to(torch.float32).numpy().copy()
        if (name := self._values[id(value)][1]) is None:
            raise Untraceable("a view whose memory was overwritten")
        return name


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _for_any_batch(graph: Graph, kind: str, one: str | np.ndarray, two: str | np.ndarray) -> str | np.ndarray:
    """An operand that is `one` in a batch of one and `two` in a batch of two."""
    if isinstance(one, str) or isinstance(two, str):
        if isinstance(one, str) and isinstance(two, str) and one == two:
            return one
    elif np.array_equal(one, two):
        return one
    elif one.dtype == np.int64 and one.shape == two.shape and ((two == one) | (two == 2 * one)).all():
        if kind == "Reshape" and np.count_nonzero(one != two) == 1:
            return np.where(one == two, one, -1)
        batch = graph.add("Shape", "input", end=1)
        return graph.add("Add", graph.add("Mul", batch, two - one), 2 * one - two)
    elif one.ndim == two.ndim and one.shape != two.shape:  # such as a class token or a first hidden state
        repeats = np.where(np.equal(one.shape, two.shape), 1, 2)
        if (repeats[np.greater(one.shape, 1)] == 1).all() and np.array_equal(np.tile(one, repeats), two):
            return graph.add("Expand", one, _for_any_batch(graph, "Expand", np.array(one.shape), np.array(two.shape)))
    raise Untraceable(f"an operand of {kind} depends on the batch")
