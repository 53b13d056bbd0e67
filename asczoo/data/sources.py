"""Turn whatever a user has (a folder, a table, an official data set, clips in memory) into a list of clips."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal, get_args

from asczoo.audio import AUDIO_SUFFIXES
from asczoo.data import datasets
from asczoo.data.clip import Clip, ListedClips, clip_classes, clip_tags
from asczoo.data.datasets import Subset
from asczoo.data.desed import desed_subsets, load_desed
from asczoo.data.folders import file_clips, folder_clips, recording_clips
from asczoo.errors import DataError
from asczoo.event_tables import PREDICTION_RECORD
from asczoo.events import Event

ClipSource = str | os.PathLike[str] | Iterable[Clip | str | os.PathLike[str]]
"""A folder, a table, or a list of clips or audio files."""

Parts = dict[Subset, Callable[[], list[Clip]]]
"""A loader for each part of a data set. A data set that is not divided has only "train"."""

_NOT_PREDICTIONS = (
    "What a model predicted counts only once you have edited it, or have deleted the hidden file"
    f" {PREDICTION_RECORD} beside it."
)


def load_clips(source: ClipSource, subset: Subset | Literal["all"] = "train") -> list[Clip]:
    """The clips of a data set. No audio is read yet.

    Args:
        source: A folder per class; a table with a file column and optional label, group, device and fold columns;
            Label Studio's export; a folder with such a file; the root of TAU, CAS 2023, CochlScene, ESC-50,
            UrbanSound8K or FSD50K; or a list of clips or audio files.
        subset: The part to take from a divided data set, or "all". A data set with folds has its last fold as "test".
            If only one of "validation" and "test" exists, it is used for both. An undivided source is returned whole.
    """
    parts = open_source(source)
    if subset == "all":
        return [clip for load in parts.values() for clip in load()]
    return _pick(source, parts, subset, timed=False)


def load_annotated(source: ClipSource, subset: Subset = "train") -> ListedClips:
    """The clips of a detection data set. No audio is read yet.

    Args:
        source: A table of events (filename, onset, offset, event_label) or tags (filename, event_labels); Label
            Studio's export; a folder of recordings with such files, or with Audacity labels or a Raven table for each
            (`a.txt` for `a.wav`), in which any other recording is unlabelled; a folder with two or three of those,
            named train, validation and test; the root of DESED, TUT Sound Events or AudioSet's strong labels; or
            anything `load_clips` takes, whose labels become tags.
        subset: The part to take from a divided data set.
    """
    return as_annotated(_pick(source, open_source(source, timed=True), subset, timed=True))


def load_background(source: ClipSource) -> list[Clip]:
    """The recordings of a source as clips that hold none of the classes, whatever labels the source gives them."""
    return [replace(clip, label=None, tags=(), events=()) for clip in load_clips(source)]


def is_divided(source: ClipSource) -> bool:
    """Whether a source comes with its own division into training and held-out clips."""
    return isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir() and len(open_source(source)) > 1


def open_source(source: ClipSource, timed: bool = False) -> Parts:
    """Recognise a source, and return its parts. With `timed`, their clips get the events in its label files."""
    if not isinstance(source, str | os.PathLike):
        return {"train": partial(_checked, source)}
    path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 (links keep their names)
    if not path.exists():
        raise DataError(f"{source} does not exist.")
    if not path.is_dir():
        return {"train": partial(recording_clips if path.suffix.lower() in AUDIO_SUFFIXES else file_clips, path, timed)}
    return _published(path, timed) or _divided_folder(path, timed) or {"train": partial(folder_clips, path, timed)}


def as_annotated(clips: list[Clip]) -> ListedClips:
    """Prepare clips for a detector or a tagger, by turning a label into a tag."""
    tagged = (replace(c, tags=(c.label,)) if c.label and clip_tags(c) is None else c for c in clips)
    return ListedClips(tagged, clips.missing if isinstance(clips, ListedClips) else ())


def clip_labels(clips: Iterable[Clip]) -> list[str]:
    """The sorted classes of the labelled clips. Two spellings that differ only in case or spacing are an error."""
    labels = sorted({clip.label for clip in clips if clip.label is not None})
    spellings: dict[str, str] = {}
    for label in labels:
        first = spellings.setdefault(" ".join(label.casefold().split()), label)
        if first != label and len(label) > 1:  # "A" and "a" may be two chords or letters
            raise DataError(f"The labels {first!r} and {label!r} look like one class. Spell them alike, or rename one.")
    return labels


def event_labels(clips: Iterable[Clip]) -> list[str]:
    """The sorted classes of the clips' events and tags. Two spellings of one class are an error."""
    return clip_labels(Clip("", label) for label in {label for clip in clips for label in clip_tags(clip) or ()})


def labelled(clips: Sequence[Clip]) -> list[Clip]:
    """Return the labelled clips, for a classifier. A single tag counts as a label. Refuse several tags, or events."""
    others = [clip for clip in clips if clip.label is None and clip_tags(clip)]
    if others := [clip for clip in others if clip.events or len(clip_tags(clip) or ()) > 1]:
        clip = max(others, key=lambda clip: len(clip_tags(clip) or ()))
        raise DataError(
            f"{clip.path or 'A clip'} has the {'events' if clip.events else 'tags'}"
            f" {', '.join(sorted(clip_tags(clip) or ()))}, and a classifier needs one label for each recording."
            f" Use a {'detection model' if clip.events else 'tagger'}, or give a table with the columns file and label"
            " and one class on each row."
        )
    named = (replace(clip, label=clip.tags[0]) if clip.label is None and clip.tags else clip for clip in clips)
    if found := [clip for clip in named if clip.label is not None]:
        return found
    raise _no_labels(clips)


def tagged(clips: Sequence[Clip]) -> list[Clip]:
    """Return the clips whose classes are known, for a tagger. A label counts as a tag. Some clip must have a class."""
    found = [clip for clip in as_annotated(list(clips)) if clip_tags(clip) is not None]
    if any(map(clip_tags, found)):
        return found
    raise _no_labels(clips)


def required_labels(clips: Iterable[Clip]) -> list[str]:
    """Return `event_labels`, or raise a `DataError` if there are none."""
    if labels := event_labels(clips):
        return labels
    raise DataError(
        "No recording has an annotated event. Give a table with the columns filename, onset, offset and event_label,"
        f" or put Audacity labels beside each recording under its name (a.txt for a.wav). {_NOT_PREDICTIONS}"
    )


def _no_labels(clips: Sequence[Clip]) -> DataError:
    return DataError(
        f"None of the {len(clips)} recordings has a label. Put each class in a folder of its own,"
        " or give a table with the columns file and label. A model's own output does not count."
    )


def _pick(source: ClipSource, parts: Parts, subset: Subset, timed: bool) -> list[Clip]:
    if subset not in get_args(Subset):
        raise DataError(f"subset is {subset!r}; choose from {', '.join(get_args(Subset))}.")
    name = subset if subset in parts else next(name for name in get_args(Subset)[::-1] if name in parts)
    clips = parts[name]()
    # Decoding is tuned on a detector's validation part, so that part and the test part must not replace each other.
    stands_in = name == "train" or (subset != "train" and (not timed or any(clip.label for clip in clips)))
    if name != subset and not stands_in:
        raise DataError(f"{source} has no {subset} part, only {' and '.join(parts)}.")
    if not clips:
        raise DataError(f"{source} holds no recordings.")
    return clips


def _published(root: Path, timed: bool) -> Parts:
    """Return the parts of a public data set in its official layout, or `{}` for any other folder."""

    def find(*patterns: str) -> Path | None:
        return next((path for pattern in patterns for path in root.glob(pattern)), None)

    if find(datasets.ESC50_TABLE):
        return _by_fold(datasets.esc50(root))
    if table := find("UrbanSound8[Kk].csv", "metadata/UrbanSound8[Kk].csv"):
        return _by_fold(file_clips(table, timed))
    if (table := find("meta.txt")) and find("evaluation_setup/*.txt"):
        return _by_fold(datasets.with_tut_folds(root, file_clips(table, timed)))
    if (datasets.tau_folder(root) / datasets.TAU_TABLE).exists():
        return {subset: partial(datasets.tau, root, subset) for subset in get_args(Subset) if subset != "validation"}
    if find(datasets.CAS_TABLE, f"metadata/{datasets.CAS_TABLE}"):
        return {"train": partial(datasets.cas2023, root)}
    if find(datasets.FSD50K_TABLES):
        return {subset: partial(datasets.fsd50k, root, subset) for subset in get_args(Subset)}
    audioset: dict[Subset, str] = {"train": "audioset_train_strong.tsv", "test": "audioset_eval_strong.tsv"}
    if tables := {subset: table for subset, name in audioset.items() if (table := find(name, f"*/{name}"))}:
        return {subset: partial(file_clips, table, timed) for subset, table in tables.items()}
    return {subset: partial(load_desed, root, parts) for subset, parts in desed_subsets(root).items()}


def _by_fold(clips: list[Clip]) -> Parts:
    last = max((clip.fold or 0 for clip in clips), default=0)
    training, test = ([clip for clip in clips if (clip.fold == last) == held] for held in (False, True))
    return {"train": training.copy, "test": test.copy} if training and test else {"train": clips.copy}


def _divided_folder(root: Path, timed: bool) -> Parts:
    """Return the parts of a folder with train/ and val/ or test/. If they hold no labels, they are class folders."""
    folders = datasets.subset_folders(root)

    @cache
    def load(folder: Path) -> ListedClips:
        clips = folder_clips(folder, timed, [other for other in folders.values() if other != folder])
        return ListedClips(datasets.with_contributors(clips), clips.missing)

    if any(clip_classes(clip) is not None for folder in folders.values() for clip in load(folder)):
        return {subset: partial(load, folder) for subset, folder in folders.items()}
    return {}


def _checked(source: Iterable[Clip | str | os.PathLike[str]]) -> list[Clip]:
    items = list(source) if isinstance(source, Iterable) else [source]
    clips = [Clip(item) if isinstance(item, str | os.PathLike) else item for item in items]
    for number, clip in enumerate(clips):
        if not isinstance(clip, Clip):
            raise DataError(f"Item {number} is a {type(clip).__name__}; give asczoo.Clip(audio, label) or a path.")
        if not isinstance(clip.label, str | None):
            raise DataError(f"Clip {number} has the label {clip.label!r}; labels are text.")
        if isinstance(clip.tags, str) or not all(isinstance(tag, str) for tag in clip.tags or ()):
            raise DataError(f"Clip {number} has the tags {clip.tags!r}; give a tuple of class names.")
        for event in clip.events or ():
            if not isinstance(event, Event) or not 0 <= event.onset <= event.offset < float("inf"):
                raise DataError(f"Clip {number} has {event!r}; give asczoo.Event(label, onset, offset), in seconds.")
    if not clips:
        raise DataError("The list of clips is empty.")
    return ListedClips(clips, source.missing) if isinstance(source, ListedClips) else clips
