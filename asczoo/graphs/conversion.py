"""Any module as a `Graph`, and a model's network as an ONNX model."""

import contextlib
import io
import logging
import os
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from asczoo.errors import ExportError
from asczoo.frontend import LogMel
from asczoo.graphs.graph import OPSET, Graph, Node, Shape
from asczoo.graphs.operators import Untraceable
from asczoo.graphs.spectrum import mel_energies
from asczoo.graphs.tracing import Function, trace
from asczoo.model import AudioModel, float_copy
from asczoo.quantization.arithmetic import DEQUANTIZE, ROUND_INPUT

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import InferenceSession


def network_onnx(model: AudioModel) -> "ModelProto":
    """The network alone, for spectrograms of one clip's length and any batch size.

    Its input is "spectrogram" (batch, channels, mels, frames). Its output is "logits" (batch, classes), which a
    detector follows with "frame_logits" (batch, frames, classes). It has not been run: `export` is what checks a graph.
    """
    model, graph = on_cpu(model), Graph()
    example = example_spectrograms(model)
    outputs = output_shapes(model, "logits")
    for name, value in zip(outputs, add_network(graph, model, "spectrogram", example), strict=True):
        graph.name_result(value, name)
    return graph.to_onnx({"spectrogram": ["batch", *example.shape[1:]]}, outputs)


def add_model(graph: Graph, model: AudioModel, windows: str) -> list[str]:
    """Add a model from `on_cpu` for `windows` (batch, clip samples). Return its scores, then any frame scores."""
    frontend, waveforms, example = model.frontend, example_waveforms(model), example_spectrograms(model)
    if type(frontend) is LogMel:
        mel = mel_energies(graph, frontend, windows, model.clip_samples)
        rest = convert(lambda energies: frontend.finish(frontend.compress(energies)), frontend.mel(waveforms))
        (spectrogram,) = graph.include(rest, mel)
    else:
        (features,) = graph.include(convert(frontend, waveforms), windows)
        spectrogram = graph.add("Reshape", features, [-1, *example.shape[1:]])
    activation = "Sigmoid" if model.task == "detection" else "Softmax"
    return [graph.add(activation, logits) for logits in add_network(graph, model, spectrogram, example)]


def add_network(graph: Graph, model: AudioModel, spectrogram: str, example: Tensor) -> list[str]:
    """Add the network of a model from `on_cpu`. Return its logits, then any frame logits."""
    network = convert(model.network, example)
    if model.quantization and model.quantization["precision"] == "fp16":
        network.store_half()
    return graph.include(network, spectrogram)[::-1]  # a `Detection` has the frames first


def open_session(onnx_model: bytes, threads: int = 1) -> "InferenceSession":
    """An ONNX Runtime session on the CPU that prints no warnings. With 0 `threads` it takes every core."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or recent releases record usage events for their maker
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(onnx_model, options, ["CPUExecutionProvider"])


def on_cpu(model: AudioModel) -> AudioModel:
    """A copy in eval mode that computes in fp32 on the CPU, as the graph will."""
    return float_copy(model).cpu()


def example_waveforms(model: AudioModel) -> Tensor:
    """Two clips of noise, (2, samples)."""
    return 0.1 * torch.randn(2, model.clip_samples, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def example_spectrograms(model: AudioModel) -> Tensor:
    """The network's input for `example_waveforms`."""
    return model.spectrogram(example_waveforms(model))


def output_shapes(model: AudioModel, name: str) -> dict[str, Shape]:
    """The output for the clip, and from a detector the one for its frames."""
    shapes: dict[str, Shape] = {name: ["batch", len(model.labels)]}
    if model.task == "detection":
        shapes[f"frame_{name}"] = ["batch", "frames", len(model.labels)]
    return shapes


def convert(function: Function, example: Tensor) -> Graph:
    """The graph from "input", of any batch size, to "output0" and so on. `example` is a batch of two on the CPU."""
    try:
        graph = trace(function, example)
    except Untraceable:
        graph = _from_onnx(_export_with_torch(function, example))
    for node in graph.nodes:
        values = node.inputs[0] if node.kind == "DequantizeLinear" else None
        if isinstance(values, np.ndarray) and values.dtype == np.int8:
            # Without VNNI, ONNX Runtime sums pairs of uint8 × int8 products in 16 bits, which saturate. Its
            # uint8 × uint8 kernels are exact on every CPU, so the same levels go into the file shifted by 128.
            node.inputs[0] = (values.astype(np.int16) + 128).astype(np.uint8)
            node.inputs[2:] = [np.full(len(values), 128, np.uint8)]
    return graph


class _Plain(nn.Module):
    """A function as a module that returns a plain tuple."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        result = self.function(x)
        return (result,) if isinstance(result, Tensor) else tuple(result)


def _export_with_torch(function: Function, example: Tensor) -> "ModelProto":
    from onnxscript import opset18 as onnx_operators

    def dequantize(values: Any, scales: Any) -> Any:
        return onnx_operators.DequantizeLinear(values, scales, axis=0)

    def round_input(x: Any, scale: Any, zero_point: Any) -> Any:
        return onnx_operators.DequantizeLinear(onnx_operators.QuantizeLinear(x, scale, zero_point), scale, zero_point)

    own: dict[Any, Any] = {DEQUANTIZE: dequantize, ROUND_INPUT: round_input}
    # It warns of its own deprecations, and on a failure prints whole graphs.
    with contextlib.ExitStack() as quiet:
        quiet.enter_context(warnings.catch_warnings())
        quiet.enter_context(contextlib.redirect_stderr(io.StringIO()))
        quiet.callback(logging.disable, logging.root.manager.disable)
        warnings.simplefilter("ignore")
        logging.disable()
        try:
            program: Any = torch.onnx.export(
                _Plain(function).eval(),
                (example,),
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                opset_version=OPSET,
                custom_translation_table=own,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise ExportError(f"this model cannot be written as ONNX: {cause:.200}") from error
    return program.model_proto


def _from_onnx(onnx_model: "ModelProto") -> Graph:
    """The operators alone. torch's notes on each, which hold local paths, stay behind."""
    from onnx import AttributeProto, helper, numpy_helper

    source, graph = onnx_model.graph, Graph()
    values: dict[str, str | np.ndarray] = {item.name: numpy_helper.to_array(item) for item in source.initializer}
    values |= {"": "", source.input[0].name: "input"}
    for node in source.node:
        if node.domain or any(item.type == AttributeProto.GRAPH for item in node.attribute):
            raise ExportError(f"this model cannot be written as plain ONNX: it needs the operator {node.op_type}")
        attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        outputs = [name and f"_{name}" for name in node.output]
        graph.nodes.append(Node(node.op_type, [values[name] for name in node.input], outputs, attributes))
        values |= dict(zip(node.output, outputs, strict=True))
    for index, output in enumerate(source.output):
        graph.name_result(graph.add("Identity", values[output.name]), f"output{index}")
    return graph
