"""`predict`: decode, cut into windows, score in batches, pool."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple, overload

import numpy as np
import torch

from asczoo.audio import AudioSource, Samples, Windows, stream_audio
from asczoo.devices import without_tf32
from asczoo.errors import AudioError, ModelError
from asczoo.inference.prediction import Prediction, Tally
from asczoo.model import AudioModel, evaluating, probabilities

#: Clip scores (batch, classes), and frame scores (batch, frames, classes) or None.
Scores = tuple[Samples, Samples | None]
#: Windows (batch, samples) -> their `Scores`.
Scorer = Callable[[Samples], Scores]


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
    check_model(model, "predict")
    with evaluating(model):
        return score_audio(model, module_scorer(model), audio, sample_rate)


def check_model(model: AudioModel, taker: str) -> None:
    """Refuse anything but an `AudioModel`."""
    if not isinstance(model, AudioModel):
        raise ModelError(f"{taker} takes a model from asczoo.create or asczoo.load first, not {type(model).__name__}")


def module_scorer(model: AudioModel) -> Scorer:
    """Score with the module itself. Call it inside `evaluating(model)`."""
    device = model.device

    def score(windows: Samples) -> Scores:
        waveform = torch.from_numpy(windows).to(device)
        with without_tf32() if waveform.is_cuda else nullcontext():
            clip_scores, frame_scores = probabilities(model(waveform))
        return clip_scores.cpu().numpy(), None if frame_scores is None else frame_scores.cpu().numpy()

    return score


def batch_size(model: AudioModel) -> int:
    """Windows a batch: few enough to stay in a CPU's cache, or enough to fill a GPU."""
    return max(1, int((10 if model.device.type == "cpu" else 512) / model.clip_seconds))


def score_audio(
    model: AudioModel, score: Scorer, audio: AudioSource | list | tuple, sample_rate: int | None, threads: int = 1
) -> Prediction | list[Prediction]:
    """`predict` with any scorer."""
    sources = audio if isinstance(audio, list | tuple) else [audio]
    streams = (stream_audio(source, model.sample_rate, sample_rate, model.resampler) for source in sources)
    predictions = list(score_streams(model, score, streams, threads))
    return predictions if isinstance(audio, list | tuple) else predictions[0]


def score_streams(
    model: AudioModel, score: Scorer, streams: Iterable[Iterable[Samples]], threads: int = 1
) -> Iterator[Prediction]:
    """Yield a prediction for each stream of chunks at the model's rate."""
    for outcome in try_streams(model, score, streams, threads):
        if isinstance(outcome, AudioError):
            raise outcome
        yield outcome


def try_streams(
    model: AudioModel, score: Scorer, streams: Iterable[Iterable[Samples]], threads: int = 1
) -> Iterator[Prediction | AudioError]:
    """Yield each stream's prediction, or the error that ended it. Batches run across recordings, `threads` at once."""
    batches = _batches(model, streams)
    scored: Iterator[tuple[_Batch, Scores]] = ((batch, batch.score(score)) for batch in batches)
    if threads > 1:
        scored = _in_pool(score, batches, threads, helping=model.device.type == "cpu")
    for batch, (clip_scores, frame_scores) in scored:
        start = 0
        for tally, windows in batch.parts:
            rows = slice(start, start := start + len(windows.starts))
            tally.add(windows, clip_scores[rows], None if frame_scores is None else frame_scores[rows])
        for ended in batch.ended:
            yield ended.finish() if isinstance(ended, Tally) else ended


def in_batches(windows: Windows, size: int, room: int) -> Iterator[Windows]:
    """The first `room` windows, then `size` at a time."""
    edges = [0, *range(room, len(windows.starts), size), len(windows.starts)]
    for start, stop in itertools.pairwise(edges if windows.starts else []):
        yield Windows(windows.samples[start:stop], windows.starts[start:stop])


class _Batch(NamedTuple):
    """Windows of one or more recordings, and the recordings that are done once these are scored."""

    parts: Sequence[tuple[Tally, Windows]]
    ended: Sequence[Tally | AudioError]

    def score(self, score: Scorer) -> Scores:
        samples = [windows.samples for _, windows in self.parts]
        if not samples:
            return np.zeros(0, np.float32), None
        return score(samples[0] if len(samples) == 1 else np.concatenate(samples))


def _batches(model: AudioModel, streams: Iterable[Iterable[Samples]]) -> Iterator[_Batch]:
    size = room = batch_size(model)
    parts: list[tuple[Tally, Windows]] = []
    ended: list[Tally | AudioError] = []
    for chunks in streams:
        tally = Tally(model)
        try:
            for chunk in itertools.chain(chunks, [None]):
                for part in in_batches(tally.cut(chunk), size, room or size):
                    if not room:  # a full batch waits until here, to take along the recordings that end with it
                        yield _Batch(parts, ended)
                        parts, ended, room = [], [], size
                    parts.append((tally, part))
                    room -= len(part.starts)
            ended.append(tally)
        except AudioError as error:
            yield _Batch(parts, [*ended, error])
            parts, ended, room = [], [], size
    yield _Batch(parts, ended)


def _in_pool(score: Scorer, batches: Iterator[_Batch], threads: int, helping: bool) -> Iterator[tuple[_Batch, Scores]]:
    """Score in other threads while this one decodes, but never far ahead, so that memory stays flat.

    If it is `helping`, this thread is one of `threads`, and scores when the others are behind. One more thread than
    there are cores would be put to sleep while it holds the interpreter's lock.
    """
    running: deque[tuple[_Batch, Future[Scores]]] = deque()
    last = next(batches)
    with ThreadPoolExecutor(threads - helping, "asczoo") as pool:
        for batch in batches:
            if helping and sum(not future.done() for _, future in running) >= 2 * threads - 1:
                running.append((last, Future()))
                running[-1][1].set_result(last.score(score))
            else:
                running.append((last, pool.submit(last.score, score)))
            last = batch
            if len(running) > (2 + helping) * threads:
                done, future = running.popleft()
                yield done, future.result()
        last_scores = last.score(score)  # here, so that a short recording starts no thread
        yield from ((done, future.result()) for done, future in running)
    yield last, last_scores
