"""What the benchmarks with a few examples of each class share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import asczoo
from asczoo.data import esc50


def outside_esc10(root: Path, folds: Sequence[int]) -> list[asczoo.Clip]:
    """The clips of the 40 classes of ESC-50 that the general weights have not heard."""
    heard = {clip.label for clip in esc50(root, folds, esc10=True)}
    return [clip for clip in esc50(root, folds) if clip.label not in heard]


def draw_examples(clips: Sequence[asczoo.Clip], count: int, draw: int) -> list[asczoo.Clip]:
    """`count` random clips of each class."""
    shuffled = [clips[index] for index in np.random.default_rng(draw).permutation(len(clips))]
    labels = sorted({str(clip.label) for clip in clips})
    return [clip for label in labels for clip in [clip for clip in shuffled if clip.label == label][:count]]


def percent(fractions: Sequence[float]) -> str:
    """The mean of the draws, with its standard error."""
    error = f" ± {100 * np.std(fractions, ddof=1) / len(fractions) ** 0.5:.1f}" if len(fractions) > 1 else ""
    return f"{100 * np.mean(fractions):.1f}{error}"
