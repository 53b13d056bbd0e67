"""Find audio files: all those in a folder, or those that a table names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from asczoo.audio import AUDIO_SUFFIXES
from asczoo.errors import DataError
from asczoo.tables import Table

_SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")


def audio_files(folder: str | Path) -> list[Path]:
    """The audio files at any depth under `folder`, sorted. Hidden files and other kinds of file are left out."""
    return sorted(_walk(Path(folder), ()), key=lambda path: path.parts)


def locate_files(table: Table, folder: str | Path | None = None) -> list[Path]:
    """The audio file of each row. Names are relative to `folder`, by default the table's own.

    A name that does not exist as written is looked for under `folder`, so it may lack its folders or extension, or
    be a path from another computer.

    Raises:
        DataError: Lists every row whose file is missing, or could be one of several.
    """
    root = Path(folder or table.path.parent).absolute()
    names = table.files()
    paths = {name: root / name for name in names}
    lost = {name for name, path in paths.items() if not os.path.isfile(path)}  # noqa: PTH113 (never raises)
    by_name = defaultdict(list)
    for path in audio_files(root) if lost else []:
        for name in {_fold(path.name), _fold(path.stem)}:
            by_name[name].append(path)
    problems = []
    for row, name in zip(table.rows, names, strict=True):
        if name in lost:
            lost.remove(name)
            matches = _matches(name, by_name[_fold(name.rpartition("/")[2])])
            if len(matches) == 1:
                paths[name] = matches[0]
            else:
                cause = f"could be {matches[0]} or {matches[1]}" if matches else "was not found"
                problems.append(f"row {row}: {name} {cause}")
    if len(problems) == len(paths) > 3:
        raise DataError(f"None of the {len(paths)} files in {table.path} can be found under {root}; {problems[0]}.")
    if problems:
        raise DataError("\n  ".join([f"{table.path} names files that cannot be found under {root}:", *problems]))
    return [paths[name] for name in names]


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # a link back to a folder above
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(_SYSTEM_PREFIXES)]
    except OSError as error:
        raise DataError(f"Cannot read {folder}: {error.strerror}.") from None
    for entry in entries:
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*ancestors, real))
        elif entry.name[entry.name.rfind(".") :].lower() in AUDIO_SUFFIXES:
            yield folder / entry.name


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _matches(name: str, candidates: list[Path]) -> list[Path]:
    """The candidates whose folders agree with the name's: all of a relative name's, the most of an absolute one's."""
    folders = [part for part in reversed(_fold(name).split("/")[:-1]) if part not in ("", ".", "..")]

    def agreement(path: Path) -> int:
        pairs = zip(folders, map(_fold, reversed(path.parts[:-1])), strict=False)
        return next((depth for depth, (ours, theirs) in enumerate(pairs) if ours != theirs), len(folders))

    needed = max(map(agreement, candidates), default=0) if re.match(r"/|~|[A-Za-z]:/", name) else len(folders)
    return [path for path in candidates if agreement(path) >= needed]
