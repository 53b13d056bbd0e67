"""`predict`: decode, cut into windows, score in batches, pool."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import overload

import numpy as np
import torch

from asczoo.audio import AudioSource, Samples, Windows, stream_audio
from asczoo.errors import ModelError
from asczoo.inference.prediction import Prediction, Tally
from asczoo.model import AudioModel, evaluating, probabilities

#: Windows (batch, samples) -> clip scores (batch, classes), and frame scores (batch, frames, classes) or None.
Scorer = Callable[[Samples], tuple[Samples, Samples | None]]


@overload
def predict(model: AudioModel, audio: AudioSource, sample_rate: int | None = None) -> Prediction: ...
@overload
def predict(model: AudioModel, audio: list | tuple, sample_rate: int | None = None) -> list[Prediction]: ...
def predict(
    model: AudioModel, audio: AudioSource | list | tuple, sample_rate: int | None = None
) -> Prediction | list[Prediction]:
    """Score a recording of any length, rate and channel count. A list of recordings gives a list.

    Args:
        model: It runs in eval mode on its own device, and is left in the mode it had.
        audio: A local file or an array, or a list of them.
        sample_rate: The rate of arrays, in Hz.
    """
    if not isinstance(model, AudioModel):
        raise ModelError(f"predict takes a model from asczoo.create or asczoo.load first, not {type(model).__name__}")
    sources = audio if isinstance(audio, list | tuple) else [audio]
    streams = (stream_audio(source, model.sample_rate, sample_rate, model.resampler) for source in sources)
    with evaluating(model):
        predictions = list(score_streams(model, module_scorer(model), streams, batch_size(model)))
    return predictions if isinstance(audio, list | tuple) else predictions[0]


def module_scorer(model: AudioModel) -> Scorer:
    """Score with the module itself. Call it inside `evaluating(model)`."""
    device = model.device

    def score(windows: Samples) -> tuple[Samples, Samples | None]:
        clip_scores, frame_scores = probabilities(model(torch.from_numpy(windows).to(device)))
        return clip_scores.cpu().numpy(), None if frame_scores is None else frame_scores.cpu().numpy()

    return score


def batch_size(model: AudioModel) -> int:
    """Windows a batch: few enough to stay in a CPU's cache, or enough to fill a GPU."""
    return max(1, int((10 if model.device.type == "cpu" else 512) / model.clip_seconds))


def score_streams(
    model: AudioModel, score: Scorer, streams: Iterable[Iterable[Samples]], batch: int
) -> Iterator[Prediction]:
    """Yield a prediction for each stream of chunks at the model's rate. Batches run across recordings."""
    waiting: list[tuple[Tally, Windows]] = []
    ended: list[Tally] = []
    for chunks in streams:
        tally = Tally(model)
        for windows in _windows(tally, chunks):
            waiting.append((tally, windows))
            if sum(len(part.starts) for _, part in waiting) >= batch:
                _score_together(score, waiting, batch)
                yield from map(Tally.finish, ended)
                waiting, ended = [], []
        ended.append(tally)
    _score_together(score, waiting, batch)
    yield from map(Tally.finish, ended)


def _windows(tally: Tally, chunks: Iterable[Samples]) -> Iterator[Windows]:
    for chunk in chunks:
        if (windows := tally.windower.push(chunk)).starts:
            yield windows
    if (windows := tally.windower.flush()).starts:
        yield windows


def _score_together(score: Scorer, parts: Sequence[tuple[Tally, Windows]], batch: int) -> None:
    if not parts:
        return
    samples = np.concatenate([windows.samples for _, windows in parts])
    clip_parts, frame_parts = zip(*map(score, np.array_split(samples, -(-len(samples) // batch))), strict=True)
    clip_scores = np.concatenate(clip_parts)
    frame_scores = None if frame_parts[0] is None else np.concatenate(frame_parts)
    if not np.isfinite(clip_scores).all():
        raise ModelError("the model gives NaN scores: its weights are broken, or overflow at their precision")
    start = 0
    for tally, windows in parts:
        rows = slice(start, start := start + len(windows.starts))
        tally.add(windows, clip_scores[rows], None if frame_scores is None else frame_scores[rows])
