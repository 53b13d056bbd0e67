"""What `predict` returns, and how the scores of a recording's windows become it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from asczoo.audio import Samples, Windower, Windows
from asczoo.events import Event, FrameScores
from asczoo.inference.events import Decoding, stitch
from asczoo.model import AudioModel

# A window whose deviation is under this holds nothing at all, not even the last bit of a 16-bit recording.
SILENCE = 1e-7
# A window this far (40 dB) under the loud part of its recording is a pause and says nothing about the class.
PAUSE_RATIO = 0.01
# A detector's windows overlap by a quarter, so that every moment is heard with some context on both sides.
_DETECTION_HOP = 0.75


@dataclass(frozen=True)
class Segment:
    """One window of a recording: its times in seconds, its best label and every label's probability."""

    start: float
    end: float
    label: str
    scores: dict[str, float]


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
        labels = list(self.scores)
        return [
            Segment(start, end, labels[row.argmax()], dict(zip(labels, row.tolist(), strict=True)))
            for (start, end), row in zip(self.window_times.tolist(), self.window_scores, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON values."""
        return {
            "label": self.label,
            "label_set": self.label_set,
            "scores": self.scores,
            "duration": self.duration,
            "silent": self.silent,
            "timeline": [vars(segment) for segment in self.timeline],
            "events": [vars(event) for event in self.events],
        }


class Tally:
    """One recording on its way through a model: `windower` cuts it, `add` takes the scores and `finish` pools them."""

    def __init__(self, model: AudioModel) -> None:
        self.model = model
        hop = _DETECTION_HOP if model.task == "detection" else 1
        self.windower = Windower(model.clip_samples, round(hop * model.clip_samples))
        self._starts: list[int] = []
        self._levels: list[np.ndarray] = []
        self._scores: list[np.ndarray] = []
        self._frames: list[np.ndarray] = []

    def add(self, windows: Windows, clip_scores: Samples, frame_scores: Samples | None) -> None:
        """Take the next windows' `clip_scores` (windows, classes) and `frame_scores` (windows, frames, classes)."""
        levels = windows.samples.std(axis=1)
        self._starts += windows.starts
        self._levels.append(levels)
        silent = levels[:, None] < SILENCE
        in_silence = 1 / clip_scores.shape[1] if frame_scores is None else 0
        self._scores.append(np.where(silent, np.float32(in_silence), clip_scores))
        if frame_scores is not None:
            self._frames.append(frame_scores * ~silent[:, None])

    def finish(self) -> Prediction:
        """The prediction for all that was added."""
        model, levels, scores = self.model, np.concatenate(self._levels), np.concatenate(self._scores)
        starts = np.array(self._starts)
        ends = np.minimum(starts + model.clip_samples, self.windower.length)
        if self._frames:
            windows = np.concatenate(self._frames)
            frames = stitch(model, windows, starts, self.windower.length)
            clip_frames = stitch(model, np.broadcast_to(scores[:, None], windows.shape), starts, self.windower.length)
            pooled, events = scores.max(axis=0), Decoding.of(model).events(frames)
        else:
            # Each window counts for the samples that it is the first to cover, so a short tail cannot swing the result.
            weights = np.diff(ends, prepend=0) * _sounding(levels)
            pooled, events, frames, clip_frames = weights @ scores / weights.sum(), [], None, None
        return Prediction(
            scores=dict(zip(model.labels, pooled.tolist(), strict=True)),
            label_set=model.card.label_set or f"the model's {len(model.labels)} labels",
            duration=self.windower.length / model.sample_rate,
            silent=bool(levels.max() < SILENCE),
            events=events,
            window_times=np.stack([starts, ends], axis=1) / model.sample_rate,
            window_scores=scores,
            frames=frames,
            clip_frames=clip_frames,
        )


def _sounding(levels: np.ndarray) -> np.ndarray:
    """Which windows are not pauses. The reference is the 90th percentile, so one bang cannot mute a long scene."""
    heard = np.sort(levels[levels >= SILENCE])
    if not len(heard):
        return np.ones(len(levels), bool)
    return levels >= max(SILENCE, PAUSE_RATIO * heard[len(heard) * 9 // 10])
