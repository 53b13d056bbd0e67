"""Keep a map's channels last once they are, since moving them back and forth costs more than most operators."""

import numpy as np

from asczoo.graphs.graph import Node
from asczoo.graphs.rewrites.rules import TO_FIRST, TO_LAST, Rewriter


def stay_last(rewriter: Rewriter, node: Node) -> str | None:
    """Run an operator before its map's channels are moved back, and move those of its result."""
    maps = [value for value in node.inputs if rewriter.map_shape(value)]
    if not any(_as_last(rewriter, value) for value in maps) or not (result := _work(rewriter, node, maps)):
        return None
    return rewriter.add("Transpose", result, perm=TO_FIRST)


def _as_last(rewriter: Rewriter, value: str | np.ndarray) -> str | None:
    producer = rewriter.producers.get(value) if isinstance(value, str) else None
    return str(producer.inputs[0]) if producer and producer.attributes.get("perm") == TO_FIRST else None


def _work(rewriter: Rewriter, node: Node, maps: list[str | np.ndarray]) -> str | None:
    """The node's result with the channels last, if it is an operator that is fast so."""
    if node.kind in ("Relu", "Add", "Mul") and len(maps) == len(node.inputs):
        moved = [_as_last(rewriter, value) or rewriter.add("Transpose", value, perm=TO_LAST) for value in maps]
        return rewriter.add(node.kind, *moved)
    x, (_, channels, bins, frames) = _as_last(rewriter, maps[0]), rewriter.map_shape(maps[0])
    if not (axes := [2, 3] if node.kind == "GlobalAveragePool" else rewriter.mean_axes(node)) or axes[0] < 2:
        return None
    count = (bins if 2 in axes else 1) * (frames if 3 in axes else 1)
    rows = rewriter.add("Reshape", x, [0, bins, count, -1] if axes == [3] else [0, 1, count, -1])
    mean = rewriter.add("MatMul", np.full((1, count), 1 / count, np.float32), rows)
    return rewriter.add("Reshape", mean, [0, *rewriter.map_shape(node.outputs[0])[2:], channels])
