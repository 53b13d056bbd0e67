"""`Predictor`: the tuned path for files, arrays and live audio."""

import os
from collections.abc import Iterable, Iterator, Sized
from typing import overload

import numpy as np
import torch

from asczoo.audio import AudioSource, Samples, check_sample_rate, open_resampler, stream_audio, to_mono
from asczoo.audio.arrays import as_chunk
from asczoo.errors import AudioError, ModelError
from asczoo.inference.engine import Engine
from asczoo.inference.prediction import Prediction, Segment, Tally
from asczoo.inference.scoring import Scorer, batch_size, check_model, in_batches, score_audio, try_streams
from asczoo.model import AudioModel
from asczoo.progress import progress_bar


class Predictor:
    """`predict` for one model, several times faster and with the same scores to 1e-4. Threads may share it.

    On the CPU the network is converted to run in ONNX Runtime. The module itself runs where that could change the
    scores: on a GPU, in INT8 or half precision, with forward hooks, or with an operator that has no conversion.

    Args:
        model: It is never changed. If you change it, the next scores are those of the changed model.
        threads: How many batches of windows are scored at once. With 1, all work is on the thread that calls.
        lazy: Whether to convert only after two minutes of audio, for a program that may have less to score.
    """

    def __init__(self, model: AudioModel, threads: int = 1, lazy: bool = False) -> None:
        check_model(model, "Predictor")
        if not isinstance(threads, int) or threads < 1:
            raise ModelError(f"threads is {threads!r}; it must be a whole number, at least 1")
        self.model, self.threads = model, threads
        self._engine = Engine(model, threads, lazy)

    @property
    def backend(self) -> str:
        """What last ran the network, or is ready to: "onnxruntime" or "torch"."""
        return "onnxruntime" if self._engine.converted else "torch"

    @overload
    def __call__(self, audio: AudioSource, sample_rate: int | None = None) -> Prediction: ...
    @overload
    def __call__(self, audio: list | tuple, sample_rate: int | None = None) -> list[Prediction]: ...
    def __call__(
        self, audio: AudioSource | list | tuple, sample_rate: int | None = None
    ) -> Prediction | list[Prediction]:
        """Score a local file, or an array at `sample_rate` Hz. A list of recordings gives a list."""
        return score_audio(self.model, self._engine, audio, sample_rate, self.threads)

    def each(
        self, recordings: Iterable[AudioSource], sample_rate: int | None = None, progress: bool = False
    ) -> Iterator[Prediction | AudioError]:
        """Yield, in order, each recording's prediction or the error that says why it cannot be read.

        Args:
            recordings: Any number of files or arrays. They are read as they are needed.
            sample_rate: The rate of arrays, in Hz.
            progress: Whether to show a progress bar in a terminal.
        """
        if isinstance(recordings, str | os.PathLike | np.ndarray | torch.Tensor):
            raise AudioError("each takes a list of recordings; for one recording, call the predictor itself")
        model, samples = self.model, 0
        count = len(recordings) if isinstance(recordings, Sized) and len(recordings) > 1 else None
        with progress_bar("Scoring", count, progress) as advance:

            def chunks(source: AudioSource) -> Iterator[Samples]:
                nonlocal samples
                for chunk in stream_audio(source, model.sample_rate, sample_rate, model.resampler):
                    samples += len(chunk)
                    advance(0, note())
                    yield chunk

            def note() -> str:
                return f"{samples / model.sample_rate / 60:.0f} min of audio"

            for outcome in try_streams(model, self._engine, map(chunks, recordings), self.threads):
                advance(1, note())
                yield outcome

    def stream(self, sample_rate: int) -> "Stream":
        """Begin a live recording at `sample_rate` Hz."""
        return Stream(self.model, self._engine, check_sample_rate(sample_rate, "stream"))

    def __reduce__(self) -> tuple[type, tuple[AudioModel, int]]:
        return type(self), (self.model, self.threads)  # a runtime's session cannot be pickled


class Stream:
    """A recording that arrives in chunks, from `Predictor.stream`. Feed each stream from one thread at a time."""

    def __init__(self, model: AudioModel, score: Scorer, sample_rate: int) -> None:
        self._score, self._tally, self._batch = score, Tally(model), batch_size(model)
        self._resampler = open_resampler(model.resampler, sample_rate, model.sample_rate)
        self._channels: int | None = None
        self._finished = False

    def push(self, chunk: np.ndarray | torch.Tensor) -> list[Segment]:
        """Add a chunk of any length, (samples,) or (samples, channels), and return the windows that it completes.

        A chunk that is refused leaves the stream as it was.
        """
        if self._finished:
            raise AudioError("stream: it is finished; begin another with Predictor.stream")
        frames = as_chunk(chunk, self._channels, "stream")
        if not len(frames):
            return []
        samples, self._channels = to_mono(frames, "stream"), frames.shape[1]
        return self._add(self._resampler.resample_chunk(samples))

    def so_far(self) -> Prediction | None:
        """The prediction, with a detector's events, up to the last whole window. None before the first."""
        return self._tally.finish() if self._tally.windows else None

    def finish(self) -> Prediction:
        """End the stream, and return what `predict` gives for all of its audio."""
        if not self._finished:
            self._finished = True
            self._add(self._resampler.resample_chunk(np.zeros(0, np.float32), last=True))
            self._add(None)
        if not self._tally.windows:
            raise AudioError("stream: is empty, it holds no samples")
        return self._tally.finish()

    def _add(self, chunk: Samples | None) -> list[Segment]:
        segments = []
        for part in in_batches(self._tally.cut(chunk), self._batch, self._batch):
            self._tally.add(part, *self._score(part.samples))
            segments += self._tally.latest()
        return segments
