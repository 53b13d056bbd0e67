import csv
import shutil
from collections import Counter

import pytest

from asczoo.data import CAS_LABELS, cas2023, cochlscene, esc50, load_clips, tau
from asczoo.errors import DataError
from tests.stand_ins import listed_names, write_cas, write_cochlscene, write_rows, write_tau


def test_tau(tmp_path):
    root = write_tau(tmp_path)
    first = tau(root)[0]
    assert (first.path.is_file(), first.label, first.group, first.device) == (True, "airport", "lisbon-70", "a")
    assert [len(clips) for clips in (load_clips(root), tau(root, split=5), load_clips(root, "test"))] == [18, 12, 9]
    with pytest.raises(DataError, match=r"split10\.csv is missing"):
        tau(root, split=10)
    with pytest.raises(DataError, match="splits"):
        tau(root, split=7)
    (root / "evaluation_setup/fold1_evaluate.csv").unlink()
    assert {clip.label for clip in tau(root, "test")} == {None}


def test_tau_in_the_folder_that_it_was_unpacked_into(tmp_path):
    """soundata leaves the evaluation set beside the development set, and a user may leave the archives there."""
    development = write_tau(tmp_path / "TAU-urban-acoustic-scenes-2022-mobile-development")
    write_tau(tmp_path / "TAU-urban-acoustic-scenes-2023-mobile-evaluation")
    (tmp_path / f"{development.name}.audio.1.zip").touch()
    for clips, count in ((load_clips(tmp_path), 18), (tau(tmp_path, split=5), 12), (load_clips(tmp_path, "test"), 9)):
        assert len(clips) == count and all(clip.path.parents[1] == development and clip.label for clip in clips)
    write_tau(tmp_path / "TAU-urban-acoustic-scenes-2020-mobile-development")
    with pytest.raises(DataError, match=r"2020-mobile-development and TAU.*2022.*Name one"):
        load_clips(tmp_path)


def test_cas_keeps_its_unlabelled_rows(tmp_path):
    labels = Counter(clip.label for clip in load_clips(write_cas(tmp_path)))
    assert labels == {"Bus": 3, "Airport": 3, "Urban park": 3, None: 6}


def test_cochlscene(tmp_path):
    root = write_cochlscene(tmp_path)
    assert [(clip.label, clip.group) for clip in cochlscene(root, "validation")] == [
        ("Cafe", "user10"),
        ("Car", "user10"),
    ]
    assert (len(load_clips(root)), load_clips(root, "test")[0].path.parts[-3]) == (4, "Test")


def test_esc50(tmp_path):
    rows = [[f"{fold}.wav", f"{fold}", "0", "dog", str(fold < 3), f"00{fold}", "A"] for fold in range(1, 6)]
    header = ["filename", "fold", "target", "category", "esc10", "src_file", "take"]
    write_rows(tmp_path / "meta/esc50.csv", [header, *rows], ",")
    assert [(clip.label, clip.group) for clip in esc50(tmp_path, (2, 3), esc10=True)] == [("dog", "002")]
    assert (len(load_clips(tmp_path)), load_clips(tmp_path, "test")[0].path) == (4, tmp_path / "audio/5.wav")
    with pytest.raises(DataError, match="folds 1 to 5"):
        esc50(tmp_path, [0])


def test_the_real_esc50(shared_data):
    assert set(Counter(clip.label for clip in esc50(shared_data / "esc50")).values()) == {40}
    assert len(esc50(shared_data / "esc50", [5], esc10=True)) == 80


@pytest.mark.parametrize(
    ("year", "sizes"),
    [("2020", {100: 13_962}), ("2022", {5: 6_980, 10: 13_960, 25: 34_900, 50: 69_800, 100: 139_620})],
)
def test_the_real_tau_lists_agree_with_their_metadata(lists, tmp_path, year, sizes):
    root = shutil.copytree(lists / f"tau{year}", tmp_path / "tau")
    (root / "audio").mkdir()
    with (root / "meta.csv").open() as file:
        facts = {row[0].removeprefix("audio/"): tuple(row[1:]) for row in csv.reader(file, delimiter="\t")}
    splits = {split: tau(root, split=split) for split in sizes}
    assert {split: len(clips) for split, clips in splits.items()} == sizes
    for clip in splits[100] + tau(root, "test"):
        assert (clip.label, clip.group, clip.device) == facts[clip.audio.name]


def test_the_real_cas_list(lists, tmp_path):
    root = shutil.copytree(lists / "cas2023", tmp_path / "cas")
    (root / "dev").mkdir()
    for name in listed_names(root / "ICME2024_ASC_dev_label.csv", ","):
        (root / "dev" / f"{name}.wav").touch()
    labels = Counter(clip.label for clip in cas2023(root))
    assert (labels.pop(None), labels.total(), set(labels)) == (6_960, 1_740, set(CAS_LABELS))
