"""`Predictor`: a `Runner` for a torch model that may still change."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from asczoo.audio import Samples
from asczoo.compiling import checked_onnx
from asczoo.errors import ModelError
from asczoo.frontend import LogMel
from asczoo.inference.predict import batch_size, check_model, module_scorer
from asczoo.inference.snapshot import Snapshot
from asczoo.model import AudioModel, evaluating, float_copy
from asczoo.runtime import Runner, Scores
from asczoo.runtime.batching import Scorer
from asczoo.runtime.loading import compiled_scorer, default_threads
from asczoo.spec import Spec
from asczoo.torch_internals import has_hooks

# Loading ONNX Runtime and converting a model take about as long as torch needs to score this much audio.
_SECONDS_WORTH_CONVERTING = 120
# A larger FFT is faster in torch than as the matrix products of the graph.
_LARGEST_FFT_IN_GRAPH = 1024


class _Conversion(NamedTuple):
    """The result of converting the model in the state of `snapshot`: a scorer, or the reason why there is none."""

    snapshot: Snapshot
    score: Scorer | None
    reason: str | None


class Predictor(Runner):
    """A faster `predict` for one model, with the same scores to 1e-4. Several threads may share it.

    On the CPU the network is converted to run in ONNX Runtime. It stays in torch if converting could change the
    scores: on a GPU, in INT8 or half precision, with forward hooks, or with an operator that has no conversion.

    Args:
        model: The model, which is never changed. If you change it, the next scores are those of the changed model.
        threads: The number of threads that decode and score. With 1, the calling thread does all the work.
        lazy: Whether to convert only after two minutes of audio, which saves time in a program that scores less.

    Example:
        >>> import asczoo
        >>> predictor = asczoo.Predictor(asczoo.create("fused_mobile.general"))
        >>> len(predictor("recording.wav").top(3))
        3
        >>> predictor.backend
        'onnxruntime'
    """

    def __init__(self, model: AudioModel, threads: int = 1, lazy: bool = False) -> None:
        check_model(model, "Predictor")
        super().__init__(model.spec, self._score_windows, threads)
        self.model = model
        self._patience = self._seconds_left = _SECONDS_WORTH_CONVERTING if lazy else 0.0
        self._conversion: _Conversion | None = None
        self._reason: str | None = None
        self._converted(0)

    @property
    def spec(self) -> Spec:
        """The description of the model as it is now."""
        return self.model.spec

    @property
    def backend(self) -> str:
        """The backend that last ran the network, or is ready to run it: "onnxruntime" or "torch"."""
        return "torch" if self._reason else "onnxruntime"

    @property
    def fallback_reason(self) -> str | None:
        """Why the `backend` is "torch", or None if it is not. The model is converted again once the cause is gone."""
        return self._reason

    @property
    def batch_size(self) -> int:
        return batch_size(self.model) if self._reason else super().batch_size

    def __repr__(self) -> str:
        return f"<Predictor on {self.backend}{f', because {self._reason}' if self._reason else ''}>"

    def __reduce__(self) -> tuple[type, tuple[AudioModel, int]]:
        return type(self), (self.model, self.threads)  # a session of ONNX Runtime cannot be pickled

    def _scorer(self, spec: Spec, embeddings: bool = False) -> Scorer:
        def score(windows: Samples) -> Scores:
            if tuple(self.model.labels) != spec.labels:
                raise ModelError("the model's labels changed in the middle of a recording")
            return self._score_windows(windows, embeddings)

        return score

    def _score_windows(self, windows: Samples, embeddings: bool = False) -> Scores:
        if score := self._converted(windows.size / self.model.sample_rate):
            return score(windows)
        with _turn.taken(self.threads), evaluating(self.model):
            return module_scorer(self.model, self.model.spec, embeddings)(windows)

    def _converted(self, seconds: float) -> Scorer | None:
        """Return the scorer of the converted model, or None if torch is to score the next `seconds` of audio."""
        seen = self._conversion
        if seen and seen.snapshot.is_current():
            return seen.score
        with _turn.taken(1):
            # Check again under the lock, since a thread that runs the module changes its mode for that time.
            if self._conversion and not self._conversion.snapshot.is_current():
                self._conversion, self._seconds_left = None, self._patience
            self._seconds_left -= seconds
            if not self._conversion:
                waiting = (
                    "it is lazy, and has scored too little audio to convert yet" if self._seconds_left > 0 else None
                )
                self._reason = _obstacle(self.model) or waiting
                if not self._reason:
                    self._conversion = _convert(self.model)
                    self._reason = self._conversion.reason
            return self._conversion.score if self._conversion else None


def as_runner(model: AudioModel | Runner, taker: str, seconds: float = 0.0) -> Runner:
    """Return the fastest runner for at least `seconds` of audio. `taker` names the caller in an error message."""
    if isinstance(model, Runner):
        return model
    check_model(model, taker)
    return Predictor(model, default_threads(), lazy=seconds < _SECONDS_WORTH_CONVERTING)


def _obstacle(model: AudioModel) -> str | None:
    """Return the reason why the model must stay in torch, if there is one that can be seen without converting it."""
    tensors = [*model.parameters(), *model.buffers()]
    if not all(tensor.is_cpu for tensor in tensors):
        return "the model is not on the CPU"
    if model.spec.precision == "int8":
        return "another runtime could round an INT8 activation the other way"
    if not model.quantization and any(x.is_floating_point() and x.dtype != torch.float32 for x in tensors):
        return "the model does not compute in fp32"
    if any(map(has_hooks, model.modules())):
        return "the model has forward hooks, which a converted model would not call"
    return None


def _convert(model: AudioModel) -> _Conversion:
    snapshot = Snapshot(model)  # taken first, so that a change during the conversion is noticed later
    try:
        small_fft = type(model.frontend) is LogMel and model.frontend.fft_size <= _LARGEST_FFT_IN_GRAPH
        return _Conversion(snapshot, (_whole_scorer if small_fft else _split_scorer)(model), None)
    except Exception as error:  # a user's module can fail to copy, trace or load in any way
        return _Conversion(snapshot, None, f"the model cannot be converted: {str(error) or type(error).__name__:.200}")


def _whole_scorer(model: AudioModel) -> Scorer:
    return compiled_scorer(*checked_onnx(model, quick=True))


def _split_scorer(model: AudioModel) -> Scorer:
    """Run a large FFT, or a user's own front end, in torch. Its flattened output is the converted model's input."""
    original, rest = float_copy(model), float_copy(model)
    log_mel = original.frontend if type(original.frontend) is LogMel else None
    in_torch = log_mel.frozen_mel() if log_mel else original.spectrogram
    with torch.no_grad():
        example = in_torch(torch.zeros(1, model.clip_samples))
    rest.frontend = _RestOfFrontend(example.shape[1:], log_mel)
    rest.clip_seconds = example.numel() / model.sample_rate
    score_features = _whole_scorer(rest)

    def score(windows: Samples) -> Scores:
        with _turn.taken(1), torch.inference_mode():
            features = in_torch(torch.from_numpy(windows)).flatten(1).numpy()
        return score_features(features)

    return score


class _RestOfFrontend(torch.nn.Module):
    """Finishes the front end. Its input (batch, values) is the mel energies of `log_mel`, or a whole spectrogram."""

    def __init__(self, shape: torch.Size, log_mel: LogMel | None) -> None:
        super().__init__()
        self.shape, self.log_mel = shape, log_mel

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        features = values.unflatten(1, self.shape)  # the conversion is checked with noise, hence the `abs`
        return self.log_mel.finish(self.log_mel.compress(features.abs())) if self.log_mel else features


class _Turn:
    """Lets one thread at a time use torch. Tracing, the thread count and a model's mode are shared between threads."""

    def __init__(self) -> None:
        self._lock, self._forked = threading.RLock(), False
        if hasattr(os, "register_at_fork"):
            # A fork waits for the lock, so that the child gets neither a held lock nor a model in the wrong mode.
            os.register_at_fork(
                before=self._before_fork, after_in_parent=self._after_fork, after_in_child=self._in_child
            )

    @contextmanager
    def taken(self, threads: int) -> Iterator[None]:
        with self._lock:
            usual, threads = torch.get_num_threads(), 1 if self._forked else threads  # OpenMP does not survive a fork
            if threads == usual:
                yield
                return
            torch.set_num_threads(threads)
            try:
                yield
            finally:
                torch.set_num_threads(usual)

    def _before_fork(self) -> None:
        self._lock.acquire()

    def _after_fork(self) -> None:
        self._lock.release()

    def _in_child(self) -> None:
        self._lock, self._forked = threading.RLock(), True


_turn = _Turn()
