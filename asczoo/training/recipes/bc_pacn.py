"""BC-PACN, distilled from larger teachers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asczoo import zoo
from asczoo.augment import Augmentation, FreqMixStyle, SpecAugment
from asczoo.data import Clip, ClipSource
from asczoo.data.sources import labelled
from asczoo.errors import TrainingError
from asczoo.evaluation import evaluate
from asczoo.files import atomic_file
from asczoo.model import AudioModel
from asczoo.quantization import freeze
from asczoo.training.loop import fit
from asczoo.training.losses import Distillation, Supervised
from asczoo.training.methods import spectrum_modulation, teacher_logits
from asczoo.training.processes import is_main_process
from asczoo.training.quantizing import INT8_LEARNING_RATE, calibrate
from asczoo.training.recipes.models import new_model
from asczoo.training.recipes.registry import recipe
from asczoo.training.recipes.scenes import SceneSettings, fit_and_report, prepare
from asczoo.training.reports import attach_report, inherit_licenses
from asczoo.training.settings import Optimizer

# Table 3 of the paper: the learning rate, the weight of the labels and the temperature for each split.
_BY_SPLIT = {5: (0.001, 0.226, 1.5), 10: (0.001, 0.22, 1.5), 25: (0.002, 0.2, 1.5), 50: (0.003, 0.18, 2.0)}


@dataclass(frozen=True)
class BCPACNSettings(SceneSettings):
    """The paper's settings. `learning_rate`, `label_weight` and `temperature` depend on `split`, unless you set them.

    Attributes:
        label_weight: λ in the loss λ·cross-entropy + (1 − λ)·KL(teachers ‖ student). As in PACN's code, the divergence
            is not multiplied by the square of the temperature.
        temperature: The temperature of both softmaxes in that divergence.
        teachers: Saved models whose logits are averaged. They score each clip once, without augmentation. If there are
            none, a wide PACN is first trained on the same clips.
        teacher_width: The width of that PACN. The default is our choice.
        teacher_logits: A .npy file of logits (training clips, classes) from teachers of any kind, such as PaSST.
        mixstyle_probability: The probability of Freq-MixStyle for a batch. The default is that of PACN's code.
        mask_size: The largest width of a SpecAugment mask. There are two masks along each axis.
        int8_epochs: The epochs of quantization-aware training after the float run. The default is our choice. With 0,
            the result is the float model.
    """

    model: str = "bc_pacn_64"
    optimizer: Optimizer = "adam"
    epochs: int = 100
    batch_size: int = 16
    learning_rate: float = 0.005
    weight_decay: float = 0.0
    warmup: float = 0.1
    label_weight: float = 0.165
    temperature: float = 2.0
    teachers: tuple[str, ...] = ()
    teacher_width: int = 128
    teacher_logits: str | None = None
    mixstyle_probability: float = 0.2
    mask_size: int = 2
    int8_epochs: int = 2

    @classmethod
    def dependent_defaults(cls, changes: Mapping[str, Any]) -> dict[str, Any]:
        values = _BY_SPLIT.get(changes.get("split", 100), ())
        return dict(zip(("learning_rate", "label_weight", "temperature"), values, strict=False))


@recipe
def bc_pacn(data: ClipSource, settings: BCPACNSettings, folder: Path) -> AudioModel:
    """BC-PACN with distillation, Freq-MixStyle, spectrum modulation and SpecAugment, quantized to INT8."""
    if settings.teachers and settings.teacher_logits:
        raise TrainingError("set teachers or teacher_logits, not both")
    model, training, held = prepare(data, settings)
    training = labelled(training)
    if settings.teacher_logits:
        logits = _read_logits(settings.teacher_logits, (len(training), len(model.labels)))
    else:
        teachers = [zoo.open_model(name) for name in settings.teachers] or [_teacher(model, training, settings, folder)]
        if any(teacher.labels != model.labels for teacher in teachers):
            raise TrainingError(f"every teacher must have the labels {model.labels!s:.200}, in this order")
        inherit_licenses(model, helpers=teachers)
        # Only the recipe's own teacher is known to be unchanged when a run resumes.
        kept = None if settings.teachers else folder / "teacher" / "logits.npy"
        logits = _logits([teacher.to(model.device) for teacher in teachers], training, kept)
    losses = [
        Supervised(settings.label_weight),
        Distillation(logits, 1 - settings.label_weight, settings.temperature, scale_by_temperature=False),
    ]
    augmentations = _augmentations(model, training, settings)
    model = fit_and_report(model, training, held, settings, folder / "float", augmentations, losses)
    if not settings.int8_epochs:
        return model
    if is_main_process():
        zoo.save(model, folder / "float" / "model", overwrite=True)
    small = calibrate(model, training, settings.progress)
    gentle = replace(settings, learning_rate=INT8_LEARNING_RATE, precision="fp32", monitor=None)
    gentle = replace(gentle, epochs=settings.int8_epochs, steps=None)
    fit(small, training, losses, augmentations=augmentations, folder=folder / "int8", settings=gentle)
    freeze(small)
    if held:
        note = (
            f"These are the INT8 model's scores. The float model's macro accuracy is {model.report.macro_accuracy:.1%}."
        )
        attach_report(
            small, evaluate(small, held, settings.progress), model.report.history, [*model.report.notes, note]
        )
    return small


def _augmentations(model: AudioModel, clips: Sequence[Clip], settings: BCPACNSettings) -> list[Augmentation]:
    modulation = spectrum_modulation(model, clips)
    masks = SpecAugment(settings.mask_size, settings.mask_size, masks=2)
    return [FreqMixStyle(settings.mixstyle_probability), *([modulation] if modulation else []), masks]


def _teacher(student: AudioModel, clips: Sequence[Clip], settings: BCPACNSettings, folder: Path) -> AudioModel:
    shape = replace(settings, model="pacn", width=settings.teacher_width, clip_seconds=student.clip_seconds)
    teacher = new_model(replace(shape, sample_rate=student.sample_rate), student.labels)
    augmentations = _augmentations(teacher, clips, settings)
    fit(teacher, clips, augmentations=augmentations, folder=folder / "teacher", settings=settings, monitor=None)
    if is_main_process():
        zoo.save(teacher, folder / "teacher" / "model", overwrite=True)
    return teacher


def _logits(teachers: list[AudioModel], clips: Sequence[Clip], kept: Path | None) -> Tensor:
    """Compute the teachers' logits on the unaugmented clips, or read them from `kept` if an earlier call wrote it.

    A resumed run then saves the time, and has exactly the same targets on any device.
    """
    if kept and kept.exists():
        return _read_logits(kept, (len(clips), len(teachers[0].labels)))
    logits = teacher_logits(teachers, clips)
    if kept and is_main_process():
        with atomic_file(kept) as scratch:
            np.save(scratch, logits.numpy())
    return logits.clone()  # The caller has already passed on the licence, which a tensor from the file lacks.


def _read_logits(path: str | Path, shape: tuple[int, int]) -> Tensor:
    try:
        logits = np.asarray(np.load(path), np.float32)
    except (OSError, ValueError, EOFError):
        raise TrainingError(f"{path} cannot be read as a .npy file of numbers") from None
    if logits.shape != shape or not np.isfinite(logits).all():
        raise TrainingError(f"{path} must hold finite logits of shape {shape}; its shape is {logits.shape}")
    return torch.from_numpy(logits)
