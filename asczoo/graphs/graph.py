"""A list of ONNX operators that is quick to build, compare and join."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from asczoo import __version__

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 18
_IR_VERSION = 8  # the oldest that has this opset, so that old runtimes can read the file
_WORTH_A_CAST = 32
FLOAT = 1  # ONNX's number for fp32

#: A value's sizes; a free one is a name.
Shape = Sequence[int | str]


@dataclass
class Node:
    """One operator. Each input is the name of a value, "" for one left out, or a constant."""

    kind: str
    inputs: list[str | np.ndarray]
    outputs: list[str]
    attributes: dict[str, Any]
    name: str = ""


class Graph:
    """Operators in the order in which they run."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        #: The shapes of traced values, for a batch of one.
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._values = 0

    def add(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """Append an operator and return the name of its first result. Python numbers become fp32 or int64."""
        names = [self._new_name() for _ in range(outputs)]
        self.nodes.append(Node(kind, [_operand(value) for value in inputs], names, attributes))
        return names[0]

    def include(self, other: "Graph", source: str) -> list[str]:
        """Append a graph that reads "input", feeding it `source`, and return the names of its "output" values."""
        names = {"input": source, "": ""}
        for node in other.nodes:
            inputs = [names[value] if isinstance(value, str) else value for value in node.inputs]
            names |= {name: self._new_name() for name in node.outputs if name}
            self.nodes.append(Node(node.kind, inputs, [names[name] for name in node.outputs], node.attributes))
        return [renamed for name, renamed in names.items() if name.startswith("output")]

    def name_result(self, value: str, name: str) -> None:
        """Make a value available as `name`."""
        self.nodes.append(Node("Identity", [value], [name], {}))

    def store_half(self) -> None:
        """Store in fp16 each array that loses nothing by it. A runtime widens them once, on loading."""
        nodes, self.nodes = self.nodes, []
        for node in nodes:
            for index, value in enumerate(node.inputs):
                if isinstance(value, np.ndarray) and value.dtype == np.float32 and value.size >= _WORTH_A_CAST:
                    half = value.clip(-65504, 65504).astype(np.float16)
                    node.inputs[index] = self.add("Cast", half, to=FLOAT) if np.array_equal(half, value) else value
            self.nodes.append(node)

    def to_onnx(self, inputs: Mapping[str, Shape], outputs: Mapping[str, Shape | None]) -> "ModelProto":
        """The graph as an ONNX model with these fp32 inputs and outputs. Equal constants are stored once."""
        from onnx import TensorProto, helper, numpy_helper

        constants: dict[tuple[Any, ...], TensorProto] = {}

        def named(value: str | np.ndarray) -> str:
            if isinstance(value, str):
                return value
            key = value.dtype, value.shape, value.tobytes()
            if key not in constants:
                constants[key] = numpy_helper.from_array(value, f"c{len(constants)}")
            return constants[key].name

        nodes = [
            helper.make_node(node.kind, list(map(named, node.inputs)), node.outputs, node.name, **node.attributes)
            for node in self.nodes
        ]
        sources, results = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in values.items()]
            for values in (inputs, outputs)
        )
        return helper.make_model(
            helper.make_graph(nodes, "asczoo", sources, results, list(constants.values())),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="asczoo",
            producer_version=__version__,
        )

    def _new_name(self) -> str:
        self._values += 1
        return f"v{self._values}"


def _operand(value: Any) -> str | np.ndarray:
    if value is None or isinstance(value, str | np.ndarray):
        return "" if value is None else value
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array
