"""Rewrite a traced network for ONNX Runtime's CPU kernels. The results are the same, but for rounding.

Those kernels hold maps in blocks of channels only between convolutions, pools, resizes and sums of equal shapes, and
they broadcast slowly over short rows. Files for other runtimes are better left as traced.
"""

import numpy as np

from asczoo.exporting.graph import Graph, Node

_BLOCK_CHANNELS = 16
_SHORT_ROW = 40
_NEAREST: dict = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def tune_layout(graph: Graph) -> Graph:
    """Rewrite a graph from `trace` in place, and return it."""
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        result = _map_shape(graph, node.outputs[0])
        if result and node.kind == "ReduceMean":
            node = _as_pool(graph, node, result)
        elif result and node.kind == "Add":
            node.inputs = [_widened(graph, value, result) for value in node.inputs]
        graph.nodes.append(node)
    return graph


def _map_shape(graph: Graph, value: str | np.ndarray) -> tuple[int, ...]:
    """(batch, channels, bins, frames), or () for any other value."""
    shape = graph.shapes.get(value, ()) if isinstance(value, str) else ()
    return shape if len(shape) == 4 else ()


def _as_pool(graph: Graph, mean: Node, result: tuple[int, ...]) -> Node:
    """A mean over the bins or the frames as a pool."""
    source = _map_shape(graph, mean.inputs[0])
    if not source or result[1] % _BLOCK_CHANNELS or list(mean.inputs[1]) not in ([2], [3]):
        return mean
    kernel = [whole // left for whole, left in zip(source[2:], result[2:], strict=True)]
    return Node("AveragePool", mean.inputs[:1], mean.outputs, {"kernel_shape": kernel})


def _widened(graph: Graph, value: str | np.ndarray, result: tuple[int, ...]) -> str | np.ndarray:
    """A strip of one bin or one frame, repeated to the size of the map that it is added to."""
    shape = _map_shape(graph, value)
    if shape[:2] != result[:2] or shape == result:
        return value
    repeats = np.array(result) // shape
    if result[1] % _BLOCK_CHANNELS == 0:
        return graph.add("Resize", value, None, repeats.astype(np.float32), **_NEAREST)
    return graph.add("Tile", value, repeats) if result[3] < _SHORT_ROW else value
