"""The coordinate-attention model: staged pre-training, then pseudo-labels."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from asczoo.augment import AddNoise
from asczoo.data import CAS_LABELS, ClipSource
from asczoo.data.sources import labelled
from asczoo.model import AudioModel
from asczoo.training.methods import pretrain, pseudo_label
from asczoo.training.recipes.registry import recipe
from asczoo.training.recipes.scenes import SceneSettings, fit_and_report, prepare
from asczoo.training.settings import Optimizer


@dataclass(frozen=True)
class SemiSupervisedSettings(SceneSettings):
    """The report's settings, with the challenge baseline's schedule and early stopping.

    Attributes:
        pretraining: Data sets to train on first, in order. The report's are CochlScene, then TAU 2020.
        pretraining_epochs: Epochs on each, under a cosine schedule (our choice).
        threshold: The least probability for which an unlabelled clip gets a label.
        noise: A folder of noise recordings. None adds synthetic noise.
        noise_probability: The share of examples with noise, at 5 to 20 dB (our choice).
    """

    model: str = "ca_branchformer"
    optimizer: Optimizer = "adam"
    schedule: Literal["cosine", "constant", "step", "ramp"] = "step"
    epochs: int = 20
    batch_size: int = 32
    learning_rate: float = 0.001
    weight_decay: float = 0.0
    warmup: float = 0.0
    validate_every: int = 1
    monitor: str | None = "validation_accuracy"
    patience: int | None = 10
    pretraining: tuple[str, ...] = ()
    pretraining_epochs: int = 200
    threshold: float = 0.0
    noise: str | None = None
    noise_probability: float = 0.5


@recipe
def ca_semi_supervised(data: ClipSource, settings: SemiSupervisedSettings, folder: Path) -> AudioModel:
    """Coordinate attention and Branchformer: pre-train, fine-tune, label the unlabelled clips, fine-tune again."""
    model, training, held = prepare(data, settings)
    noise = [AddNoise(5, 20, settings.noise_probability, settings.noise, model.sample_rate)]
    labels = list(CAS_LABELS) if set(model.labels) == set(CAS_LABELS) else model.labels  # the challenge's order
    early = replace(settings, epochs=settings.pretraining_epochs, schedule="cosine", monitor=None)
    pretrain(model, settings.pretraining, early, folder=folder)
    if model.labels != labels:
        model.reset_head(labels)
    if len(labelled(training)) < len(training):
        labeller = fit_and_report(copy.deepcopy(model), labelled(training), held, settings, folder / "labeller", noise)
        training = pseudo_label(labeller.to(model.device), training, settings.threshold, settings.progress)
    return fit_and_report(model, training, held, settings, folder / "final", noise)
