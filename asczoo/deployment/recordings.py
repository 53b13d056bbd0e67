"""The self-contained ONNX graph: from a waveform of any length to the scores that `predict` gives."""

import math
from typing import TYPE_CHECKING

import numpy as np

from asczoo.deployment.symbolic import Symbol
from asczoo.graphs.graph import Compiled, Graph, Shape
from asczoo.graphs.onnx_writer import add_compiled
from asczoo.runtime.decisions import Scores, pool, scores_from_logits, sound_levels, without_silence
from asczoo.spec import Spec

if TYPE_CHECKING:
    from onnx import ModelProto

_END = 2**63 - 1


def waveform_onnx(compiled: Compiled) -> "ModelProto":
    """The graph from "waveform" (batch, samples) to "scores" (batch, classes).

    A detector also gives "frame_scores", and a model with a rule for unknown sounds gives "unknown" (batch,). A
    classifier with such a rule gives "known" (batch,) too, which is the highest value of any window.
    """
    spec, graph = compiled.spec, Graph("waveform")
    waveform, classes = Symbol(graph.add, graph.input), len(spec.labels)
    length = waveform.apply("Shape", start=1)
    if spec.removes_dc:
        waveform = waveform - waveform.mean(1, keepdims=True) * (length.astype(np.float32) < spec.clip_samples)
    missing = length.apply("Neg").apply("Add", [spec.clip_samples]).apply("Max", [0])
    padded = waveform.apply("Pad", graph.add("Concat", [0, 0, 0], missing.name, axis=0))

    def score(windows: Symbol) -> tuple[Scores, Symbol]:
        """Return the scores and sound levels of (windows, samples). Padding does not count towards the sound level."""
        outputs = {
            name: Symbol(graph.add, value) for name, value in add_compiled(graph, compiled, windows.name).items()
        }
        scores = scores_from_logits(spec, outputs["logits"], outputs.get("embedding"), outputs.get("frame_logits"))
        levels = sound_levels(windows.apply("Slice", [0], length, [1]), spec.silence)
        return without_silence(spec, scores, levels), levels

    results: dict[str, tuple[Symbol, Shape]] = {}
    if spec.task == "detection":
        window = padded.apply("Reshape", [0, spec.clip_samples])
        # A runtime's error message quotes the name of the operator that failed, so use the name to explain the failure.
        graph.nodes[
            -1
        ].name = f"This detector takes at most {spec.clip_samples} samples: cut longer recordings into windows"
        (scores, frame_scores, *_), _ = score(window)
        frames = _divide_up(frame_scores.apply("Shape", start=1, end=2).apply("Mul", length), spec.clip_samples)
        results["scores"] = scores, ["batch", classes]
        results["frame_scores"] = frame_scores.apply("Slice", [0], frames, [1]), ["batch", "frames", classes]
    else:
        windows, spans = _windows(graph, spec, padded, length)
        (scores, _, unknown, _, known), levels = score(windows.apply("Reshape", [-1, spec.clip_samples]))
        by_recording = windows.apply("Shape", end=2).apply("Concat", [-1], axis=0)
        scores, levels, unknown = (part and part.apply("Reshape", by_recording) for part in (scores, levels, unknown))
        scores, unknown = pool(spec, scores, levels, unknown, spans)
        results["scores"] = scores.apply("Reshape", [-1, classes]), ["batch", classes]
        if unknown:
            results["unknown"] = unknown.apply("Reshape", [-1]), ["batch"]
        if known:
            results["known"] = known.apply("Reshape", by_recording).max(1, True).apply("Reshape", [-1]), ["batch"]
    graph.outputs = {name: value.name for name, (value, _) in results.items()}
    graph.prune()
    for name, value in graph.outputs.items():
        graph.name_result(value, name)
    return graph.to_onnx({"waveform": ["batch", "samples"]}, {name: shape for name, (_, shape) in results.items()})


def _windows(graph: Graph, spec: Spec, padded: Symbol, length: Symbol) -> tuple[Symbol, Symbol]:
    """Cut windows (batch, windows, samples) as `Windower` does. Also return each one's new samples, (windows, 1)."""
    size, hop = spec.clip_samples, spec.hop_samples
    earlier = _divide_up(padded.apply("Shape", start=1).apply("Sub", [size]), hop)  # those before the last window
    # Gathering whole blocks is much faster than gathering samples.
    block = math.gcd(size, hop)
    blocks = padded.apply("Slice", [0], padded.apply("Shape", start=1).apply("Div", [block]).apply("Mul", [block]), [1])
    numbers = Symbol(graph.add, graph.add("Range", 0, earlier.apply("Squeeze").name, 1))[..., None]
    places = numbers.apply("Mul", hop // block).apply("Add", np.arange(size // block))
    regular = blocks.apply("Reshape", [0, -1, block]).apply("Gather", places, axis=1).apply("Reshape", [0, 0, size])
    last = padded.apply("Slice", [-size], [_END], [1]).apply("Unsqueeze", [1])
    tail = length.apply("Sub", earlier.apply("Mul", [hop]))[..., None]
    spans = numbers.apply("Mul", 0).apply("Add", hop).apply("Concat", tail, axis=0)
    return regular.apply("Concat", last, axis=1), spans.astype(np.float32)


def _divide_up(value: Symbol, divisor: int) -> Symbol:
    return value.apply("Add", [divisor - 1]).apply("Div", [divisor])
