"""The recipe of the bundled general-purpose weights."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asczoo import zoo
from asczoo.blocks import Head
from asczoo.data import Clip, ClipSource, audio_files, clip_labels, decode_clips, esc50, load_clips
from asczoo.data.licenses import strictest
from asczoo.errors import TrainingError
from asczoo.frontend import LogMel
from asczoo.model import AudioModel, Card, evaluating
from asczoo.spec import UnknownRule
from asczoo.tables import write_table
from asczoo.training.general.bank import Bank
from asczoo.training.general.mixtures import Mixer
from asczoo.training.general.selection import keep_classes, measure_classes, refit_scores
from asczoo.training.general.student import LessonLoss, Lessons, RefiningLoss, TrainingHeads
from asczoo.training.general.teacher import SAMPLE_RATE, Teacher
from asczoo.training.loop import fit
from asczoo.training.recipes.registry import RecipeSettings, recipe
from asczoo.training.reports import inherit_licenses
from asczoo.training.settings import Optimizer
from asczoo.zoo.factories.fused_mobile import LEVEL_FREE_FRONTEND

# Every family gets the same log-mel spectrogram, so that one bank serves them all. Each keeps its normalisation.
_FRONTEND: dict[str, Any] = {**LEVEL_FREE_FRONTEND, "window": "hann", "power": 2, "log": "natural", "mel_norm": False}
_TEST_MIXTURES = 20_480
# A window in which no class reaches this probability is unknown.
_LEAST_SCORE = 0.1
_MEASURE = "mean average precision against the teacher, on the held-out recordings that chose the classes"
_TEACHER_CREDIT = "YAMNet (Google, Apache-2.0), whose classes are those of AudioSet (Google, CC BY 4.0)"


@dataclass(frozen=True)
class GeneralSettings(RecipeSettings):
    """Settings of the `general` recipe, beside those of `fit`.

    Attributes:
        teacher: YAMNet's .tflite file, which holds its labels. It is required.
        model: A factory. It gets a 16 kHz front end that ignores the recording level, and a window of one second.
            Or general weights to go on from, such as "fused_mobile.general".
        rooms: A folder of room impulse responses. They are not used as sounds, even if they are among the data.
        esc10: The folder of ESC-50, to add the ESC-10 clips of its folds 1 to 4.
        license: The licence of the audio, for the card. That of a known data set is added if it is stricter.
        mixtures: How many one-second mixtures to render. Each takes 11 kB on disk.
        bank: A folder for the mixtures, which several runs can share. By default they are in the run's folder.
        synthetic: The fraction of the sounds that are synthesised.
        held_out: The fraction of the recordings that is held out, to measure which classes the student knows.
        classes: The most classes to keep.
        least_precision: The least average precision, against the teacher, of a class that is kept.
        scores_weight: The weight of the teacher's logits in the loss.
        embedding_weight: The weight of its embedding.
        labels_weight: The weight of the labels in a table, such as spoken words.
        contrast_weight: The weight of the contrastive term.
        refining: The length of a second run, as a multiple of the first. It has three more terms in its loss, which
            make the embedding suit a classifier with few examples.
        refining_rate: The learning rate of the second run, as a fraction of the first one's.
        shape_weight: The weight of the first: the student must tell how the spectrum of a sound moves.
        similarity_weight: The weight of the second: two sounds must be as similar as they are for the teacher.
        kurtosis_weight: The weight of the third: no channel of the embedding may be active only for rare sounds.
    """

    teacher: str | None = None
    model: str = "fused_mobile"
    rooms: str | None = None
    esc10: str | None = None
    license: str = ""
    mixtures: int = 500_000
    bank: str | None = None
    synthetic: float = 0.2
    held_out: float = 0.08
    classes: int = 60
    least_precision: float = 0.25
    scores_weight: float = 2.0
    embedding_weight: float = 12.0
    labels_weight: float = 0.7
    contrast_weight: float = 0.35
    refining: float = 1.4
    refining_rate: float = 0.6
    shape_weight: float = 1.25
    similarity_weight: float = 300.0
    kurtosis_weight: float = 3.0
    steps: int | None = 36_000
    batch_size: int = 128
    optimizer: Optimizer = "muon"
    learning_rate: float = 0.008
    weight_decay: float = 0.02
    warmup: float = 0.02

    @classmethod
    def dependent_defaults(cls, changes: Mapping[str, Any]) -> dict[str, Any]:
        return {"steps": None} if "epochs" in changes else {}


@recipe
def general(data: ClipSource, settings: GeneralSettings, folder: Path) -> AudioModel:
    """The general-purpose weights: a tagger distilled from YAMNet on mixtures of any audio."""
    if settings.teacher is None:
        raise TrainingError("this recipe needs a teacher; name YAMNet's file with --set teacher=yamnet.tflite")
    teacher = Teacher(Path(settings.teacher).expanduser())
    is_new = settings.model in zoo.list_models()
    model = (
        zoo.create(settings.model, frontend=_FRONTEND, clip_seconds=1.0) if is_new else zoo.open_model(settings.model)
    )
    _check_student(model)
    earlier, clips = model.card, _sources(data, settings)
    is_held = _held_out(clips, settings.held_out, settings.seed)
    training, held = ([clips[number] for number in np.flatnonzero(side)] for side in (~is_held, is_held))
    for_test = replace(settings, mixtures=min(settings.mixtures, _TEST_MIXTURES), synthetic=0.0)
    test, bank = _bank(held, teacher, for_test, folder), _bank(training, teacher, settings, folder)

    origin, model.origin = model.origin, None  # with the heads for training, it is not what its factory builds
    _train(model, training, bank, settings, folder)
    refit_scores(model, bank)
    measured = measure_classes(model, test, teacher.labels)
    write_table(folder / "classes.csv", ["class", "average precision", "recordings"], measured)
    kept = [each for each in measured[: settings.classes] if each.average_precision >= settings.least_precision]
    if not kept:
        raise TrainingError(f"the student knows no class well enough; see {folder / 'classes.csv'}, and train longer")
    keep_classes(model, teacher.labels, {each.label for each in kept})
    model.origin, model.unknown = origin, UnknownRule(math.log(_LEAST_SCORE / (1 - _LEAST_SCORE)))
    model.card = Card(
        label_set=f"{len(kept)} AudioSet classes",
        data=f"Mixtures of {len(training):,} recordings, model-labelled by {_TEACHER_CREDIT}."
        + (f" Before that: {earlier.data}" if earlier.data else ""),
        license=strictest(earlier.license, settings.license),
        scores={_MEASURE: round(float(np.mean([each.average_precision for each in kept])), 4)},
    )
    inherit_licenses(model, clips)
    return model.eval()


def adapt(model: AudioModel, clips: Sequence[Clip], settings: GeneralSettings, folder: Path) -> None:
    """Go on distilling the teacher into general weights, in place, on mixtures of other clips. The head is kept."""
    _check_student(model)
    bank = _bank(clips, Teacher(Path(str(settings.teacher)).expanduser()), settings, folder)
    head, origin, model.origin = model.head, model.origin, None
    _train(model, clips, bank, settings, folder)
    model.network.head, model.origin = head.requires_grad_(True), origin


def _check_student(model: AudioModel) -> None:
    if model.task == "detection" or not isinstance(getattr(model.network, "head", None), Head):
        raise TrainingError("the model is not a classifier whose network has a Head named head")
    if model.clip_seconds != 1 or not _FRONTEND.items() <= (model.spec.frontend or {}).items():
        raise TrainingError("a teacher needs the front end of the general weights; set model to one of those")


def _train(model: AudioModel, clips: Sequence[Clip], bank: Bank, settings: GeneralSettings, folder: Path) -> None:
    numbers: dict[str | None, int] = {label: number for number, label in enumerate(clip_labels(clips))}
    with evaluating(model):
        features = model.embed(torch.zeros(1, model.clip_samples)).shape[1]
    model.network.head = TrainingHeads(model.network.head, features, bank, len(numbers), len(clips))  # type: ignore[arg-type]
    weights = settings.scores_weight, settings.embedding_weight, settings.labels_weight, settings.contrast_weight
    lessons = Lessons(bank, [numbers.get(clip.label, -1) for clip in clips])
    history = fit(model, lessons, [LessonLoss(*weights)], folder=folder / "student", settings=settings)
    if settings.refining:
        steps = math.ceil(settings.refining * history.steps)
        rate = settings.refining_rate * settings.learning_rate
        second = replace(settings, steps=steps, learning_rate=rate, warmup=0.1, seed=settings.seed + 1)
        more = RefiningLoss(model, bank, settings.shape_weight, settings.similarity_weight, settings.kurtosis_weight)
        fit(model, lessons, [LessonLoss(*weights), more], folder=folder / "refined", settings=second)


def _sources(data: ClipSource, settings: GeneralSettings) -> list[Clip]:
    """The recordings, without the room responses. Only a table gives labels: a collection's folders are not classes."""
    is_folder = isinstance(data, str | Path) and Path(data).expanduser().is_dir()
    clips = load_clips(audio_files(Path(str(data)).expanduser()) if is_folder else data)
    responses = {path.resolve() for path in _responses(settings)}
    clips = [clip for clip in clips if not (clip.path and clip.path.resolve() in responses)]
    return clips + (esc50(settings.esc10, (1, 2, 3, 4), True) if settings.esc10 else [])


def _responses(settings: GeneralSettings) -> list[Path]:
    return audio_files(Path(settings.rooms).expanduser()) if settings.rooms else []


def _held_out(clips: Sequence[Clip], fraction: float, seed: int) -> np.ndarray:
    """Which clips are held out, (clips,). A group stays together."""
    names = [f"group {clip.group}" if clip.group else str(number) for number, clip in enumerate(clips)]
    groups, places = np.unique(names, return_inverse=True)
    if len(groups) < 2 or not 0 < fraction <= 0.5:
        raise TrainingError("this recipe needs many recordings, and held_out must be over 0 and at most 0.5")
    return (np.random.default_rng(seed).permutation(len(groups)) < max(1, fraction * len(groups)))[places]


def _bank(clips: Sequence[Clip], teacher: Teacher, settings: GeneralSettings, folder: Path) -> Bank:
    """The bank of these clips, in a folder that is named after everything that its mixtures depend on."""
    decoded = decode_clips([*clips, *map(Clip, _responses(settings))], SAMPLE_RATE, progress=settings.progress)
    audio, rooms = decoded[: len(clips)], decoded[len(clips) :]
    labelled = [clip.label is not None for clip in clips]
    checksum = zlib.crc32(json.dumps([_FRONTEND, labelled, settings.synthetic, settings.seed]).encode())
    for content in (*decoded, Path(str(settings.teacher)).expanduser().read_bytes()):
        checksum = zlib.crc32(content, checksum)  # type: ignore[arg-type]
    mixer = Mixer(audio, labelled, rooms, settings.synthetic)
    place = Path(settings.bank or folder / "bank", f"{checksum:08x}").expanduser()
    return Bank(place, settings.mixtures, mixer, teacher, LogMel(**_FRONTEND), settings.seed, settings.progress)
