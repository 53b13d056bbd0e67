"""Run a model over the clips of a data set."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Union

import numpy as np

from asczoo.audio.loading import warn_of_losses
from asczoo.data import Clip, decode_clips
from asczoo.data.cache import unusable
from asczoo.errors import AudioError, ModelError
from asczoo.runtime import Prediction, Runner
from asczoo.runtime.batching import Recording, Scorer

if TYPE_CHECKING:
    from asczoo.model import AudioModel

#: What can be evaluated: a torch model, a `Predictor`, or a runner from `asczoo.runtime.load`.
Model = Union["AudioModel", Runner]

# A larger recording is decoded while it is scored. From the cache, all its samples would count as used memory.
_LARGEST_CACHED_BYTES = 2 << 20


def predict_clips(
    model: Model, clips: Sequence[Clip], progress: bool = True, scorer: Scorer | None = None
) -> Iterator[Prediction]:
    """Yield the result of `predict` for each clip. For a torch model, short files are decoded once and cached."""
    spec = check_evaluable(model).spec
    # A torch model is often evaluated after every epoch.
    short = [] if isinstance(model, Runner) else [clip for clip in clips if not _is_large(clip)]
    cached = dict(zip(short, decode_clips(short, spec.sample_rate, spec.resampler, progress), strict=True))
    seconds = sum(map(len, cached.values())) / spec.sample_rate if len(short) == len(clips) else math.inf
    runner = Runner(spec, scorer) if scorer else as_runner(model, seconds)
    recordings = (
        Recording(spec, cached[clip], spec.sample_rate)
        if clip in cached
        else Recording(spec, clip.audio, clip.sample_rate)
        for clip in clips
    )
    problems = []
    for clip, outcome in zip(clips, runner.outcomes(recordings, len(clips), progress), strict=True):
        if isinstance(outcome, AudioError):
            problems.append(str(outcome))
        elif not problems:
            warn_of_losses(str(clip.path), outcome.lost)
            yield outcome
    if problems:
        raise unusable(problems, len(clips))


def as_runner(model: Model, seconds: float) -> Runner:
    """Return the fastest runner for scoring about this many `seconds` of audio with a model."""
    if isinstance(model, Runner):
        return model
    from asczoo.inference import predictor  # it needs torch, which a runner does not

    return predictor.as_runner(model, "evaluate", seconds)


def score_clips(model: Model, clips: Sequence[Clip], progress: bool = True, scorer: Scorer | None = None) -> np.ndarray:
    """The probabilities of `predict_clips`, (clips, classes)."""
    rows = [list(prediction.scores.values()) for prediction in predict_clips(model, clips, progress, scorer)]
    return np.reshape(rows, (len(clips), len(model.labels)))


def check_evaluable(model: Model) -> Model:
    """Refuse anything but a model or a runner."""
    if not hasattr(type(model), "spec"):
        raise ModelError(
            "evaluate takes a model from asczoo.create, asczoo.load or asczoo.runtime.load as its first argument,"
            f" not {type(model).__name__}"
        )
    return model


def _is_large(clip: Clip) -> bool:
    path = clip.path
    size = path.stat().st_size if path is not None and path.is_file() else getattr(clip.audio, "nbytes", 0)
    return size > _LARGEST_CACHED_BYTES
