"""Clips from a folder: labelled by the label files in it, or else by a folder for each class."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from asczoo.audio.searching import audio_files, has_audio, walk
from asczoo.data.clip import Clip, ListedClips, clip_classes
from asczoo.data.label_files import (
    check_time_unit,
    first_text,
    is_annotation,
    located_clips,
    model_outputs,
    open_label_file,
    recording_clip,
)
from asczoo.data.locating import Finder
from asczoo.errors import DataError
from asczoo.event_tables import read_unheaded
from asczoo.tables import Table, read_table

_TABLES = {".csv", ".tsv"}
_READABLE = {*_TABLES, ".txt", ".ann", ".lab", ".json"}
_OTHER_ANNOTATIONS = {".textgrid", ".eaf", ".jams", ".rttm", ".svl"}
_WORKBOOKS = {".xlsx", ".xls", ".ods", ".numbers", ".parquet"}
_SUFFIXES = {*_READABLE, *_OTHER_ANNOTATIONS, *_WORKBOOKS, ".jsonl", ".yaml", ".yml", ".xml"}
_TABLE_NAMES = ("labels", "metadata", "meta")
_ABOUT_LABELS = re.compile("label|annotat|truth|selections", re.IGNORECASE)
_ABOUT_SOURCES = re.compile("readme|licen[cs]e|credits|attribution", re.IGNORECASE)
_NAME_ENDING = re.compile(r"((\.Table\.\d+)?\.selections|[._ -](labels?|annotations?))$", re.IGNORECASE)
_TIMES = re.compile(r'(?im)^\d[\d.,:]*\s+\d[\d.,:]*\s|(onset|start|begin).{0,12}[\t,;]\W*(offset|end)|"(onset|start)":')
_HELD_OUT = re.compile(r"(?<![a-z])(test|eval|val|valid)(ing|u?ation)?(?![a-z])")


def class_folders(root: str | Path) -> list[Clip]:
    """One clip for each audio file, labelled with its top folder. Files directly in `root` are unlabelled.

    Where a class is divided into subfolders, each is a group: the recordings in it stay on one side of a split.
    """
    root = Path(root).absolute()
    files = [(path, path.parts[len(root.parts) : -1]) for path in audio_files(root)]
    places = defaultdict(set)
    for _, folders in files:
        places[folders[:1]].add(folders[1:2])
    return [
        Clip(
            path,
            label=unicodedata.normalize("NFC", folders[0]).strip() if folders else None,
            group=folders[1] if len(folders) > 1 and len(places[folders[:1]]) > 1 else None,
        )
        for path, folders in files
    ]


def folder_clips(root: Path, timed: bool, other_parts: Sequence[Path] = ()) -> ListedClips:
    """Return the clips in a folder. Label files take priority over folder names. Predictions are ignored.

    With `timed`, for detection, files with times or tags take priority over those with one class per recording. If the
    folder is one part of a divided data set, the tables beside it count too, except those named after the
    `other_parts`.
    """
    by_folder = {Path(str(clip.audio)): clip for clip in class_folders(root)}
    finder, holds_audio = cache(Finder), cache(has_audio)
    paths = sorted(walk(root, _SUFFIXES))
    for path in sorted(root.parent.glob("[!.]*.[ctCT][sS][vV]")) if other_parts else ():
        if not any(part.name.lower() in re.split(r"[\W_]", path.stem.lower()) for part in other_parts):
            paths.append(path)
    tables = _choose(root, list(_label_files(paths, finder(root), timed)), timed)
    listed: dict[Path, tuple[Path, Clip]] = {}
    missing = []
    for table, recordings in tables:
        if "file" in table and (table or not recordings):
            is_ours = root.name.lower() in table.path.stem.lower() and table.path.parent == root.parent
            folder = root if is_ours or not holds_audio(table.path.parent) else table.path.parent
            clips = located_clips(table, finder(folder), timed)
        else:
            clips = ListedClips(recording_clip(table, recording) for recording in recordings)
        missing += clips.missing
        for clip in (clip for clip in clips if not any(map(Path(str(clip.audio)).is_relative_to, other_parts))):
            first, _ = listed.setdefault(Path(str(clip.audio)), (table.path, clip))
            if first != table.path:
                raise DataError(f"{first} and {table.path} both annotate {clip.audio}. Move one, or give its path.")
    classes = {name.casefold() for _, clip in listed.values() for name in clip_classes(clip) or ()}
    folders = {clip.label.casefold() for clip in by_folder.values() if clip.label}
    clips = ListedClips((clip for _, clip in listed.values()), missing)
    if timed and any(is_annotation(table) for table, _ in tables):
        return ListedClips([*clips, *(Clip(path) for path in by_folder if path not in listed)], missing)
    lists = [table for table, recordings in tables if not recordings and ("label" in table or "tags" in table)]
    if (classes or lists) and (not classes & folders or any(t.path.stem.lower() in _TABLE_NAMES for t in lists)):
        return clips
    for path, (origin, clip) in listed.items():  # the folders are the classes, and the files may add groups
        known, said = by_folder.get(path, clip), clip_classes(clip)
        if said and known.label and known.label.casefold() not in map(str.casefold, said):
            raise DataError(
                f"{origin} says that {path} is {min(said)!r}, but its folder says {known.label!r}."
                " Give the table's path to use it, or move it away to use the folders."
            )
        by_folder[path] = replace(clip, label=known.label or clip.label, group=clip.group or known.group)
    return ListedClips(by_folder.values())


def file_clips(path: Path, timed: bool) -> ListedClips:
    """The clips of a label file whose path was given."""
    if model_outputs([path]):
        raise DataError(f"{path} holds a model's predictions, which are not labels until somebody has corrected them.")
    table, finder = open_label_file(path), Finder(path.parent)
    if table is None:  # a list of unlabelled files, or an error that names what is wrong
        table = read_table(path, ("file",), ("label", "group", "device", "fold"))
    if timed:
        check_time_unit(table)
    if "file" in table:
        return located_clips(table, finder, timed)
    return ListedClips(recording_clip(table, recording) for recording in _recordings(path, finder, needed=True))


def recording_clips(path: Path, timed: bool) -> list[Clip]:
    """The clip of a recording whose path was given. With `timed`, it gets the events of the label file beside it."""
    endings = (".txt", ".TXT", f"{path.suffix}.txt", ".Table.1.selections.txt") if timed else ()
    beside = [file for ending in endings if (file := path.with_name(path.stem + ending)).is_file()]
    if not beside or model_outputs(beside[:1]):
        return [Clip(path)]
    table = open_label_file(beside[0])
    return [recording_clip(read_unheaded(beside[0]) if table is None else table, path)]


def _label_files(paths: list[Path], finder: Finder, timed: bool) -> Iterator[tuple[Table, list[Path]]]:
    """Yield the label files among `paths`, each with the recordings it is named after. Refuse unknown formats."""
    paths = [path for path in paths if path.is_file() and not _ABOUT_SOURCES.match(path.name)]
    outputs = model_outputs([path for path in paths if path.suffix.lower() in _READABLE])
    for path in (path for path in paths if path not in outputs):
        suffix, recordings = path.suffix.lower(), _recordings(path, finder)
        table = open_label_file(path) if suffix in _READABLE else None
        is_beside = bool(recordings) and recordings[0].parent == path.parent
        if table is not None and "file" in table:
            if timed:
                check_time_unit(table)
            yield table, recordings
        elif table is not None:
            if is_beside or any(map(str.isalpha, "".join(table.text("label")))) or "selection" in table:
                yield table, _recordings(path, finder, needed=True)  # numbers alone may be any measurement
        elif recordings and suffix in (".txt", ".ann", ".lab") and not first_text(path):
            yield read_unheaded(path), recordings
        elif (timed and is_beside and suffix == ".txt") or _seems_to_label(path, finder, bool(recordings)):
            if suffix in (*_TABLES, ".txt"):  # this call raises an error that names the cause
                read_table(path, ("onset", "offset", "label") if recordings else ("file", "label"))
            raise DataError(
                f"{path} seems to hold labels in a format that asczoo cannot read. Save them as a CSV table with file"
                " and label columns (and onset and offset for events), or move the file out of the folder."
            )


def _recordings(path: Path, finder: Finder, needed: bool = False) -> list[Path]:
    """Find the recordings that a label file is named after: beside it, or else in the folders most like its own."""
    for name in dict.fromkeys([path.stem, _NAME_ENDING.sub("", path.stem) or path.stem]):
        matches = finder.matches(path.with_name(name).as_posix())
        if len({match.parent for match in matches}) == 1 and path not in matches:
            return matches
    if needed:
        raise DataError(
            f"{path} has times, but no file column, and no single recording has its name (a.txt for a.wav)."
        )
    return []


def _seems_to_label(path: Path, finder: Finder, has_recording: bool) -> bool:
    """Whether a file in no known format has times, or says more about the recordings than their folders do."""
    suffix, is_named = path.suffix.lower(), bool(_ABOUT_LABELS.search(path.stem))
    is_telling = is_named or path.stem.lower() in _TABLE_NAMES
    if suffix in _OTHER_ANNOTATIONS or suffix in _WORKBOOKS:
        return is_telling or suffix in _OTHER_ANNOTATIONS
    text = first_text(path)
    if not text:  # a failed export leaves an empty file
        return is_telling and suffix in _TABLES
    if has_recording:
        return bool(_TIMES.search(text)) and '"model":' not in text  # that would be `asczoo predict --json`
    for line in text.split("\n") if is_telling or suffix in _TABLES else ():
        cells = [
            cell.strip().replace("\\", "/") for cell in re.split(r'[\t,;|"{}<>]|: |(?<=\.\w{3}) ', line) if cell.strip()
        ]
        named = {cell: files[0] for cell in cells if (files := finder.matches(cell))}
        others = [cell for cell in cells if cell not in named]
        folders = {folder for file in named.values() for folder in file.parts[len(finder.folder.parts) : -1]}
        is_informative = is_named or suffix not in _TABLES or any(re.search(r"[^\W\d]{2}", cell) for cell in others)
        if named and others and is_informative and not folders.intersection(others):
            return True
    return False


def _choose(root: Path, found: list[tuple[Table, list[Path]]], timed: bool) -> list[tuple[Table, list[Path]]]:
    """The label files that suit the task. Tables that may be alternatives or parts of a split are not merged."""
    labelling = [(table, recordings) for table, recordings in found if {"label", "tags", "onset"} & set(table.columns)]
    found = [pair for pair in labelling if is_annotation(pair[0]) == timed] or labelling or found
    lists = [table for table, recordings in found if not recordings]
    if any(table.path.stem.lower() in _TABLE_NAMES and not is_annotation(table) for table in lists):
        found = [pair for pair in found if pair[0].path.stem.lower() in _TABLE_NAMES]
        lists = [table for table, _ in found]
    held = [table for table in lists if _HELD_OUT.search(table.path.stem.lower())]
    plain = [table for table in lists if not is_annotation(table)]
    if (held and len(lists) > 1) or len({table.path.parent for table in plain}) < len(plain):
        raise DataError(f"{root} has several tables, {lists[0].path} and {lists[1].path}. Give the path of one.")
    return found
