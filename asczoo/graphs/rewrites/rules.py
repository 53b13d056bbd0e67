"""What a rewriting rule sees, and how it is applied to a graph."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from asczoo.graphs.graph import Graph, Node

#: The orders of axes that move a map's channels last, and back.
TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


class Band(NamedTuple):
    """The bins from `start` up to `stop` of a map, as the `value` (batch, bins, frames, channels)."""

    value: str
    start: int
    stop: int


class Rewriter:
    """A graph that is being rebuilt, operator by operator."""

    def __init__(self, graph: Graph) -> None:
        self.add, self._shapes = graph.add, graph.shapes
        self._readers = Counter(value for node in graph.nodes for value in node.inputs if isinstance(value, str))
        self.producers: dict[str, Node] = {}
        self._bands: dict[str, list[Band]] = {}

    def feeder(self, node: Node | None, kind: str, place: int = 0) -> Node | None:
        """The operator that gives `node` its input at `place`, if it is of this kind and nothing else reads that."""
        value = node.inputs[place] if node else None
        found = self.producers.get(value) if isinstance(value, str) and self._readers[value] == 1 else None
        return found if found and found.kind == kind else None

    def map_shape(self, value: str | np.ndarray) -> tuple[int, ...]:
        """(1, channels, bins, frames), or () for any other value."""
        shape = self._shapes.get(value, ()) if isinstance(value, str) else ()
        return shape if len(shape) == 4 else ()

    def join(self, bands: list[Band]) -> str:
        """Bands as one map with the channels first. If all that reads it takes the bands, it is never computed."""
        if len(bands) == 1:
            return self.add("Transpose", bands[0].value, perm=TO_FIRST)
        joined = self.add("Concat", *(band.value for band in bands), axis=1)
        self._bands[joined] = bands
        return self.add("Transpose", joined, perm=TO_FIRST)

    def as_last(self, value: str | np.ndarray) -> str:
        """The same map with its channels last, if it was moved from there; otherwise an empty name."""
        producer = self.producers.get(value) if isinstance(value, str) else None
        return str(producer.inputs[0]) if producer and producer.attributes.get("perm") == TO_FIRST else ""

    def bands(self, value: str | np.ndarray) -> list[Band]:
        """Those of a map from `join`, if it has several."""
        return self._bands.get(self.as_last(value), [])

    def mean_axes(self, node: Node) -> list[int]:
        """The axes of a mean that takes a map to a map, or none for any other operator."""
        is_mean = node.kind == "ReduceMean" and self.map_shape(node.inputs[0]) and node.attributes["keepdims"]
        return np.asarray(node.inputs[1]).tolist() if is_mean else []


#: It adds operators in place of a node and returns the last one's value, or adds none and returns None.
Rule = Callable[[Rewriter, Node], str | None]


def apply_rules(graph: Graph, *rules: Rule) -> None:
    """Offer each operator to the rules until one takes it, then drop those whose results nothing reads any more."""
    rewriter = Rewriter(graph)
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        if any(rule(rewriter, node) for rule in rules):
            graph.nodes[-1].outputs = node.outputs
        else:
            graph.nodes.append(node)
        rewriter.producers |= dict.fromkeys(node.outputs, graph.nodes[-1])
    needed: set[str] = set()
    kept = []
    for node in reversed(graph.nodes):
        if node.outputs[0].startswith("output") or needed.intersection(node.outputs):
            kept.append(node)
            needed.update(value for value in node.inputs if isinstance(value, str))
    graph.nodes = kept[::-1]
