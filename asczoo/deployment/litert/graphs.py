"""The front end and the decision rules as graphs with fixed shapes, made from the code that writes them for ONNX."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from asczoo.deployment.symbolic import Symbol
from asczoo.errors import ExportError
from asczoo.graphs import Compiled, Graph, Value
from asczoo.graphs.onnx_writer import expand
from asczoo.litert_package import FRONTEND, RULES
from asczoo.runtime.decisions import Scores, scores_from_logits, sound_levels, without_silence
from asczoo.sessions import open_session
from asczoo.spec import Spec


def frontend_graph(compiled: Compiled) -> Graph:
    """Build the graph from one window (1, clip_samples) to "spectrogram" (1, mels, frames, channels)."""
    graph = expand(compiled.frontend)
    graph.outputs["spectrogram"] = graph.add("Transpose", graph.outputs["spectrogram"], perm=[0, 2, 3, 1])
    return _fixed(graph, {graph.input: (1, compiled.spec.clip_samples)}, FRONTEND)


def decide(spec: Spec, values: Mapping[str, np.ndarray | Symbol]) -> Scores:
    """Compute the scores of one window from its "waveform", its "logits" and, if needed, its "embedding"."""
    scores = scores_from_logits(spec, values["logits"], values.get("embedding"))
    return without_silence(spec, scores, sound_levels(values["waveform"], spec.silence))


def rules_graph(spec: Spec, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    """Build `decide` as a graph. It gives "scores" (1, classes), and "unknown" and "known" (1,) where they apply."""
    graph = Graph("waveform")
    scores = decide(spec, {name: Symbol(graph.add, name) for name in shapes})
    flags = {name: value for name in ("unknown", "known") if (value := getattr(scores, name))}
    graph.outputs = {"scores": scores.clip.name} | {name: x.apply("Reshape", [1]).name for name, x in flags.items()}
    return _fixed(graph, shapes, RULES)


def _fixed(graph: Graph, shapes: Mapping[str, tuple[int, ...]], layer: str) -> Graph:
    """Run a graph once, to learn every shape and to fold all values that depend only on shapes and constants."""
    from onnx import ValueInfoProto

    names = [name for node in graph.nodes for name in node.outputs if name]
    onnx_model = graph.to_onnx(shapes, {})
    onnx_model.graph.output.extend(ValueInfoProto(name=name) for name in names)
    arrays = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    arrays |= zip(names, open_session(onnx_model.SerializeToString()).run(names, arrays), strict=True)
    fixed = replace(graph, nodes=[], values={name: Value(shape) for name, shape in shapes.items()})
    for node in graph.nodes:
        if node.kind in ("Shape", "Size") or fixed.values.keys().isdisjoint(node.sources):
            continue
        if len(node.outputs) > 1:
            raise ExportError(f"the operator {node.kind} in the front end has no form for LiteRT; export to ONNX")
        inputs = [arrays[x] if isinstance(x, str) and x and x not in fixed.values else x for x in node.inputs]
        fixed.nodes.append(replace(node, inputs=inputs, name=layer))
        fixed.values[node.outputs[0]] = Value(arrays[node.outputs[0]].shape, arrays[node.outputs[0]].dtype.name)
    return fixed
