import numpy as np
import pytest

from asczoo.data import Clip, clip_labels, load_clips
from asczoo.errors import DataError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def summary(clips, root):
    return [(clip.path.relative_to(root).as_posix(), clip.label, clip.group) for clip in clips]


def test_a_folder_per_class_with_strays(tmp_path):
    touch(tmp_path, "NA/a.WAV", "001/b.m4a", "cafe\u0301/c.flac", "loose.wav", "results.csv", "notes/todo.txt")
    touch(tmp_path, ".DS_Store", "NA/._a.WAV", "NA/Thumbs.db", "__MACOSX/NA/a.WAV", ".trash/old.wav")
    (tmp_path / "NA" / "loop").symlink_to(tmp_path)
    assert [(clip.path.name, clip.label) for clip in load_clips(tmp_path)] == [
        ("b.m4a", "001"),
        ("a.WAV", "NA"),
        ("c.flac", "café"),
        ("loose.wav", None),
    ]


def test_subfolders_of_a_class_are_groups(tmp_path):
    touch(tmp_path, "bus/monday/a.wav", "bus/tuesday/b.wav", "park/wav/c.wav", "park/wav/d.wav")
    assert [clip.group for clip in load_clips(tmp_path)] == ["monday", "tuesday", None, None]


def test_train_and_test_folders_are_not_classes_but_a_train_may_be(tmp_path):
    touch(tmp_path, "set/train/dog/a.wav", "set/val/dog/b.wav", "vehicles/train/day1/a.wav", "vehicles/bus/b.wav")
    assert summary(load_clips(tmp_path / "set"), tmp_path) == [("set/train/dog/a.wav", "dog", None)]
    assert summary(load_clips(tmp_path / "set", "test"), tmp_path) == [("set/val/dog/b.wav", "dog", None)]
    assert clip_labels(load_clips(tmp_path / "vehicles")) == ["bus", "train"]


def test_a_table_finds_its_files(tmp_path):
    touch(tmp_path, "audio/dog/1.wav", "audio/cat/1.wav", "audio/two.flac", "audio/Cafe\u0301.WAV")
    rows = ["audio\\dog\\1.wav;dog;x;phone", "C:\\Users\\me\\cat\\1.wav;cat;;", "two;;y;", "café.wav;NA;;", "two;;y;"]
    (tmp_path / "list.csv").write_text("\n".join(["File;Label;Group;Device", *rows]), "utf-8")
    clips = load_clips(tmp_path / "list.csv")
    assert summary(clips, tmp_path / "audio") == [
        ("dog/1.wav", "dog", "x"),
        ("cat/1.wav", "cat", None),
        ("two.flac", None, "y"),
        ("Cafe\u0301.WAV", "NA", None),
    ]
    assert [clip.device for clip in clips] == ["phone", None, None, None]
    assert summary(load_clips(tmp_path), tmp_path) == summary(clips, tmp_path)


def test_a_label_table_outranks_folder_names(tmp_path):
    touch(tmp_path, "fold1/a.wav", "fold2/b.wav")
    (tmp_path / "metadata.csv").write_text("file_name,label\nfold1/a.wav,dog\nfold2/b.wav,cat\n")
    assert clip_labels(load_clips(tmp_path)) == ["cat", "dog"]


def test_every_missing_or_ambiguous_row_is_listed(tmp_path):
    touch(tmp_path, "dog/1.wav", "cat/1.wav", "cat/2.wav")
    (tmp_path / "t.csv").write_text("file,label\n1.wav,dog\ncat/2.wav,cat\ndog/2.wav,dog\n")
    with pytest.raises(DataError, match=r"row 2: 1.wav could be .*\n.*row 4: dog/2.wav was not found"):
        load_clips(tmp_path / "t.csv")


def test_a_file_cannot_have_two_labels(tmp_path):
    touch(tmp_path, "a.wav")
    (tmp_path / "t.csv").write_text("file,label\na.wav,dog\na.wav,cat\n")
    with pytest.raises(DataError, match=r"row 3: a\.wav is listed above"):
        load_clips(tmp_path / "t.csv")


def test_two_spellings_of_a_label():
    with pytest.raises(DataError, match="'Dog' and 'dog'"):
        clip_labels([Clip("a.wav", "dog"), Clip("b.wav", "Dog")])


@pytest.mark.parametrize(
    ("source", "message"),
    [("nowhere", "does not exist"), ([], "empty"), ([np.zeros(9)], "Clip"), ([Clip("a.wav", 3)], "labels are text")],
)
def test_unusable_sources(source, message):
    with pytest.raises(DataError, match=message):
        load_clips(source)
