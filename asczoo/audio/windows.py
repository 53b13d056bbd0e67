"""Cut a stream of samples into windows of one length."""

from typing import NamedTuple

import numpy as np

from asczoo.audio.arrays import Samples


class Windows(NamedTuple):
    """The windows' `samples`, (windows, size), and their `starts` in the stream, counted in samples."""

    samples: Samples
    starts: list[int]


class Windower:
    """Cuts chunks of any length into windows of `size` samples, `hop` apart. It buffers one window at most.

    The samples that remain at the end get one more window, which ends with the stream and overlaps the one before it. A
    stream shorter than one window is padded with zeros.
    """

    def __init__(self, size: int, hop: int) -> None:
        self.size = size
        self.hop = hop
        self.length = 0
        self._held = np.zeros(0, np.float32)
        self._next_start = 0

    def push(self, chunk: Samples) -> Windows:
        """Add samples and return the windows that they complete."""
        held = np.concatenate([self._held, chunk])
        self.length += len(chunk)
        self._held = held[-self.size :].copy()  # the caller may write to the windows
        starts = range(self._next_start, self.length - self.size + 1, self.hop)
        self._next_start += len(starts) * self.hop
        held = held[starts.start - (self.length - len(held)) :]
        if self.hop == self.size or not starts:
            return Windows(held[: len(starts) * self.size].reshape(-1, self.size), list(starts))
        return Windows(np.lib.stride_tricks.sliding_window_view(held, self.size)[:: self.hop].copy(), list(starts))

    def flush(self) -> Windows:
        """End the stream and return the last window, if any samples are still uncovered."""
        covered = self._next_start - self.hop + self.size if self._next_start else 0
        if covered >= self.length:
            return Windows(np.zeros((0, self.size), np.float32), [])
        return Windows(np.pad(self._held, (0, self.size - len(self._held)))[None], [self.length - len(self._held)])


def adjacent_windows(samples: Samples, size: int) -> Samples:
    """Cut a whole recording (samples,) into windows (windows, size), with a hop of one window, as `Windower` does."""
    windower = Windower(size, size)
    return np.concatenate([windower.push(samples).samples, windower.flush().samples])
