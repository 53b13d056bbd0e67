"""Fine-tune a classifier or a tagger: split the recordings, train, set the decision rules, and score it."""

import copy
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from asczoo.audio import Samples
from asczoo.data import Clip, ClipSource, clip_labels, decode_clips, event_labels, load_annotated, load_clips
from asczoo.data.clip import clip_classes, clip_tags, is_background
from asczoo.data.relations import Relations
from asczoo.data.sources import labelled, open_source, tagged
from asczoo.data.splits import held_out_positions, unrelated_positions
from asczoo.devices import choose_device
from asczoo.errors import DataError
from asczoo.evaluation.evaluate import evaluate
from asczoo.metrics.classification import label_indices
from asczoo.model import AudioModel, evaluating
from asczoo.training.finetuning.background import NO_BACKGROUND, divide, separate
from asczoo.training.finetuning.plans import FEW_EXAMPLES, FROM_SCRATCH, GENTLE, Plan
from asczoo.training.finetuning.run import train_copy
from asczoo.training.reports import attach_report, inherit_licenses, note_training_data
from asczoo.training.seeds import seeded
from asczoo.training.settings import Settings
from asczoo.training.unknown import set_rule

_SHORTEST_SECONDS = 1.0
_FEW_HELD_OUT = 5
_FEW_EXAMPLES = 20


def finetune_classifier(
    model: AudioModel,
    data: ClipSource,
    validation: float | ClipSource | None,
    background_source: ClipSource | None,
    false_alarms_per_hour: float | None,
    epochs: int | None,
    run: Settings,
    plan: Plan | None,
    folder: Path | None = None,
) -> AudioModel:
    """`finetune` for a classifier or a tagger.

    `run` gives the device, the seed and whether to show progress. `folder` is for checkpoints.
    """
    device = choose_device(run.device)
    notes: list[str] = []
    clips, given, others = load_recordings(data, validation, background_source, notes)
    labels = class_names(clips)
    if len(labels) < 2 and not others:
        raise DataError(
            f"Every recording is of the class {labels[0]!r}. A classifier needs at least two classes, or a background."
        )
    if false_alarms_per_hour and not others:
        raise DataError(NO_BACKGROUND)
    label_indices(class_names(given), labels)
    recordings = decode_clips(clips + given, model.sample_rate, model.resampler, run.progress)
    audio = dict(zip(clips + given, recordings, strict=True))
    background = divide(model, others, false_alarms_per_hour, run)
    plan = plan or _default_plan(model, {clip: audio[clip] for clip in clips})
    settings = replace(
        run,
        batch_size=plan.batch_size,
        learning_rate=plan.learning_rate,
        weight_decay=plan.weight_decay,
        frozen_statistics=plan.frozen_statistics,
    )
    share = validation if isinstance(validation, float | int) else min(plan.held_out, plan.most_held_out / len(clips))
    training: list[Clip] = clips
    held: list[Clip] = []
    if given or share:
        relations = Relations(clips + given, (recordings, model.sample_rate))
        if given:
            out = unrelated_positions(relations, len(clips), notes)
        else:
            out = held_out_positions(relations, share, settings.seed)
        training, held = [clips[index] for index in sorted(set(range(len(clips))) - set(out))], relations.grouped(out)
        notes += relations.notes()

    start = copy.deepcopy(model).float().to(device)
    longest = float(np.quantile(list(map(len, recordings)), 0.9)) / model.sample_rate
    _shorten_window(start, min(plan.longest_seconds, longest))
    has_tags = clips[0].label is None
    with seeded(settings.seed, device):
        # The softmax of a single class is always 1, so no threshold would work. One class gets a tagger's sigmoid.
        start.reset_head(model.labels if sorted(model.labels) == labels else labels, has_tags or len(labels) == 1)

    tuned, history = train_copy(start, training, audio, background, held, plan, settings, epochs, folder)
    # With one recording of each class, nothing shows how much the next one may differ.
    can_reject = not has_tags and (len(clips) > len(labels) or bool(others or held))
    negatives, options = (
        background.training or background.sample(),
        (plan.rejected[bool(others)], settings.seed, settings.progress),
    )
    trials = set_rule(tuned, training, negatives, held, *options) if can_reject else None
    scores = evaluate(tuned, held + background.sample(), settings.progress) if held else None
    unseen, fewest = held, min(Counter(name for clip in clips for name in clip_classes(clip) or ()).values())
    if len(training) < len(clips) and fewest < (plan.plenty_with_background if others else plan.plenty):
        notes.append(
            f"The scores come from a model trained without the {len(held)} held-out recordings."
            f" The final model was then trained in the same way on all {len(clips)}."
        )
        tuned, _ = train_copy(start, clips, audio, background, [], plan, settings, epochs, folder and folder / "all")
        training, unseen = clips, []
        if trials is not None:
            set_rule(tuned, clips, negatives, trials, *options)
    if not can_reject and not has_tags:
        notes.append("It always names one of its classes: a rule for unknown sounds needs two recordings of each.")

    note_training_data(tuned, training)
    inherit_licenses(tuned, others)
    tuned.card.recipe = f"asczoo.finetune, seed {settings.seed}"
    if others:
        notes += background.set_thresholds(tuned, unseen, settings.progress)
    if scores is not None:
        attach_report(tuned, scores, history, notes + _doubts(labels, held))
    else:
        tuned.card.notes = " ".join(notes)
    return tuned.to(model.device)


def load_recordings(
    data: ClipSource, validation: float | ClipSource | None, background: ClipSource | None, notes: list[str]
) -> tuple[list[Clip], list[Clip], list[Clip]]:
    """Return the clips of the classes, the clips that were given for validation, and the background clips.

    If any clip has several classes, those of the first two lists have tags and no label. Otherwise they have labels.
    """
    parts = open_source(data)
    found, others = separate(parts["train"]() if "train" in parts else load_clips(data), background, notes)
    if unused := sum(clip_classes(clip) is None for clip in found):
        notes.append(f"{unused} recordings have no label and were not used.")
    has_tags = any(len(clip_classes(clip) or ()) > 1 for clip in found)
    # A tag would be false for most windows of a recording whose sounds have times, so `labelled` refuses those.
    timed = load_annotated(data) if has_tags and isinstance(data, str | os.PathLike) else found
    if any(clip.events and clip.label is None for clip in timed):
        labelled(timed)

    def of_classes(clips: Sequence[Clip]) -> list[Clip]:
        if has_tags:
            return [replace(clip, label=None) for clip in tagged(clips) if clip_tags(clip)]
        return labelled(clips)

    given: list[Clip] = []
    if not isinstance(validation, float | int | None):
        given = of_classes(load_clips(validation, "validation"))
    elif validation is None and (load := parts.get("validation") or parts.get("test")):
        given = of_classes(own) if any(map(clip_classes, own := load())) else []
    return of_classes(found), given, others + [clip for clip in found if is_background(clip)]


def class_names(clips: Sequence[Clip]) -> list[str]:
    """The sorted classes of clips from `load_recordings`. Two spellings of one class are an error."""
    return clip_labels(clips) or event_labels(clips)


def _doubts(labels: Sequence[str], held: Sequence[Clip]) -> list[str]:
    """Return notes on the classes that have few or no held-out recordings."""
    groups = Counter(name for name, _ in {(name, clip.group) for clip in held for name in clip_classes(clip) or ()})
    notes = []
    if unscored := ", ".join(label for label in labels if label not in groups):
        notes.append(f"No separate recordings could be held out of: {unscored}.")
    if few := ", ".join(sorted(label for label, count in groups.items() if count < _FEW_HELD_OUT)):
        notes.append(f"The scores are uncertain: under {_FEW_HELD_OUT} separate recordings were held out of {few}.")
    return notes


def _default_plan(model: AudioModel, audio: Mapping[Clip, Samples]) -> Plan:
    """Choose the plan by the amount of data. A few examples can easily spoil trained features."""
    if not _is_trained(model):
        return FROM_SCRATCH
    sizes: dict[str, float] = defaultdict(float)
    for clip, samples in audio.items():
        for name in clip_classes(clip) or ():
            sizes[name] += GENTLE.recordings(len(samples) / model.sample_rate)
    return FEW_EXAMPLES if np.median(list(sizes.values())) < _FEW_EXAMPLES else GENTLE


def _is_trained(model: AudioModel) -> bool:
    """Whether its card names training data, or its batch norms have seen some."""
    counts = (buffer for name, buffer in model.named_buffers() if name.endswith("num_batches_tracked"))
    return bool(model.card.data) or any(map(bool, counts))


def _shorten_window(model: AudioModel, seconds: float) -> None:
    """Shorten the window to suit short recordings. Otherwise it is mostly padding, which costs time and accuracy."""
    original = model.clip_seconds
    model.clip_seconds = min(original, max(_SHORTEST_SECONDS, round(seconds, 1)))
    try:
        with evaluating(model):
            model(torch.zeros(1, model.clip_samples, device=model.device))
    except (RuntimeError, ValueError):  # the network needs its full length
        model.clip_seconds = original
