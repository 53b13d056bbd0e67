"""DESED, the data of DCASE Task 4."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from asczoo.audio.searching import audio_files
from asczoo.data.clip import ListedClips
from asczoo.data.datasets import Subset
from asczoo.data.label_files import COLUMNS, table_clips
from asczoo.errors import DataError
from asczoo.tables import read_table

#: The possible paths of each part's table, under the root or its metadata folder. The first that exists is read.
DESED_PARTS = {
    "synthetic": ("train/synthetic2*_train/soundscapes.tsv", "train/synthetic.tsv", "synthetic/synthetic.tsv"),
    "weak": ("train/weak.tsv",),
    "unlabelled": ("train/unlabel_in_domain.tsv",),
    "audioset_strong": ("train/audioset_strong.tsv",),
    "synthetic_validation": ("validation/synthetic2*_validation/soundscapes.tsv",),
    "validation": ("validation/validation.tsv",),
    "public": ("eval/public.tsv",),
}
# As in the challenge, synthetic clips are for validation, and the real clips called "validation" are the test set.
_SUBSETS: dict[Subset, tuple[str, ...]] = {
    "train": ("synthetic", "weak", "unlabelled"),
    "validation": ("synthetic_validation",),
    "test": ("validation",),
}
_YOUTUBE_NAME = re.compile(r"Y?([\w-]{11})_[\d.]+_[\d.]+\.\w+")


def load_desed(root: str | Path, parts: Iterable[str] = _SUBSETS["train"]) -> ListedClips:
    """Load parts of DESED. Every copy lacks some clips; those are left out, and lower the `coverage` of the result.

    Args:
        root: The folder with metadata/ and audio/. The synthetic clips may also be under dcase_synth/ there.
        parts: Names from `DESED_PARTS`. The clips of one YouTube video form a group.
    """
    root = Path(root).expanduser().absolute()
    folders: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in audio_files(root):
        if path.stat().st_size:  # A failed download leaves an empty file.
            folders[path.parent.relative_to(root)][path.stem] = path
    everywhere = {stem: path for folder in sorted(folders, reverse=True) for stem, path in folders[folder].items()}
    clips = ListedClips()
    for part in [parts] if isinstance(parts, str) else parts:
        if part not in DESED_PARTS:
            raise DataError(f"The parts of DESED are {', '.join(DESED_PARTS)}, not {part!r}.")
        table = _find_table(root, part)
        if table is None:
            raise DataError(f"{root} has no metadata/{DESED_PARTS[part][0]}, which lists DESED's {part} clips.")
        listed = table_clips(read_table(table, ("file",), COLUMNS), timed=True)
        stems = {name: Path(name).stem for name in listed}
        is_synthetic = part.startswith("synthetic")
        files = _synthetic_files(folders, table.relative_to(root), set(stems.values())) if is_synthetic else everywhere
        for name, clip in listed.items():
            if stems[name] in files:
                video = _YOUTUBE_NAME.fullmatch(name)
                clips.append(replace(clip, audio=files[stems[name]], group=video[1] if video else None))
            else:
                clips.missing.append(name)
    if not clips:
        raise DataError(f"None of the {len(clips.missing)} clips that DESED lists has audio under {root}.")
    return clips


def desed_subsets(root: Path) -> dict[Subset, list[str]]:
    """Return the parts of each subset that have a table under `root`. The result is empty if it is not DESED."""
    found = {subset: [part for part in parts if _find_table(root, part)] for subset, parts in _SUBSETS.items()}
    return {subset: parts for subset, parts in found.items() if parts}


def _find_table(root: Path, part: str) -> Path | None:
    patterns = (f"{folder}{name}" for name in DESED_PARTS[part] for folder in ("metadata/", "*/metadata/", ""))
    return next((path for pattern in patterns for path in sorted(root.glob(pattern), reverse=True)), None)


def _synthetic_files(folders: dict[Path, dict[str, Path]], table: Path, stems: set[str]) -> dict[str, Path]:
    """Return the files of a synthetic set, from the folder whose path is most like that of its table.

    All synthetic sets number their clips from 0, so a file name alone does not identify a clip.
    """

    def is_held_out(path: Path) -> bool:
        return any(word.startswith(("valid", "eval")) for word in words(path))

    def words(path: Path) -> set[str]:
        return set(re.split(r"[\W_]+", path.as_posix().lower()))

    def likeness(folder: Path) -> tuple[int, int, int]:
        return len(words(folder) & words(table)), len(stems & folders[folder].keys()), -len(str(folder))

    candidates = [f for f in folders if is_held_out(f) == is_held_out(table) and stems & folders[f].keys()]
    return folders[max(candidates, key=likeness)] if candidates else {}


DESED_LABELS = (
    "Alarm_bell_ringing",
    "Blender",
    "Cat",
    "Dishes",
    "Dog",
    "Electric_shaver_toothbrush",
    "Frying",
    "Running_water",
    "Speech",
    "Vacuum_cleaner",
)
