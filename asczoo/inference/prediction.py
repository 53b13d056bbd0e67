"""What `predict` returns, and how the scores of a recording's windows become it."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from asczoo.audio import Samples, Windower, Windows
from asczoo.errors import ModelError
from asczoo.events import Event, FrameScores
from asczoo.inference.event_decoding import Decoding, stitch
from asczoo.model import AudioModel

# A window whose deviation is under this holds nothing at all, not even the last bit of a 16-bit recording.
SILENCE = 1e-7
# A window this far (30 dB) under the loud part of its recording is a pause and says nothing about the class.
PAUSE_RATIO = 0.03
# Added to a probability before its log, so that one window cannot veto a class.
LEAST_SCORE = 1e-7
# A detector's windows overlap by a quarter, so that every moment is heard with some context on both sides.
_DETECTION_HOP = 0.75


@dataclass(frozen=True)
class Segment:
    """One window of a recording: its times in seconds, its best label and every label's probability.

    If it is `silent`, digital silence, its scores are all equal and its label means nothing.
    """

    start: float
    end: float
    label: str
    scores: dict[str, float]
    silent: bool


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's answer for one recording.

    Attributes:
        scores: Each label's probability over the whole recording, in the model's order of labels. From a
            detector, its highest in any window.
        label_set: The name of the labels that it chose from. It cannot name a sound outside them.
        duration: The recording's length in seconds.
        silent: Whether the recording is digital silence. A classifier's scores are then all equal.
        events: The sounds that a detection model found, by onset; empty from a classifier.
        window_times: Start and end of each window in seconds, (windows, 2).
        window_scores: Each window's probabilities, (windows, classes).
        window_silent: Whether each window is digital silence, (windows,).
        frames: A detector's frame scores over the whole recording, before filters and thresholds.
        clip_frames: Its window scores spread over the same frames, for `Decoding.clip_events`.
    """

    scores: dict[str, float]
    label_set: str
    duration: float
    silent: bool
    events: list[Event]
    window_times: np.ndarray = field(repr=False)
    window_scores: np.ndarray = field(repr=False)
    window_silent: np.ndarray = field(repr=False)
    frames: FrameScores | None = field(default=None, repr=False)
    clip_frames: FrameScores | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        """The most probable label."""
        return self.top(1)[0][0]

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """The `count` most probable labels with their probabilities, best first."""
        return sorted(self.scores.items(), key=lambda item: -item[1])[:count]

    @cached_property
    def timeline(self) -> list[Segment]:
        """The scores of each window, in order."""
        return _segments(list(self.scores), self.window_times, self.window_scores, self.window_silent)

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON values. Digital silence has the label None."""
        return {
            "label": None if self.silent else self.label,
            "label_set": self.label_set,
            "scores": self.scores,
            "duration": self.duration,
            "silent": self.silent,
            "timeline": [vars(segment) | ({"label": None} if segment.silent else {}) for segment in self.timeline],
            "events": [vars(event) for event in self.events],
        }


class Tally:
    """One recording on its way through a model: `cut` makes windows, `add` takes their scores, `finish` pools them."""

    def __init__(self, model: AudioModel) -> None:
        self.model, self.labels = model, list(model.labels)
        hop = _DETECTION_HOP if model.task == "detection" else 1
        self._windower = Windower(model.clip_samples, round(hop * model.clip_samples))
        self._starts: list[int] = []
        self._levels: list[float] = []
        self._scores: list[np.ndarray] = []
        self._frames: list[np.ndarray] = []

    @property
    def windows(self) -> int:
        """How many were added."""
        return len(self._starts)

    def cut(self, chunk: Samples | None) -> Windows:
        """The windows that a chunk completes. None ends the recording."""
        return self._windower.flush() if chunk is None else self._windower.push(chunk)

    def add(self, windows: Windows, clip_scores: Samples, frame_scores: Samples | None) -> None:
        """Take the next windows' `clip_scores` (windows, classes) and `frame_scores` (windows, frames, classes)."""
        if self.model.labels != self.labels:
            raise ModelError("the model's labels changed in the middle of a recording")
        if not math.isfinite(clip_scores.sum()):
            raise ModelError("the model gives NaN scores: its weights are broken, or overflow at their precision")
        levels = [_deviation(window) for window in windows.samples]
        self._starts += windows.starts
        self._levels += levels
        if min(levels) < SILENCE:
            silent = np.less(levels, SILENCE)[:, None]
            in_silence = 1 / clip_scores.shape[1] if frame_scores is None else 0
            clip_scores = np.where(silent, np.float32(in_silence), clip_scores)
            frame_scores = None if frame_scores is None else frame_scores * ~silent[:, None]
        self._scores.append(clip_scores)
        if frame_scores is not None:
            self._frames.append(frame_scores)

    def latest(self) -> list[Segment]:
        """The windows of the last `add`."""
        scores = self._scores[-1]
        times = self._spans(self._starts[-len(scores) :]) / self.model.sample_rate
        return _segments(self.labels, times, scores, np.less(self._levels[-len(scores) :], SILENCE))

    def finish(self) -> Prediction:
        """The prediction for all that was added."""
        model, levels, scores = self.model, np.array(self._levels), np.concatenate(self._scores)
        spans, silent = self._spans(self._starts), levels < SILENCE
        starts, length = spans[:, 0], int(spans[-1, 1])
        if self._frames:
            windows = np.concatenate(self._frames)
            frames = stitch(model, windows, starts, length)
            clip_frames = stitch(model, np.broadcast_to(scores[:, None], windows.shape), starts, length)
            pooled, events = scores.max(axis=0), Decoding.of(model).events(frames)
        elif len(scores) == 1:
            pooled, events, frames, clip_frames = scores[0], [], None, None
        else:
            # Each window counts for the samples that it is the first to cover, so a short tail cannot swing the result.
            weights = np.diff(spans[:, 1], prepend=0) * _sounding(levels)
            # A geometric mean: windows are evidence about one class, and a plain mean stays unsure however many agree.
            agreement = np.exp(weights @ np.log(scores + LEAST_SCORE) / weights.sum())
            pooled, events, frames, clip_frames = agreement / agreement.sum(), [], None, None
        return Prediction(
            scores=dict(zip(self.labels, pooled.tolist(), strict=True)),
            label_set=model.card.label_set or f"the model's {len(model.labels)} labels",
            duration=length / model.sample_rate,
            silent=max(self._levels) < SILENCE,
            events=events,
            window_times=spans / model.sample_rate,
            window_scores=scores,
            window_silent=silent,
            frames=frames,
            clip_frames=clip_frames,
        )

    def _spans(self, starts: list[int]) -> np.ndarray:
        """The start and the end of each window in samples, (windows, 2)."""
        return np.array([(start, min(start + self._windower.size, self._windower.length)) for start in starts])


def _segments(labels: list[str], times: np.ndarray, scores: np.ndarray, silent: np.ndarray) -> list[Segment]:
    return [
        Segment(start, end, labels[row.argmax()], dict(zip(labels, row.tolist(), strict=True)), is_silent)
        for (start, end), row, is_silent in zip(times.tolist(), scores, silent.tolist(), strict=True)
    ]


def _deviation(window: Samples) -> float:
    """`window.std()` but faster."""
    power, mean = float(window.dot(window)) / len(window), float(window.dot(_ones(len(window)))) / len(window)
    # Where the mean is most of the power, their difference is only rounding. A constant must give exactly zero.
    return math.sqrt(power - mean**2) if 2 * mean**2 <= power else float((window - window[0]).std())


@lru_cache(maxsize=4)
def _ones(length: int) -> Samples:
    return np.ones(length, np.float32)


def _sounding(levels: np.ndarray) -> np.ndarray:
    """Which windows are not pauses. The reference is the 90th percentile, so one bang cannot mute a long scene."""
    heard = np.sort(levels[levels >= SILENCE])
    if not len(heard):
        return np.ones(len(levels), bool)
    return levels >= max(SILENCE, PAUSE_RATIO * heard[len(heard) * 9 // 10])
