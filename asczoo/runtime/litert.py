"""Score with a LiteRT file that asczoo wrote: a whole model, or a network alone behind a front end in NumPy."""

from collections import deque
from collections.abc import Callable

import numpy as np

from asczoo.audio import Samples
from asczoo.errors import ModelError
from asczoo.graphs.fixed_point import dequantize, quantize
from asczoo.graphs.graph import Value
from asczoo.graphs.interpreter import OPERATORS
from asczoo.litert_package import open_interpreter, own_spec, read_model
from asczoo.mel_filters import mel_filters
from asczoo.runtime.batching import Scorer
from asczoo.runtime.decisions import Scores, exported_scores, scores_from_logits
from asczoo.spec import Spec

#: Windows (batch, samples) -> spectrograms (batch, channels, mels, frames).
Frontend = Callable[[Samples], np.ndarray]

# Each window function is a − (1 − a)·cos(2πn / N), with this value of a.
_WINDOW_MEANS = {"hann": 0.5, "hamming": 0.54}


def open_litert(content: bytes, name: str) -> tuple[Spec, Scorer]:
    """Return the spec and the scorer of a LiteRT file. `name` names it in error messages."""
    description = own_spec(read_model(content, name))
    if description is None:
        raise ModelError(f"{name} was not written by asczoo, so its labels and input are not known; audit can count it")
    spec = Spec.from_json(description, name)
    try:
        return spec, litert_scorer(content, spec)
    except ModelError:
        raise
    except (RuntimeError, ValueError) as error:
        raise ModelError(f"LiteRT cannot run {name}: {str(error).splitlines()[0]:.200}") from error


def litert_scorer(content: bytes, spec: Spec, frontend: Frontend | None = None) -> Scorer:
    """Score windows with a file. A network alone gets its input from `frontend`, or else from the spec's log-mel."""
    idle = deque([open_interpreter(content).get_signature_runner()])  # an interpreter serves one thread at a time
    ends = idle[0].get_input_details() | idle[0].get_output_details()
    ranges = {name: Value((), "int8", *end["quantization"]) for name, end in ends.items() if end["dtype"] == np.int8}
    source = "waveform" if "waveform" in ends else "spectrogram"

    def run(inputs: np.ndarray) -> dict[str, np.ndarray]:
        try:
            runner = idle.pop()
        except IndexError:
            runner = open_interpreter(content).get_signature_runner()
        inputs = quantize(inputs, ranges[source]) if source in ranges else inputs
        rows = [runner(**{source: x}) for x in np.ascontiguousarray(inputs)[:, None]]
        idle.append(runner)
        outputs = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        return {name: dequantize(x, ranges[name]) if name in ranges else x for name, x in outputs.items()}

    if source == "waveform":
        return lambda windows: exported_scores(run(windows))
    spectrograms = frontend or _log_mel(spec)

    def score_network(windows: Samples) -> Scores:
        outputs = run(spectrograms(windows).transpose(0, 2, 3, 1))
        return scores_from_logits(spec, outputs["logits"], outputs.get("embedding"))

    return score_network


def _log_mel(spec: Spec) -> Frontend:
    settings = spec.frontend
    if settings is None:
        raise ModelError("this file holds a network without its front end, which is not a LogMel; use the saved model")
    size, mean = settings["window_size"], _WINDOW_MEANS[settings["window"]]
    window = mean - (1 - mean) * np.cos(2 * np.pi * np.arange(size) / (size if settings["periodic"] else size - 1))
    margin = settings["fft_size"] - size
    names = ("sample_rate", "fft_size", "mels", "min_frequency", "max_frequency", "mel_scale", "mel_norm")
    tables = np.pad(window, (margin // 2, margin - margin // 2)), mel_filters(*(settings[name] for name in names))
    return lambda windows: OPERATORS["LogMel"](windows, *tables, **settings)
