"""`load`: a `Runner` from an exported file, a saved model or a zoo name."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from asczoo import __version__
from asczoo.audio import Samples
from asczoo.errors import ModelError
from asczoo.files import atomic_file, cache_folder
from asczoo.litert_package import is_litert
from asczoo.runtime.batching import Scorer
from asczoo.runtime.decisions import Scores, exported_scores, scores_from_logits
from asczoo.runtime.litert import open_litert
from asczoo.runtime.runner import Runner
from asczoo.sessions import open_session
from asczoo.spec import Spec
from asczoo.zoo.hub import download
from asczoo.zoo.pretrained import CONFIG_FILE, WEIGHTS_FILE, locate

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

#: More threads than this would only wait for the one that cuts windows and pools their scores.
USEFUL_THREADS = 8


def load(source: str | os.PathLike[str], threads: int | None = None) -> Runner:
    """Open a model for scoring, and return a frozen `Runner`, which is called like a `Predictor`.

    A saved or bundled model is compiled on first use, which needs torch. The result is kept in the cache folder, so
    that later runs import no torch. An exported file never needs torch.

    Args:
        source: An exported ONNX or LiteRT file, the folder of a saved model, "hf://org/repo", or a zoo name.
        threads: The number of threads that decode and score. By default there is one for each core, up to eight.

    Example:
        >>> import asczoo
        >>> runner = asczoo.runtime.load("fused_mobile.general")
        >>> runner.task
        'tagging'
        >>> len(runner("recording.wav").top(3))
        3
    """
    name, place = locate(os.fspath(source))
    path = download(place) if isinstance(place, str) else place
    threads = default_threads() if threads is None else threads
    if path.is_file():
        content = path.read_bytes()
        if is_litert(content) or path.suffix.lower() == ".tflite":
            return Runner(*open_litert(content, name), threads, "litert")
        return Runner(*open_exported(content, name), threads, "onnxruntime")
    spec, content = _compiled(name, path)
    return Runner(spec, compiled_scorer(spec, content), threads, "onnxruntime")


def default_threads() -> int:
    """Return one thread for each core that this process may use, up to `USEFUL_THREADS`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, USEFUL_THREADS)


def open_exported(content: bytes, name: str) -> tuple[Spec, Scorer]:
    """Return the spec and the scorer of an exported ONNX file. `name` names it in error messages."""
    try:
        session = open_session(content)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        cause = str(error).splitlines()[0]
        raise ModelError(f"{name} is not an exported model, nor the folder of a saved one: {cause:.200}") from error
    metadata = session.get_modelmeta().custom_metadata_map
    if "spec" not in metadata or session.get_inputs()[0].name != "waveform":
        raise ModelError(f"{name} is not a whole model from this asczoo; export the model again, without network_only")
    return Spec.from_json(metadata["spec"], name), waveform_scorer(session)


def waveform_scorer(session: "InferenceSession") -> Scorer:
    """The scorer of an exported ONNX file."""
    names = [output.name for output in session.get_outputs()]

    def score(windows: Samples) -> Scores:
        return exported_scores(dict(zip(names, session.run(names, {"waveform": windows}), strict=True)))

    return score


def compiled_scorer(spec: Spec, content: bytes) -> Scorer:
    """The scorer of an ONNX model from `graphs.window_onnx`."""
    session = open_session(content)
    names = [output.name for output in session.get_outputs()]

    def score(windows: Samples) -> Scores:
        outputs = dict(zip(names, session.run(names, {"windows": windows}), strict=True))
        return scores_from_logits(spec, outputs["logits"], outputs.get("embedding"), outputs.get("frame_logits"))

    return score


def _compiled(name: str, folder: Path) -> tuple[Spec, bytes]:
    """Return a saved model's spec and ONNX graph, from the cache if it has an intact entry.

    An entry holds a SHA-256 digest of the rest, then the spec on one line, then the graph.
    """
    entry = None
    with suppress(OSError):
        entry = _cache_entry(folder)
        digest, _, rest = entry.read_bytes().partition(b"\n")
        if digest == _digest(rest):
            description, _, content = rest.partition(b"\n")
            return Spec.from_json(description, name), content
    try:
        from asczoo.compiling import compile_saved
    except ImportError as error:
        raise ModelError(f"compiling {name} needs {error.name}; install that, or use an exported file") from error
    spec, content, reusable = compile_saved(folder, name)
    # The model may have been saved again in the meantime.
    with suppress(OSError):
        if reusable and entry == _cache_entry(folder):
            rest = spec.to_json().encode() + b"\n" + content
            with atomic_file(entry) as scratch:
                scratch.write_bytes(_digest(rest) + b"\n" + rest)
    return spec, content


def _cache_entry(folder: Path) -> Path:
    digests = b"".join(_digest((folder / name).read_bytes()) for name in (CONFIG_FILE, WEIGHTS_FILE))
    return cache_folder() / "models" / f"{__version__}-{_digest(digests).decode()[:32]}"


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
