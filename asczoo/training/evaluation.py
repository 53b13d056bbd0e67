"""`evaluate`: score a model on labelled clips exactly as `predict` would, and write a challenge submission."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asczoo.data import Clip, ClipSource, decode_clips, load_clips
from asczoo.errors import DataError, ModelError
from asczoo.files import atomic_file
from asczoo.inference.engine import SECONDS_WORTH_CONVERTING, USEFUL_THREADS, Engine
from asczoo.inference.prediction import Prediction
from asczoo.inference.scoring import Scorer, module_scorer, score_streams
from asczoo.metrics.classification import ClassificationScores, classification_scores, label_indices
from asczoo.model import AudioModel, evaluating
from asczoo.progress import progress_bar
from asczoo.tables import write_table
from asczoo.training.plots import plot_confusion, plot_curves

#: A title, a header and rows of text.
TextTable = tuple[str, list[str], list[list[str]]]

_CHUNK_SAMPLES = 1 << 20


@dataclass(frozen=True, eq=False)
class Evaluation(ClassificationScores):
    """The `ClassificationScores` of a model, with what they were computed from.

    Attributes:
        names: Each clip's file name, with as much of its path as it takes to tell the files apart.
        truth: Each clip's label.
        probabilities: The model's answers, (clips, classes).
    """

    names: list[str] = field(repr=False)
    truth: list[str] = field(repr=False)
    probabilities: np.ndarray = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        """The scores as JSON values."""
        scores = ClassificationScores(**{name: getattr(self, name) for name in ClassificationScores.__annotations__})
        return {**asdict(scores), "confusion": self.confusion.tolist()}

    def tables(self) -> list[TextTable]:
        """The scores as tables for people."""
        low, high = self.interval
        overall = [f"{self.clips}", f"{self.accuracy:.1%}", f"{low:.1%} to {high:.1%}", f"{self.macro_accuracy:.1%}"]
        header = ["clips", "accuracy", "95% interval", "macro accuracy", "log loss"]
        tables = [("Overall", header, [[*overall, f"{self.log_loss:.3f}"]])]
        for kind, parts in (("class", self.by_class), ("device", self.by_device), ("kind", self.by_device_group)):
            rows = [[name, f"{p.clips}", f"{p.accuracy:.1%}", f"{p.log_loss:.3f}"] for name, p in parts.items()]
            if rows:
                title = "By kind of device" if kind == "kind" else f"By {kind}"
                tables.append((title, [kind, "clips", "accuracy", "log loss"], rows))
        return tables

    def save(self, folder: str | Path) -> None:
        """Write scores.json, confusion.png, and predictions.csv with a row for each clip."""
        write_json(Path(folder, "scores.json"), self.as_dict())
        plot_confusion(self, Path(folder, "confusion.png"))
        rows = (
            [name, label, self.labels[row.argmax()], round(float(row.max()), 4)]
            for name, label, row in zip(self.names, self.truth, self.probabilities, strict=True)
        )
        write_table(Path(folder, "predictions.csv"), ["file", "label", "predicted", "probability"], rows)


@dataclass(frozen=True, eq=False)
class Report(Evaluation):
    """The `Evaluation` of a training run on its held-out clips.

    Attributes:
        history: The log of the run, a row an epoch.
        notes: What the figures do and do not cover.
    """

    history: list[dict[str, float]] = field(repr=False)
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        """The scores and the notes as JSON values."""
        return {**super().as_dict(), "notes": self.notes}

    def save(self, folder: str | Path) -> None:
        """Write the files of an `Evaluation`, and the learning curves as curves.png."""
        super().save(folder)
        plot_curves(self.history, Path(folder, "curves.png"))


def evaluate(model: AudioModel, data: ClipSource, progress: bool = True, scorer: Scorer | None = None) -> Any:
    """Score a model on labelled recordings. Each gets the same answer as from `predict`.

    Args:
        model: It runs in eval mode on its own device, and is left in the mode it had.
        data: Anything that `load_clips` takes; of a divided data set, the test part. Unlabelled clips are left out.
        progress: Whether to show progress bars in a terminal.
        scorer: What scores each batch of windows in place of the module, such as its exported graph.

    Returns:
        An `Evaluation` for a classifier, a `DetectionEvaluation` for a detector.
    """
    if not isinstance(model, AudioModel):
        raise ModelError(f"evaluate takes a model from asczoo.create or asczoo.load first, not {type(model).__name__}")
    if model.task == "detection":
        from asczoo.training.detection_scores import evaluate_detector

        return evaluate_detector(model, data, progress, scorer)
    clips = labelled(load_clips(data, "test"))
    truth = [str(clip.label) for clip in clips]
    label_indices(truth, model.labels)  # fail before the slow part
    probabilities = score_clips(model, clips, progress, scorer)
    devices, groups = [clip.device for clip in clips], [clip.group for clip in clips]
    scores = classification_scores(probabilities, truth, model.labels, devices, groups)
    return Evaluation(**vars(scores), names=clip_names(clips), truth=truth, probabilities=probabilities)


def validator(clips: Sequence[Clip]) -> Callable[[AudioModel], dict[str, float]]:
    """A `validate` for `fit`, which logs "validation_accuracy" (the macro accuracy) and "validation_loss"."""

    def validate(model: AudioModel) -> dict[str, float]:
        scores = evaluate(model, clips, progress=False)
        return {"validation_accuracy": scores.macro_accuracy, "validation_loss": scores.log_loss}

    return validate


def attach_report(
    model: AudioModel, scores: Evaluation, history: list[dict[str, float]], notes: Sequence[str] = ()
) -> None:
    """Set `model.report`, and put its main figures and its notes on the model's card."""
    model.report = Report(**vars(scores), history=history, notes=list(notes))
    figures = {"Accuracy": scores.accuracy, "Macro accuracy": scores.macro_accuracy, "Log loss": scores.log_loss}
    model.card.scores = {f"{name}, {scores.clips} held-out clips": round(value, 4) for name, value in figures.items()}
    model.card.notes = " ".join(notes)


def note_training_data(model: AudioModel, clips: Sequence[Clip]) -> None:
    """Add a stage of training to the model's card, and drop the scores from before it."""
    earlier = f" Before that: {model.card.data}" if model.card.data else ""
    model.card.data, model.card.scores = f"{len(clips):,} clips of {len(model.labels)} classes.{earlier}", {}


def predict_clips(
    model: AudioModel, clips: Sequence[Clip], progress: bool = True, scorer: Scorer | None = None
) -> Iterator[Prediction]:
    """What `predict` gives for each clip, from cached audio."""
    recordings = decode_clips(clips, model.sample_rate, model.resampler, progress)
    streams = (
        (samples[start : start + _CHUNK_SAMPLES] for start in range(0, len(samples), _CHUNK_SAMPLES))
        for samples in recordings
    )
    with evaluating(model), progress_bar("Scoring", len(clips), progress) as advance:
        score, threads = scorer or module_scorer(model), 1
        if not scorer and sum(map(len, recordings)) >= SECONDS_WORTH_CONVERTING * model.sample_rate:
            engine = Engine(model, threads, lazy=False)
            if engine.converted:
                score, threads = engine, min(torch.get_num_threads(), USEFUL_THREADS)
        for prediction in score_streams(model, score, streams, threads):
            yield prediction
            advance()


def score_clips(
    model: AudioModel, clips: Sequence[Clip], progress: bool = True, scorer: Scorer | None = None
) -> np.ndarray:
    """The probabilities of `predict_clips`, (clips, classes)."""
    rows = [list(prediction.scores.values()) for prediction in predict_clips(model, clips, progress, scorer)]
    return np.reshape(rows, (len(clips), len(model.labels)))


def write_submission(
    model: AudioModel, data: ClipSource, path: str | Path, overwrite: bool = False, progress: bool = True
) -> None:
    """Write DCASE Task 1's tab-separated output: filename, scene_label and a probability for each class.

    The clips need no labels. Of a divided data set, the test part is used.
    """
    if model.task != "classification":
        raise ModelError("A submission file holds one scene for each clip, so it needs a classification model.")
    if Path(path).exists() and not overwrite:
        raise DataError(f"{path} already exists; choose another name, or ask to overwrite it.")
    clips = load_clips(data, "test")
    rows = (
        [name, model.labels[row.argmax()], *(float(f"{value:.6g}") for value in row)]
        for name, row in zip(clip_names(clips), score_clips(model, clips, progress), strict=True)
    )
    write_table(path, ["filename", "scene_label", *model.labels], rows, separator="\t")


def labelled(clips: Sequence[Clip]) -> list[Clip]:
    """The clips that have a label; there must be some."""
    if found := [clip for clip in clips if clip.label is not None]:
        return found
    raise DataError(
        f"None of the {len(clips)} recordings has a label. Put each class in a folder of its own,"
        " or give a table with the columns file and label."
    )


def write_json(path: Path, value: Any) -> None:
    """Write JSON atomically; paths become text."""
    with atomic_file(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1, default=os.fspath) + "\n", "utf-8")


def clip_names(clips: Sequence[Clip]) -> list[str]:
    """Each clip's file name, with as many of its folders as it takes to tell the files apart."""
    paths = [clip.path or Path(f"clip {number}") for number, clip in enumerate(clips)]
    depth, distinct = 1, len(set(paths))
    while len({path.parts[-depth:] for path in paths}) < distinct:
        depth += 1
    return [Path(*path.parts[-depth:]).as_posix() for path in paths]
