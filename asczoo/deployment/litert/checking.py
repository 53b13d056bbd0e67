"""Run a LiteRT file and compare it with its model.

The scores alone would hide a wrong tensor of an INT8 network. So the file also runs on LiteRT's reference kernels, and
each of its values must be what asczoo's interpreter computes from the file's earlier values.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from asczoo.audio import Samples
from asczoo.deployment.checking import check_scores, check_values, probe_signals
from asczoo.deployment.formats import Job
from asczoo.deployment.litert.graphs import decide
from asczoo.errors import AsczooError, ExportError
from asczoo.graphs import Graph, Node, device_graph, interpreter
from asczoo.graphs.fixed_point import dequantize, quantize
from asczoo.litert_package import open_interpreter, schema
from asczoo.runtime.batching import Scorer
from asczoo.runtime.litert import litert_scorer

_WHAT = "the LiteRT file"
_FLOAT_TOLERANCE = 2e-4  # as a fraction of the largest number in a value
# Next to a loud tone, the logarithm of a faint band shows the rounding errors of fp32.
_SPECTROGRAM_TOLERANCE = 5e-3


class Built(NamedTuple):
    """A LiteRT file, and the indices of the tensors that hold its values.

    Attributes:
        content: Its bytes.
        network: The device graph in it.
        tensors: The tensor index of each value of that graph.
        around: In a whole model, the indices of the fp32 values before and after the network, such as "spectrogram".
        other_nodes: In a whole model, the nodes of the front end and of the decision rules.
    """

    content: bytes
    network: Graph
    tensors: dict[str, int]
    around: dict[str, int]
    other_nodes: list[Node]


def check_litert(job: Job, built: Built) -> tuple[float, float, Scorer]:
    """Check a LiteRT file. Return the two results of `check_scores`, and the file's scorer."""

    @torch.no_grad()
    def spectrograms(windows: Samples) -> np.ndarray:
        return job.model.spectrogram(torch.from_numpy(windows)).numpy()

    try:
        score = litert_scorer(built.content, job.compiled.spec, spectrograms)
        agreement = check_scores(job, score, _WHAT, any_length=False)
        windows = np.concatenate([probes := probe_signals(job.model), 0 * probes[:1]])
        check_tensors(job, built, windows, spectrograms(windows))
    except AsczooError:
        raise
    except (RuntimeError, ValueError) as error:
        raise ExportError(f"{_WHAT} does not run: {str(error).splitlines()[0]:.300}") from error
    if job.compiled.rounded:
        network = replace(job.compiled.network, outputs=job.compiled.rounded)
        graph = device_graph(replace(job.compiled, network=network))

        def levels(window: Samples) -> dict[str, np.ndarray]:
            found = interpreter.run(graph, _channels_last(spectrograms(window)))
            return {name: found[value].astype(int) for name, value in graph.outputs.items()}

        check_values(job, levels, _WHAT)
    return *agreement, score


def check_tensors(job: Job, built: Built, windows: Samples, spectrograms: np.ndarray) -> None:
    """Compare every value of the file for these windows, whose `spectrograms` are the model's own."""
    graph, file = built.network, open_interpreter(built.content, reference=True)
    _check_stored(built, file)
    for window, spectrogram in zip(windows[:, None], spectrograms[:, None], strict=True):
        spectrogram = _channels_last(spectrogram)
        _invoke(file, window if built.around else _as_input(graph, spectrogram))
        found = {name: file.get_tensor(number) for name, number in built.tensors.items()}
        for node in graph.nodes:
            _compare(found[node.outputs[0]], interpreter.apply(node, graph.values, found), _place(node))
        if not built.around:
            continue
        reals = {name: file.get_tensor(number) for name, number in built.around.items()}
        if window.any():  # a normalisation turns the spectrogram of digital silence into rounding errors
            _compare(reals["spectrogram"], spectrogram, "the front end", _SPECTROGRAM_TOLERANCE)
        _compare(found[graph.input], _as_input(graph, reals["spectrogram"]), "the network's input")
        for name, value in graph.outputs.items():
            like = graph.values[value]
            _compare(reals[name], dequantize(found[value], like) if like.scale else found[value], f"the {name}")
        scores = decide(job.compiled.spec, reals)
        _compare(reals["scores"], scores.clip, "the scores")
        for name in reals.keys() & {"unknown", "known"}:
            _compare(reals[name], getattr(scores, name)[0], "the rule for unknown sounds")


def device_vectors(built: Built, spectrograms: np.ndarray) -> dict[str, np.ndarray]:
    """For a network-only file, return its "input" and the "output" logits that the reference kernels compute."""
    file, outputs = open_interpreter(built.content, reference=True), []
    inputs = _as_input(built.network, _channels_last(spectrograms))
    for x in inputs[:, None]:
        _invoke(file, x)
        outputs.append(file.get_tensor(built.tensors[built.network.outputs["logits"]]))
    return {"input": inputs, "output": np.concatenate(outputs)}


def _check_stored(built: Built, file: Any) -> None:
    """Compare the stored numbers, ignoring their order, because no test signal reaches every channel."""

    def numbers(array: Any) -> bytes:
        return np.sort(array, None).astype(float).tobytes()

    tensors = schema().ModelT.InitFromPackedBuf(built.content).subgraphs[0].tensors
    constants = [file.get_tensor(number) for number, tensor in enumerate(tensors) if tensor.buffer]
    stored = set(map(numbers, constants))
    stored |= {numbers(tensor.quantization.scale) for tensor in tensors if tensor.quantization}
    for node in built.network.nodes:
        arrays = [x for x in node.inputs if node.kind in ("Constant", "Conv") and not isinstance(x, str)]
        arrays += [node.attributes["weight_scales"]] if "weight_scales" in node.attributes else []
        like, found = built.network.values[node.outputs[0]], tensors[built.tensors[node.outputs[0]]].quantization
        is_in_range = not like.scale or (found.scale[0], found.zeroPoint[0]) == (
            np.float32(like.scale),
            like.zero_point,
        )
        if not is_in_range or not stored.issuperset(map(numbers, arrays)):
            raise _disagreement(f"a tensor of {_place(node)}")
    floats = {(x.shape, numbers(x)) for x in constants if x.dtype == np.float32}
    for node in (node for node in built.other_nodes if node.kind != "Pad"):
        needed: list[Any] = [x for x in node.inputs if getattr(x, "dtype", None) == np.float32]
        if not floats.issuperset((x.shape, numbers(x)) for x in needed):
            raise _disagreement(f"a tensor of {_place(node)}")


def _compare(found: np.ndarray, expected: np.ndarray, place: str, tolerance: float = _FLOAT_TOLERANCE) -> None:
    """Compare two values. Int8 ones may differ by 1, as some LiteRT builds round once where we round twice."""
    limit = 1 if found.dtype == np.int8 else tolerance * (1 + np.abs(expected).max())
    if found.shape != expected.shape or not np.abs(found.astype(float) - expected).max() <= limit:
        raise _disagreement(place)


def _place(node: Node) -> str:
    return f"the {node.kind} of {node.name or 'the network'}"


def _disagreement(place: str) -> ExportError:
    return ExportError(f"{_WHAT} disagrees with the model in {place}. Nothing was written")


def _invoke(file: Any, x: np.ndarray) -> None:
    file.set_tensor(file.get_input_details()[0]["index"], x)
    file.invoke()


def _as_input(graph: Graph, spectrograms: np.ndarray) -> np.ndarray:
    like = graph.values[graph.input]
    return quantize(spectrograms, like) if like.scale else spectrograms


def _channels_last(spectrograms: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(spectrograms.transpose(0, 2, 3, 1))
