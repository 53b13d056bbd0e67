"""What `predict` and `detect` find in a recording."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from asczoo.events import Event, FrameScores


@dataclass(frozen=True)
class Segment:
    """One window of a recording: its times in seconds, its best label and every label's probability.

    The label is None if the window is `silent`, or if it is `unknown`, which means a sound of none of the classes.
    """

    start: float
    end: float
    label: str | None
    scores: dict[str, float]
    silent: bool
    unknown: bool = False


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's answer for one recording.

    Attributes:
        scores: Each label's probability over the whole recording, in the model's order of labels. For a classifier they
            sum to 1. For a tagger or a detector, each is the label's highest probability in any window.
        label_set: The name of the set of labels that the model chose from.
        duration: The recording's length in seconds.
        silent: Whether the recording is digital silence or a muted microphone. A classifier's scores are then equal.
        events: The events that a detector found, sorted by onset. For other models it is empty; use `detect`.
        window_times: Start and end of each window in seconds, (windows, 2).
        window_scores: Each window's probabilities, (windows, classes).
        window_silent: Whether each window is silent, (windows,).
        frames: A detector's frame scores over the whole recording, before filters and thresholds.
        clip_frames: A detector's window scores, repeated over the same frames, for `Decoding.clip_events`.
        unknown: Whether the model heard sound, but none of its classes. `top` still gives the nearest ones.
        window_unknown: Whether each window is unknown, (windows,).
        lost: The start and end, in seconds, of each stretch that is damaged or missing in the file.
        window_weights: The factor that `detect` puts on each window's scores, (windows,). It is 0 for a silent or
            unknown window. For a classifier with a rule, it is otherwise how likely the window is to hold a class.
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
    unknown: bool = False
    window_unknown: np.ndarray = field(default_factory=lambda: np.zeros(0, bool), repr=False)
    lost: list[tuple[float, float]] = field(default_factory=list)
    window_weights: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32), repr=False)

    @property
    def label(self) -> str | None:
        """The most probable label, or None if the recording is `silent` or `unknown`."""
        return None if self.silent or self.unknown else max(self.scores, key=self.scores.__getitem__)

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """The `count` most probable labels with their probabilities, best first."""
        return sorted(self.scores.items(), key=itemgetter(1), reverse=True)[:count]

    @cached_property
    def timeline(self) -> list[Segment]:
        """The scores of each window, in order."""
        return segments(
            list(self.scores), self.window_times, self.window_scores, self.window_silent, self.window_unknown
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON values."""
        return {
            **{name: getattr(self, name) for name in ("label", "label_set", "scores", "duration", "silent", "unknown")},
            "timeline": [dict(vars(segment)) for segment in self.timeline],
            "events": [dict(vars(event)) for event in self.events],
            "lost": [{"start": start, "end": end} for start, end in self.lost],
        }


@dataclass(frozen=True)
class Detections:
    """The events in one recording, by onset. `duration`, `silent` and `lost` are as in a `Prediction`."""

    events: list[Event]
    duration: float
    silent: bool
    lost: list[tuple[float, float]]

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON values."""
        return {
            "duration": self.duration,
            "silent": self.silent,
            "events": [dict(vars(event)) for event in self.events],
            "lost": [{"start": start, "end": end} for start, end in self.lost],
        }


def segments(
    labels: Sequence[str], times: np.ndarray, scores: np.ndarray, silent: np.ndarray, unknown: np.ndarray
) -> list[Segment]:
    """A `Segment` for each row of the arrays that a `Prediction` holds."""
    return [
        Segment(
            start,
            end,
            None if any(flags) else labels[row.argmax()],
            dict(zip(labels, row.tolist(), strict=True)),
            *flags,
        )
        for (start, end), row, *flags in zip(times.tolist(), scores, silent.tolist(), unknown.tolist(), strict=True)
    ]
