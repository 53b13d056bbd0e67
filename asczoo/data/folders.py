"""Clips from a folder per class."""

import unicodedata
from collections import defaultdict
from pathlib import Path

from asczoo.data.clip import Clip
from asczoo.data.locating import audio_files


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
