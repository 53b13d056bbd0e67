"""Turn whatever a user has (a folder, a table, an official data set, clips in memory) into a list of clips."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

from asczoo.audio import AUDIO_SUFFIXES
from asczoo.data import datasets
from asczoo.data.clip import Clip
from asczoo.data.datasets import Subset
from asczoo.data.folders import class_folders
from asczoo.data.locating import locate_files
from asczoo.errors import DataError
from asczoo.tables import HeaderError, read_table

ClipSource = str | os.PathLike[str] | Iterable[Clip | str | os.PathLike[str]]
"""A folder, a table, or a list of clips or audio files."""

_LABEL_TABLES = ("labels", "metadata", "meta")


def load_clips(source: ClipSource, subset: Subset = "train") -> list[Clip]:
    """The clips of a data set. No audio is read yet.

    Args:
        source: A folder per class; a table with a file column and optional label, group and device columns; a folder
            with such a table; the root of TAU, CAS 2023, CochlScene or ESC-50; or a list of clips or audio files.
        subset: The part to take from a source that comes divided. For ESC-50, "train" is folds 1 to 4 and "test" is
            fold 5. "validation" and "test" stand in for each other if there is only one. Other sources come whole.
    """
    if subset not in get_args(Subset):
        raise DataError(f"subset is {subset!r}; choose from {', '.join(get_args(Subset))}.")
    if isinstance(source, str | os.PathLike):
        clips = _from_path(Path(source).expanduser(), subset)
        if not clips:
            raise DataError(f"{source} holds no recordings.")
        return clips
    items = list(source) if isinstance(source, Iterable) else [source]
    clips = [Clip(item) if isinstance(item, str | os.PathLike) else item for item in items]
    for number, clip in enumerate(clips):
        if not isinstance(clip, Clip):
            raise DataError(f"Item {number} is a {type(clip).__name__}; give asczoo.Clip(audio, label) or a path.")
        if not isinstance(clip.label, str | None):
            raise DataError(f"Clip {number} has the label {clip.label!r}; labels are text.")
    if not clips:
        raise DataError("The list of clips is empty.")
    return clips


def is_divided(source: ClipSource) -> bool:
    """Whether a source comes with its own division into training and held-out clips."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source).expanduser()
    lists = (path / datasets.ESC50_TABLE, path / datasets.TAU_TABLE)
    return any(map(Path.exists, lists)) or bool(datasets.subset_folders(path))


def clip_labels(clips: Iterable[Clip]) -> list[str]:
    """The sorted classes of the labelled clips. Two spellings that differ only in case or spacing are an error."""
    labels = sorted({clip.label for clip in clips if clip.label is not None})
    spellings: dict[str, str] = {}
    for label in labels:
        first = spellings.setdefault(" ".join(label.casefold().split()), label)
        if first != label and len(label) > 1:  # "A" and "a" may be two chords or letters
            raise DataError(f"The labels {first!r} and {label!r} look like one class. Spell them alike, or rename one.")
    return labels


def _from_path(path: Path, subset: Subset) -> list[Clip]:
    if not path.exists():
        raise DataError(f"{path} does not exist.")
    if not path.is_dir():
        return [Clip(path)] if path.suffix.lower() in AUDIO_SUFFIXES else _from_table(path)
    if (path / datasets.ESC50_TABLE).exists():
        return datasets.esc50(path, (1, 2, 3, 4) if subset == "train" else (5,))
    if (path / datasets.TAU_TABLE).exists():
        return datasets.tau(path, "train" if subset == "train" else "test")
    if (path / datasets.CAS_TABLE).exists() or (path / "metadata" / datasets.CAS_TABLE).exists():
        return datasets.cas2023(path)
    if folders := datasets.subset_folders(path):
        other: Subset = "test" if subset == "validation" else "validation"
        return datasets.cochlscene(path, subset if subset in folders or subset == "train" else other)
    clips = class_folders(path)
    table = _label_table(path, has_class_folders=len({clip.label for clip in clips} - {None}) > 1)
    return _from_table(table) if table else clips


def _label_table(folder: Path, has_class_folders: bool) -> Path | None:
    """The table that labels a folder. Beside class folders, only one with a telling name counts."""
    files = [path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in (".csv", ".tsv")]
    named = [path for path in files if path.stem.lower() in _LABEL_TABLES]
    if len(named) == 1 and not has_class_folders:
        return named[0]  # whatever is wrong with it is worth an error
    tables = []
    for path in named if named or has_class_folders else files:
        with suppress(HeaderError):
            read_table(path, ("file", "label"))
            tables.append(path)
    if len(tables) > 1:
        raise DataError(f"{folder} has several tables, {tables[0].name} and {tables[1].name}. Give the path of one.")
    return tables[0] if tables else None


def _from_table(path: Path) -> list[Clip]:
    table = read_table(path, ("file",), ("label", "group", "device"))
    rows = zip(locate_files(table), table.text("label"), table.text("group"), table.text("device"), strict=True)
    clips: dict[Path, Clip] = {}
    for index, (file, label, group, device) in enumerate(rows):
        clip = Clip(file, label or None, group=group or None, device=device or None)
        first = clips.setdefault(file, clip)
        if (first.label, first.group) != (clip.label, clip.group):
            raise table.error(index, f"{file.name} is listed above with another label or group; it can have one.")
    return list(clips.values())


def labelled(clips: Sequence[Clip]) -> list[Clip]:
    """The clips that have a label; there must be some."""
    if found := [clip for clip in clips if clip.label is not None]:
        return found
    raise DataError(
        f"None of the {len(clips)} recordings has a label. Put each class in a folder of its own,"
        " or give a table with the columns file and label."
    )
