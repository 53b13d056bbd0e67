"""The public data sets, from their official layouts."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from asczoo.audio.searching import has_audio
from asczoo.data.clip import Clip, ListedClips
from asczoo.data.folders import class_folders
from asczoo.data.label_files import table_clips
from asczoo.data.locating import locate_files
from asczoo.errors import DataError
from asczoo.tables import Table, read_table

Subset = Literal["train", "validation", "test"]

TAU_SPLITS = (5, 10, 25, 50, 100)
CAS_LABELS = (
    "Bus",
    "Airport",
    "Metro",
    "Restaurant",
    "Shopping mall",
    "Public square",
    "Urban park",
    "Traffic street",
    "Construction site",
    "Bar",
)
ESC50_TABLE = "meta/esc50.csv"
CAS_TABLE = "ICME2024_ASC_dev_label.csv"
TAU_TABLE = "evaluation_setup/fold1_test.csv"
FSD50K_TABLES = "FSD50K.ground_truth"

_SUBSET_FOLDERS: dict[Subset, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing", "eval", "evaluation"),
}
# scene-city-location-segment[-second]-device.wav
_TAU_NAME = re.compile(r"[a-z_]+-(?P<group>[a-z]+-\d+)(-\d+){1,2}-(?P<device>[a-z]\d*)\.\w+")


def esc50(root: str | Path, folds: Iterable[int] = (1, 2, 3, 4, 5), esc10: bool = False) -> list[Clip]:
    """ESC-50, or its ten-class subset. Clips cut from one Freesound recording form a group."""
    folds = set(folds)
    if not folds or not folds <= {1, 2, 3, 4, 5}:
        raise DataError(f"ESC-50 has folds 1 to 5, not {sorted(folds)}.")
    table = read_table(Path(root, ESC50_TABLE), ("file", "label", "fold", "esc10", "group"))
    columns = table.text("label"), table.numbers("fold"), table.text("esc10"), table.text("group")
    return [
        Clip(Path(root, "audio", name).absolute(), label, group=group, fold=int(fold))
        for name, label, fold, in_ten, group in zip(table.files(), *columns, strict=True)
        if fold and fold in folds and (in_ten.lower() == "true" or not esc10)
    ]


def tau(root: str | Path, subset: Subset = "train", split: int = 100) -> list[Clip]:
    """TAU Urban Acoustic Scenes 2020 or 2022 Mobile, with each clip's device, and its location as the group.

    Args:
        root: The folder with audio/ and evaluation_setup/, or the one that the development set was unpacked into, such
            as soundata's `data_home`. The test clips of an evaluation release are unlabelled.
        subset: "train" or "test".
        split: The percentage of the training list, from DCASE 2024's split5.csv to split50.csv in split_setup/.
    """
    if subset not in ("train", "test") or split not in TAU_SPLITS:
        raise DataError(f"TAU has train and test subsets and the splits {TAU_SPLITS}, not {subset!r} and {split!r}.")
    if subset == "test":
        names = ["evaluation_setup/fold1_evaluate.csv", "split_setup/test.csv", TAU_TABLE]
    else:
        names = [f"{folder}split{split}.csv" for folder in ("split_setup/", "evaluation_setup/", "")]
        names = ["evaluation_setup/fold1_train.csv", *names] if split == 100 else names
    root = tau_folder(Path(root).absolute())
    table = _first_table(root, names, "TAU")
    if not (root / "audio").is_dir():
        raise DataError(f"{root} has no audio folder. Unpack all of TAU's archives into one place.")
    clips = []
    for name, label in zip(table.files(), table.text("label"), strict=True):
        match = _TAU_NAME.fullmatch(name.rpartition("/")[2])
        group, device = match.group("group", "device") if match else (None, None)
        clips.append(Clip(root / name, label or None, group=group, device=device))
    return clips


def tau_folder(root: Path) -> Path:
    """Return the folder of TAU's development set if the archives were unpacked into `root`, and otherwise `root`."""
    folders = [] if (root / TAU_TABLE).exists() else sorted(root.glob("TAU-urban-acoustic-scenes-*-mobile-development"))
    if len(folders) > 1:
        raise DataError(f"{root} holds {' and '.join(folder.name for folder in folders)}. Name one of these folders.")
    return folders[0] if folders else root


def cas2023(root: str | Path) -> list[Clip]:
    """The CAS 2023 development set. Its table is in `root`, with the audio anywhere below. 80% is unlabelled."""
    table = _first_table(Path(root), [CAS_TABLE, f"metadata/{CAS_TABLE}"], "CAS 2023")
    return [
        Clip(path, label or None) for path, label in zip(locate_files(table, root), table.text("label"), strict=True)
    ]


def cochlscene(root: str | Path, subset: Subset = "train") -> list[Clip]:
    """CochlScene, or any set with class folders under Train, Val and Test. CochlScene's contributors are the groups."""
    folder = subset_folders(Path(root)).get(subset)
    if folder is None:
        raise DataError(f"{root} has no {subset} folder with a folder for each class in it.")
    return with_contributors(class_folders(folder))


def with_contributors(clips: list[Clip]) -> list[Clip]:
    """The clips, grouped by the contributor if their file names give one as CochlScene's do."""
    users = [re.search(r"_(user\d+)_", Path(str(clip.audio)).name) for clip in clips]
    return [replace(clip, group=user[1]) if user else clip for clip, user in zip(clips, users, strict=True)]


def fsd50k(root: str | Path, subset: Subset = "train") -> list[Clip]:
    """FSD50K, with each clip's classes as tags. Its uploader is the group if FSD50K.metadata/ is there.

    Args:
        root: The folder with FSD50K.ground_truth/, FSD50K.dev_audio/ and FSD50K.eval_audio/.
        subset: "train" and "validation" are the two parts of the dev set, and "test" is the eval set.
    """
    if subset not in get_args(Subset):
        raise DataError(f"FSD50K has train, validation and test subsets, not {subset!r}.")
    root, part = Path(root).absolute(), "eval" if subset == "test" else "dev"
    table = read_table(root / FSD50K_TABLES / f"{part}.csv", ("file", "tags"), ("split",))
    table = table.where((split == "val") == (subset == "validation") for split in table.text("split"))
    details = root / "FSD50K.metadata" / f"{part}_clips_info_FSD50K.json"
    try:
        uploads = json.loads(details.read_bytes()) if details.is_file() else {}
    except ValueError as error:
        raise DataError(f"{details} is damaged: {error}.") from None
    clips = table_clips(table, timed=False)
    return [
        replace(clips[name], audio=path, group=uploads.get(name, {}).get("uploader"))
        for name, path in zip(table.files(), locate_files(table, root / f"FSD50K.{part}_audio"), strict=True)
    ]


def with_tut_folds(root: Path, clips: ListedClips) -> ListedClips:
    """The clips of a TUT data set, each with the fold whose test list in evaluation_setup/ names it."""
    folds: dict[str, int] = {}
    for path in root.glob("evaluation_setup/*.txt"):
        if fold := re.search(r"fold(\d+)_(test|evaluate)$", path.stem):
            folds |= {Path(name).name: int(fold[1]) for name in read_table(path, ("file",), headed=False).files()}
    return ListedClips(replace(clip, fold=folds.get(Path(str(clip.audio)).name)) for clip in clips)


def subset_folders(root: Path) -> dict[Subset, Path]:
    """Return the folders of the subsets, if several hold audio. A single folder named "train" may be a class."""
    found = {
        subset: folder
        for folder in sorted(root.glob("*"))
        for subset, names in _SUBSET_FOLDERS.items()
        if folder.name.lower() in names and has_audio(folder)
    }
    return found if len(found) > 1 else {}


def _first_table(root: Path, names: list[str], dataset: str) -> Table:
    for name in names:
        if (root / name).is_file():
            return read_table(root / name, ("file",), ("label",))
    raise DataError(f"{root / names[0]} is missing; it is one of the official lists of {dataset}.")


TAU_LABELS = (
    "airport",
    "bus",
    "metro",
    "metro_station",
    "park",
    "public_square",
    "shopping_mall",
    "street_pedestrian",
    "street_traffic",
    "tram",
)
