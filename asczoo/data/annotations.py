"""Clips for detection: recordings with events (strong labels), with tags (weak labels) or with neither."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from asczoo.audio import AUDIO_SUFFIXES
from asczoo.data.clip import Clip, clip_tags
from asczoo.data.datasets import Subset, subset_folders
from asczoo.data.desed import desed_subsets, load_desed
from asczoo.data.listed import ANNOTATION_COLUMNS, ListedClips, table_clips
from asczoo.data.locating import audio_files, locate_files
from asczoo.data.sources import ClipSource, clip_labels, is_divided, load_clips
from asczoo.errors import DataError
from asczoo.event_tables import read_audacity
from asczoo.events import Event
from asczoo.tables import Table, read_table

_TIME_HEADER = re.compile(r"\b(onset|start|begin)[ _(\[]+(time[ _(\[]+)?(ms|milli|min|sample|frame)", re.IGNORECASE)


def load_annotated(source: ClipSource, subset: Subset = "train") -> ListedClips:
    """The clips of a detection data set. No audio is read yet.

    Args:
        source: A table of events (filename, onset, offset, event_label) or tags (filename, event_labels); a folder of
            recordings with such tables, or with an Audacity label file beside each (`a.txt` for `a.wav`), in which any
            other recording is unlabelled; a folder with two or three of those, named train, validation and test;
            the root of DESED; or anything `load_clips` takes, whose labels become tags.
        subset: The part to take from a source that comes divided.
    """
    if isinstance(source, ListedClips):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser().absolute()
        parts, folders = desed_subsets(path), _annotated_subsets(path)
        if (parts or folders) and subset not in (parts or folders):
            raise DataError(f"{path} has no {subset} part, only {' and '.join(parts or folders)}.")
        if parts:
            return load_desed(path, parts[subset])
        if clips := _from_path(folders.get(subset, path)):
            return ListedClips(clips)
    clips = load_clips(source, subset)
    for number, clip in enumerate(clips):
        _check(clip, number)
    return ListedClips(replace(c, tags=(c.label,)) if c.label and c.tags is None is c.events else c for c in clips)


def own_subsets(source: ClipSource) -> set[Subset]:
    """The subsets into which a source comes divided."""
    if not isinstance(source, str | os.PathLike):
        return set()
    path = Path(source).expanduser()
    return {*desed_subsets(path), *_annotated_subsets(path)} or ({"train", "test"} if is_divided(source) else set())


def event_labels(clips: Iterable[Clip]) -> list[str]:
    """The sorted classes of the clips' events and tags. Two spellings of one class are an error."""
    return clip_labels(Clip("", label) for label in {label for clip in clips for label in clip_tags(clip) or ()})


def required_labels(clips: Iterable[Clip]) -> list[str]:
    """`event_labels`, of which there must be some."""
    if labels := event_labels(clips):
        return labels
    raise DataError(
        "No recording has an annotated event. Give a table with the columns filename, onset, offset and event_label,"
        " or put Audacity labels beside each recording under its name (a.txt for a.wav)."
    )


def check_times(clip: Clip, seconds: float) -> None:
    """Refuse an event that starts well after its recording, of length `seconds`, has ended."""
    for event in clip.events or ():
        if event.onset > seconds + 1:
            raise DataError(
                f"{clip.path or 'A clip'} lasts {seconds:.1f} s, but has {event.label!r} starting at {event.onset:g}. "
                "Times are in seconds; is this the right file?"
            )


def _annotated_subsets(root: Path) -> dict[Subset, Path]:
    """The folders of a divided data set with annotations in it. Without any, "train" may be a class."""
    found = subset_folders(root, of_classes=False)
    return found if "train" in found and _from_path(found["train"]) else {}


def _from_path(path: Path) -> list[Clip]:
    """The clips that tables or Audacity files annotate; none if there are no such files."""
    if not path.exists():
        return []
    if not path.is_dir():
        if path.suffix.lower() in AUDIO_SUFFIXES:
            return [clip for _, clip in _from_audacity([path])]
        return list(_from_table(read_table(path, ("file",), ANNOTATION_COLUMNS), path.parent))
    recordings = audio_files(path)
    annotated: dict[Path | None, tuple[Path, Clip]] = {}
    for origin, clip in [*_from_tables(path), *_from_audacity(recordings)]:
        first, _ = annotated.setdefault(clip.path, (origin, clip))
        if first != origin:
            raise DataError(f"{first} and {origin} both annotate {clip.audio}. Move one, or give the path of a table.")
    unlabelled = [Clip(file) for file in recordings if file not in annotated]
    return [clip for _, clip in annotated.values()] + unlabelled if annotated else []


def _from_tables(folder: Path) -> Iterator[tuple[Path, Clip]]:
    for path in sorted([*folder.glob("*"), *folder.glob("[!._]*/*.[ctCT][sS][vV]")]):
        if path.suffix.lower() in (".csv", ".tsv") and not path.name.startswith(".") and path.stat().st_size:
            table = read_table(path, (), ("file", *ANNOTATION_COLUMNS))
            if "file" in table or "onset" in table:  # a table of events without file names is an error
                table = read_table(path, ("file",), ANNOTATION_COLUMNS)
                clips = _from_table(table, path.parent if audio_files(path.parent) else folder)
                yield from ((path, clip) for clip in clips)


def _from_table(table: Table, folder: Path) -> Iterator[Clip]:
    """The clips of a table of events or tags. Any other table gives none."""
    if not any(name in table for name in ("onset", "offset", "tags")):
        if "label" in table and _TIME_HEADER.search(table.path.read_text("utf-8-sig")[:1000]):
            raise DataError(f"{table.path} has times in another unit; give onset and offset columns in seconds.")
        return
    files = dict(zip(table.files(), locate_files(table, folder), strict=True))
    # Two spellings of a file's name are one recording.
    table = replace(table, columns=table.columns | {"file": [files[name].as_posix() for name in table.files()]})
    yield from (replace(clip, audio=Path(name)) for name, clip in table_clips(table).items())


def _from_audacity(recordings: list[Path]) -> Iterator[tuple[Path, Clip]]:
    for recording in recordings:
        names = (name + suffix for name in (recording.stem, recording.name) for suffix in (".txt", ".TXT"))
        if path := next(filter(Path.is_file, map(recording.with_name, names)), None):
            yield path, Clip(recording, events=read_audacity(path))


def _check(clip: Clip, number: int) -> None:
    if isinstance(clip.tags, str) or not all(isinstance(tag, str) for tag in clip.tags or ()):
        raise DataError(f"Clip {number} has the tags {clip.tags!r}; give a tuple of class names.")
    for event in clip.events or ():
        if not isinstance(event, Event) or not 0 <= event.onset <= event.offset < float("inf"):
            raise DataError(f"Clip {number} has {event!r}; give asczoo.Event(label, onset, offset), in seconds.")
