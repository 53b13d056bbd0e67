"""The learning curves as an image."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from asczoo.figures import figure_file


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
