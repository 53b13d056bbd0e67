"""Collect the scores of one recording's windows into a `Prediction` or into events."""

import math
from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from asczoo.audio import Samples, Windower
from asczoo.errors import ModelError
from asczoo.events import Event
from asczoo.runtime.decisions import Scores, event_weights, pool, sound_levels, without_silence
from asczoo.runtime.prediction import Detections, Prediction, Segment, segments
from asczoo.runtime.timeline import Stitcher, stitch
from asczoo.spec import Spec
from asczoo.spec.event_rules import EventDecoder

Result = TypeVar("Result")


class Part(NamedTuple):
    """Consecutive windows: `samples` (windows, size), their `starts` in samples, and sound `levels` (windows, 1)."""

    samples: Samples
    starts: list[int]
    levels: Samples


class Collector(ABC, Generic[Result]):
    """`cut` makes windows, `add` takes their scores in the same order, and `finish` gives the result."""

    def __init__(self, spec: Spec, lost: list[tuple[float, float]] | None = None) -> None:
        self.spec, self.lost = spec, [] if lost is None else lost
        self._windower = Windower(spec.clip_samples, spec.hop_samples)

    @property
    def seconds(self) -> float:
        """The length of the audio that was cut."""
        return self._windower.length / self.spec.sample_rate

    def cut(self, chunk: Samples | None, size: int, room: int, step: int) -> list[Part]:
        """Return the windows that a chunk completes, in parts of `size`. The first fills a batch's `room` free slots.

        None ends the recording. `step` comes from the `Converter`: a format with coarser samples has louder dither.
        """
        windows, starts = self._windower.flush() if chunk is None else self._windower.push(chunk)
        if not starts:
            return []
        heard = windows[:, : self._windower.length]
        if heard.shape != windows.shape and self.spec.removes_dc:  # otherwise padding turns an offset into a step
            heard -= heard.mean()
        edges = [0, *range(room, len(starts), size), len(starts)]
        return [
            Part(windows[rows], starts[rows], sound_levels(heard[rows], self.spec.silence * step))
            for rows in map(slice, edges, edges[1:])
        ]

    def add(self, part: Part, scores: Scores) -> None:
        """Take the scores of the next part."""
        if not math.isfinite(scores.clip.sum()):
            raise ModelError("the model gives NaN scores: its weights are broken, or overflow at their precision")
        self._take(part, scores if part.levels.all() else without_silence(self.spec, scores, part.levels))

    @abstractmethod
    def _take(self, part: Part, scores: Scores) -> None: ...

    @abstractmethod
    def finish(self) -> Result:
        """The result for all that was added."""


class Tally(Collector[Prediction]):
    """Keeps the scores of every window, and pools them."""

    def __init__(self, spec: Spec, lost: list[tuple[float, float]] | None = None) -> None:
        super().__init__(spec, lost)
        self._starts: list[int] = []
        self._levels: list[Samples] = []
        self._scores: list[Scores] = []

    def __len__(self) -> int:
        """The number of windows that were added."""
        return len(self._starts)

    def _take(self, part: Part, scores: Scores) -> None:
        self._starts += part.starts
        self._levels.append(part.levels)
        self._scores.append(scores._replace(embeddings=None))

    def latest(self) -> list[Segment]:
        """The windows of the last `add`."""
        (scores, _, unknown, *_), silent = self._scores[-1], self._levels[-1][:, 0] == 0
        times = self._spans(self._starts[-len(scores) :]) / self.spec.sample_rate
        return segments(
            self.spec.labels, times, scores, silent, np.zeros_like(silent) if unknown is None else unknown[:, 0]
        )

    def finish(self) -> Prediction:
        """The prediction for all that was added."""
        spec, levels, spans = self.spec, np.concatenate(self._levels), self._spans(self._starts)
        joined = Scores(
            *(None if parts[0] is None else np.concatenate(parts) for parts in zip(*self._scores, strict=True))
        )
        scores, frame_scores, unknown, *_ = joined
        pooled, all_unknown = scores, unknown
        if len(scores) > 1:
            pooled, all_unknown = pool(spec, scores, levels, unknown, np.diff(spans[:, 1:], axis=0, prepend=0))
        frames = clip_frames = None
        if frame_scores is not None:
            spread = np.broadcast_to(scores[:, None], frame_scores.shape)
            frames, clip_frames = (stitch(spec, x, self._starts, int(spans[-1, 1])) for x in (frame_scores, spread))
        return Prediction(
            scores=dict(zip(spec.labels, pooled[0].tolist(), strict=True)),
            label_set=spec.label_set or f"the model's {len(spec.labels)} labels",
            duration=int(spans[-1, 1]) / spec.sample_rate,
            silent=not levels.any(),
            events=spec.decoding.events(frames) if frames else [],
            window_times=spans / spec.sample_rate,
            window_scores=scores,
            window_silent=levels[:, 0] == 0,
            frames=frames,
            clip_frames=clip_frames,
            unknown=all_unknown is not None and all_unknown.item(),
            window_unknown=np.zeros(len(scores), bool) if unknown is None else unknown[:, 0],
            lost=self.lost,
            window_weights=event_weights(joined, levels)[:, 0],
        )

    def _spans(self, starts: list[int]) -> np.ndarray:
        """The start and the end of each window in samples, (windows, 2)."""
        return np.array([(start, min(start + self._windower.size, self._windower.length)) for start in starts])


class EventTally(Collector[Detections]):
    """Decodes events as the windows arrive, and keeps no scores. `ended` collects the events."""

    def __init__(self, spec: Spec, lost: list[tuple[float, float]] | None = None) -> None:
        super().__init__(spec, lost)
        self.ended: list[Event] = []
        self.decoder: EventDecoder | None = None  # the first scores tell how long a detector's frames are
        self._stitcher: Stitcher | None = None
        self._silent = True

    def _take(self, part: Part, scores: Scores) -> None:
        spec = self.spec
        if self.decoder is None:
            frames = None if scores.frames is None else scores.frames.shape[1]
            self._stitcher = Stitcher(spec, frames) if frames else None
            times = (
                (spec.clip_seconds / frames,) if frames else (spec.hop_samples / spec.sample_rate, spec.clip_seconds)
            )
            self.decoder = spec.decoding.decoder(spec.labels, *times)
        self._silent = self._silent and not part.levels.any()
        if self._stitcher:
            self.ended += self.decoder.push(self._stitcher.push(part.starts, scores.frames))
        else:
            self.ended += self.decoder.push(scores.clip * event_weights(scores, part.levels))

    def finish(self) -> Detections:
        """End the events that are still going on, and return all that are in `ended`."""
        if self.decoder:
            nothing = np.zeros((0, len(self.spec.labels)), np.float32)
            rest = self._stitcher.finish(self._windower.length) if self._stitcher else nothing
            self.ended += self.decoder.push(rest, self.seconds)
        order = {label: index for index, label in enumerate(self.spec.labels)}
        events = sorted(self.ended, key=lambda event: (event.onset, order[event.label]))
        return Detections(events, self.seconds, self._silent, self.lost)
