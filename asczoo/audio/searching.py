"""Find the audio files under a folder."""

import os
from collections.abc import Container, Iterator
from pathlib import Path

from asczoo.audio.formats import AUDIO_SUFFIXES, is_recording
from asczoo.errors import DataError

_SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")


def audio_files(folder: str | Path) -> list[Path]:
    """The audio files at any depth under `folder`, sorted. Hidden files and other kinds of file are left out."""
    return sorted(filter(is_recording, walk(Path(folder), AUDIO_SUFFIXES)), key=lambda path: path.parts)


def has_audio(folder: Path) -> bool:
    """Whether there is an audio file at any depth under `folder`."""
    return folder.is_dir() and any(map(is_recording, walk(folder, AUDIO_SUFFIXES)))


def walk(folder: Path, suffixes: Container[str], ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files with one of the lower-case `suffixes` at any depth under `folder`, without the hidden ones."""
    real = folder.resolve()
    if real in ancestors:  # a link back to a folder above
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(_SYSTEM_PREFIXES)]
    except OSError as error:
        raise DataError(f"Cannot read {folder}: {error.strerror}.") from None
    for entry in entries:
        if entry.is_dir():
            yield from walk(folder / entry.name, suffixes, (*ancestors, real))
        elif entry.name[entry.name.rfind(".") :].lower() in suffixes:
            yield folder / entry.name
