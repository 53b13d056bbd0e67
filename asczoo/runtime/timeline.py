"""From the scores of overlapping windows to one timeline of frames."""

import math
from collections.abc import Sequence

import numpy as np

from asczoo.events import FrameScores
from asczoo.runtime.prediction import Prediction
from asczoo.spec import Spec


class Stitcher:
    """Cross-fades a detector's windows of `frames` frames each. It holds only the frames of the latest window.

    Each window is placed by its own start, in samples, so rounding errors cannot add up over a long recording.
    """

    def __init__(self, spec: Spec, frames: int) -> None:
        self._frames, self._clip_samples = frames, spec.clip_samples
        # A network is least sure at the edges of its window, where it lacks context.
        self._taper = np.minimum(np.arange(frames) + 1, frames - np.arange(frames))[:, None].astype(np.float32)
        self._sums = np.zeros((0, len(spec.labels) + 1), np.float32)  # the last column is the sum of the weights
        self._done = 0

    def push(self, starts: Sequence[int], scores: np.ndarray) -> np.ndarray:
        """Add windows (windows, frames, classes), and return the frames before the last of them, which are final."""
        firsts = np.round(np.array(starts) * self._frames / self._clip_samples).astype(int) - self._done
        sums = np.pad(self._sums, [(0, firsts[-1] + self._frames - len(self._sums)), (0, 0)])
        for first, window in zip(firsts, scores, strict=True):
            sums[first : first + self._frames, :-1] += self._taper * window
            sums[first : first + self._frames, -1:] += self._taper
        final, self._sums = np.split(sums, [firsts[-1]])
        self._done += len(final)
        return final[:, :-1] / final[:, -1:]

    def finish(self, length: int) -> np.ndarray:
        """The remaining frames of a recording of `length` samples."""
        rest = self._sums[: math.ceil(length * self._frames / self._clip_samples) - self._done]
        return rest[:, :-1] / rest[:, -1:]


def stitch(spec: Spec, scores: np.ndarray, starts: Sequence[int], length: int) -> FrameScores:
    """Join the frame scores (windows, frames, classes) of a recording of `length` samples into one timeline."""
    stitcher = Stitcher(spec, scores.shape[1])
    frames = np.concatenate([stitcher.push(starts, scores), stitcher.finish(length)])
    return FrameScores(spec.labels, frames, spec.clip_seconds / scores.shape[1], length / spec.sample_rate)


def event_frames(spec: Spec, found: Prediction) -> FrameScores:
    """Return the frames that events are decoded from, for a prediction that was made with `spec`.

    Each window of a classifier or a tagger is one frame.
    """
    if found.frames is not None:
        return found.frames
    scores = found.window_scores * found.window_weights[:, None]
    return FrameScores(spec.labels, scores, spec.hop_samples / spec.sample_rate, found.duration, spec.clip_seconds)
