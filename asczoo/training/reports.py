"""What a training run leaves on its model: the report, and the card's data and scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asczoo.data import Clip
from asczoo.evaluation import DetectionEvaluation, Evaluation
from asczoo.model import AudioModel
from asczoo.training.curves import plot_curves


@dataclass(frozen=True, eq=False, kw_only=True)
class _OfARun:
    """What a run adds to an evaluation: its `history`, a row an epoch, and `notes` on what the figures cover."""

    history: list[dict[str, float]] = field(repr=False)
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        """The scores and the notes as JSON values."""
        return {**super().as_dict(), "notes": self.notes}  # type: ignore[misc]

    def save(self, folder: str | Path) -> None:
        """Write the evaluation's files, and the learning curves as curves.png."""
        super().save(folder)  # type: ignore[misc]
        plot_curves(self.history, Path(folder, "curves.png"))


@dataclass(frozen=True, eq=False)
class ClassificationReport(_OfARun, Evaluation):
    """The `Evaluation` of a training run on its held-out clips, with its `history` and `notes`."""


@dataclass(frozen=True, eq=False)
class DetectionReport(_OfARun, DetectionEvaluation):
    """The `DetectionEvaluation` of a training run on its held-out clips, with its `history` and `notes`."""


def attach_report(
    model: AudioModel, scores: Evaluation, history: list[dict[str, float]], notes: Sequence[str] = ()
) -> None:
    """Set `model.report`, and put its main figures and its notes on the model's card."""
    model.report = ClassificationReport(**vars(scores), history=history, notes=list(notes))
    figures = {"Accuracy": scores.accuracy, "Macro accuracy": scores.macro_accuracy, "Log loss": scores.log_loss}
    model.card.scores = {f"{name}, {scores.clips} held-out clips": round(value, 4) for name, value in figures.items()}
    model.card.notes = " ".join(notes)


def note_training_data(model: AudioModel, clips: Sequence[Clip]) -> None:
    """Add a stage of training to the model's card, and drop the scores from before it."""
    earlier = f" Before that: {model.card.data}" if model.card.data else ""
    model.card.data, model.card.scores = f"{len(clips):,} clips of {len(model.labels)} classes.{earlier}", {}
