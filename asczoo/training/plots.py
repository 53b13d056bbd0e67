"""The confusion matrix and the learning curves, as images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from asczoo.figures import figure_file
from asczoo.metrics.classification import ClassificationScores

_LONGEST_LABEL = 28


def plot_confusion(scores: ClassificationScores, path: str | Path) -> None:
    """Draw the confusion matrix. Cells show counts, and are shaded by their share of the true class."""
    counts = scores.confusion
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    names = [name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…" for name in scores.labels]
    side = min(24, 3.6 + 0.07 * max(map(len, names)) + (0.4 if len(names) <= 15 else 0.22) * len(names))
    size = min(9, 1200 / len(names))
    with figure_file(path, side, side) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts) if len(names) <= 100 else ():
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=size - 1)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", size=size)
        axes.set_yticks(range(len(names)), names, size=size)
        low, high = scores.interval
        title = f"Accuracy {scores.accuracy:.1%} ({low:.0%} to {high:.0%}), {scores.clips:,} clips"
        axes.set(xlabel="Predicted", ylabel="True")
        axes.set_title(title, size=11)


def plot_curves(history: Sequence[Mapping[str, float]], path: str | Path) -> None:
    """Draw the losses and the validation scores of a run of `fit` against its steps."""
    names = list(dict.fromkeys(name for row in history for name in row))
    losses = [name for name in names if "loss" in name]
    scores = [name for name in names if name.startswith("validation") and name not in losses]
    panels = {title: curves for title, curves in (("Loss", losses), ("Score", scores)) if curves}
    with figure_file(path, 5 * len(panels), 3.6) as figure:
        for axes, (title, curves) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
        ):
            for name in curves:
                points = np.array([(row["step"], row[name]) for row in history if name in row])
                axes.plot(*points.T, marker="." if len(points) < 40 else None, label=name.replace("_", " "))
            axes.set(xlabel="Step", title=title, ylim=(0, 1.02 if title == "Score" else None))
            axes.locator_params(axis="x", integer=True)
            axes.grid(alpha=0.3)
            axes.legend(frameon=False)
