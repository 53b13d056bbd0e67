"""The recipe of the bundled ESC-50 and ESC-10 weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from asczoo import augment, zoo
from asczoo.data import clip_labels, esc50
from asczoo.data.licenses import strictest
from asczoo.devices import choose_device
from asczoo.errors import TrainingError
from asczoo.evaluation import evaluate
from asczoo.model import AudioModel, Card
from asczoo.spec import UnknownRule
from asczoo.training.loop import fit
from asczoo.training.losses import Supervised
from asczoo.training.processes import is_main_process
from asczoo.training.quantizing import quantize
from asczoo.training.recipes.general import GeneralSettings, adapt
from asczoo.training.recipes.others import negative_mixtures
from asczoo.training.recipes.registry import RecipeSettings, recipe
from asczoo.training.recipes.train import command_for
from asczoo.training.reports import attach_report
from asczoo.training.samplers import Balanced
from asczoo.training.settings import Optimizer
from asczoo.training.unknown import fit_unknown_rule
from asczoo.zoo.factories.fused_mobile import LEVEL_FREE_FRONTEND

_CREDIT = (
    "Collected and labelled by K. J. Piczak, from recordings by the Freesound authors named in the data set's licence"
)
_NEGATIVES, _NEGATIVE_CLASSES = 48_000, 10


@dataclass(frozen=True)
class ESCSettings(RecipeSettings):
    """Settings of the `esc` recipe, beside those of `fit`.

    Attributes:
        model: A factory. It gets a 16 kHz front end that ignores the recording level. Or weights to start from,
            such as "fused_mobile.general", which keep their own front end, width and window.
        width: The factory's width; None keeps its own.
        mels: Mel bins.
        clip_seconds: The model's window.
        esc10: Whether to use only the ten classes that are CC BY.
        without: Classes to leave out.
        folds: The folds to train on.
        test_fold: The fold to score on. It chooses nothing.
        speed: The greatest change of speed, either way.
        mixing: The fraction of examples that are a mix of two clips.
        microphones: The fraction of examples that go through a made-up microphone.
        roughness: Of those microphones, in dB; see `RandomMicrophone`.
        clipping: The fraction of examples whose peaks are cut off.
        noise: The fraction of examples with synthetic noise, 3 to 25 dB under them.
        others: A folder of other sounds, to train on as negatives. Without it, the rule for unknown sounds compares
            embeddings with the mean of each class.
        others_having: The classes of `fused_mobile.general` that the negatives are of, in equal parts. Music is more
            varied than speech, so it is listed several times. Other recordings are mixed in.
        teacher: YAMNet's .tflite file. With it, general weights first go on learning from the teacher, and from the
            labels, on mixtures of the training folds and the negatives. See the `general` recipe.
        teacher_steps: The length of that stage, in steps of 128 mixtures.
        rooms: A folder of room impulse responses for those mixtures.
        threshold: With `others`, a window is unknown if its largest logit is under this, before the temperature.
        temperature: The logits are divided by it at the end, since training on mixes leaves a model too unsure.
        int8: Whether to quantize the result, calibrated on the training folds. The float model is kept in stages/.
    """

    model: str = "fused_mobile"
    width: int | None = None
    mels: int = 64
    clip_seconds: float = 1.0
    esc10: bool = False
    without: tuple[str, ...] = ()
    folds: tuple[int, ...] = (1, 2, 3, 4)
    test_fold: int = 5
    speed: float = 1.2
    mixing: float = 0.7
    microphones: float = 0.6
    roughness: float = 0.0
    clipping: float = 0.0
    noise: float = 0.0
    others: str | None = None
    others_having: tuple[str, ...] = ("Speech", "Music", "Music", "Music")
    teacher: str | None = None
    teacher_steps: int = 20_000
    rooms: str | None = None
    threshold: float = 0.0
    temperature: float = 0.6
    int8: bool = False
    steps: int | None = 5000
    optimizer: Optimizer = "muon"
    learning_rate: float = 0.01
    weight_decay: float = 0.05

    @classmethod
    def dependent_defaults(cls, changes: Mapping[str, Any]) -> dict[str, Any]:
        return {"steps": None} if "epochs" in changes else {}


@recipe
def esc(data: str | Path, settings: ESCSettings, folder: Path) -> AudioModel:
    """The bundled weights: any classifier on ESC-50 or ESC-10, made to hold up on other microphones."""
    if settings.test_fold in settings.folds:
        raise TrainingError(f"test_fold {settings.test_fold} is among the training folds; set folds too")
    training, held = (
        [clip for clip in esc50(data, folds, settings.esc10) if clip.label not in settings.without]
        for folds in (settings.folds, [settings.test_fold])
    )
    model = _new_model(settings, clip_labels(training)).to(choose_device(settings.device))
    earlier, others = model.card, []
    if settings.others:
        others = negative_mixtures(
            settings.others, settings.others_having, _NEGATIVES, settings.seed, settings.progress
        )
    if settings.teacher:
        adapt(model, training + others[:: 1 + len(others) // len(training)], _teaching(settings), folder / "taught")
    # The negatives are drawn as often as several classes together.
    kinds = [clip.label for clip in training] + [number % _NEGATIVE_CLASSES for number in range(len(others))]
    history = fit(
        model,
        training + others,
        [Supervised(negatives=bool(others))],
        augmentations=_augmentations(settings),
        sampler=Balanced(kinds) if others else None,
        folder=folder / "final",
        settings=settings,
    )
    _divide_logits(model, settings.temperature)
    if others:
        model.unknown = UnknownRule(settings.threshold / settings.temperature)
    else:
        fit_unknown_rule(model, training, seed=settings.seed, progress=settings.progress)

    def describe(result: AudioModel, int8: bool) -> AudioModel:
        attach_report(result, evaluate(result, held, settings.progress), history.rows)
        report, card = result.report, _card(settings, len(result.labels), earlier)
        where = f"{card.label_set} at 16 kHz, fold {settings.test_fold}"
        scores = {f"accuracy ({where})": report.accuracy, f"log loss ({where})": report.log_loss}
        result.card = replace(card, scores=scores, recipe=command_for("esc", replace(settings, int8=int8)))
        return result.cpu()

    if not settings.int8:
        return describe(model, int8=False)
    small = describe(quantize(model, training, progress=settings.progress), int8=True)
    if is_main_process():
        zoo.save(describe(model, int8=False), folder / "float" / "model", overwrite=True)
    return small


def _new_model(settings: ESCSettings, labels: list[str]) -> AudioModel:
    if settings.model not in zoo.list_models():
        model = zoo.open_model(settings.model)
        model.reset_head(labels)
        return model
    # A family keeps its own window, mel scale, normalisation and deltas.
    frontend = {**LEVEL_FREE_FRONTEND, "mels": settings.mels, "power": 2, "log": "natural", "mel_norm": False}
    width: dict[str, Any] = {} if settings.width is None else {"width": settings.width}
    return zoo.create(settings.model, labels=labels, frontend=frontend, clip_seconds=settings.clip_seconds, **width)


def _teaching(settings: ESCSettings) -> GeneralSettings:
    """The settings of the stage with the teacher. It goes through its mixtures about ten times."""
    shared = {name: getattr(settings, name) for name in ("teacher", "rooms", "seed", "device", "precision", "progress")}
    return GeneralSettings(
        steps=settings.teacher_steps,
        mixtures=12 * settings.teacher_steps,
        learning_rate=0.005,
        warmup=0.05,
        synthetic=0,
        scores_weight=1,
        labels_weight=3,
        refining=0,
        **shared,
    )


def _augmentations(settings: ESCSettings) -> list[augment.Augmentation]:
    return [
        augment.Speed(1 / settings.speed, settings.speed),
        augment.TimeRoll(),
        augment.Mixup(alpha=1.0, probability=settings.mixing, match_levels=True),
        *([augment.AddNoise(3, 25, settings.noise)] if settings.noise else []),
        augment.RandomMicrophone(probability=settings.microphones, roughness=settings.roughness),
        *([augment.Clipping(probability=settings.clipping)] if settings.clipping else []),
        augment.Silence(0.005, negative=bool(settings.others)),
    ]


@torch.no_grad()
def _divide_logits(model: AudioModel, temperature: float) -> None:
    """Fold the temperature into the head's last layer, so that every export of the model has it too."""
    last = [layer for layer in model.head.modules() if list(layer.parameters(recurse=False))][-1]
    for weight in last.parameters():
        weight.div_(temperature)


def _card(settings: ESCSettings, classes: int, earlier: Card) -> Card:
    name = "ESC-10" if settings.esc10 else "ESC-50"
    return Card(
        label_set=f"{classes} classes of {name}" if settings.without else name,
        data=f"{name} at 16 kHz, folds {', '.join(map(str, settings.folds))}. {_CREDIT}."
        + (" Recordings of other sounds were its negatives." if settings.others else "")
        + (f" Before that: {earlier.data}" if earlier.data else ""),
        license=strictest(earlier.license, "cc-by-3.0" if settings.esc10 else "cc-by-nc-3.0"),
    )
