import os
import shutil

import numpy as np
import pytest

from asczoo import Clip, Event
from asczoo.data import event_labels, load_annotated, load_desed
from asczoo.errors import DataError
from asczoo.tables import read_table

EVENTS = "filename\tonset\toffset\tevent_label\n"


def make(root, files):
    """Write text files. No audio is decoded here, so any bytes stand in for it."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def summary(clips):
    return {clip.path.name: (clip.events, clip.tags) for clip in clips}


def test_a_folder_with_every_kind_of_annotation(tmp_path):
    files = dict.fromkeys(["audio/a.wav", "audio/b.wav", "c.wav", "d.m4a", "e.wav", "f.wav"], "x") | {
        "events.tsv": EVENTS + "audio\\a.wav\t1\t2\tdog\na.wav\t0\t3\tcat\nb.wav\t\t\t\n",
        "tags.csv": 'filename,event_labels\nc.wav,"dog, owl"\n',
        "durations.csv": "filename,duration\na.wav,10\n",
        "d.txt": "0.5\t1.5\tdog\n",
        "e.txt": "",
    }
    clips = load_annotated(make(tmp_path, files))
    assert summary(clips) == {
        "a.wav": ((Event("cat", 0, 3), Event("dog", 1, 2)), None),
        "b.wav": ((), None),
        "c.wav": (None, ("dog", "owl")),
        "d.m4a": ((Event("dog", 0.5, 1.5),), None),
        "e.wav": ((), None),
        "f.wav": (None, None),
    }
    assert event_labels(clips) == ["cat", "dog", "owl"] and clips.coverage == 1
    assert list(summary(load_annotated(tmp_path / "events.tsv"))) == ["a.wav", "b.wav"]


def test_a_divided_folder_is_not_mixed(tmp_path):
    files = {"train/a.wav": "x", "train/a.txt": "0\t1\tdog\n", "test/audio/a.wav": "x"}
    make(tmp_path, files | {"test/metadata/events.tsv": EVENTS + "a.wav\t2\t3\tdog\n"})
    assert [clip.events for clip in load_annotated(tmp_path)] == [(Event("dog", 0, 1),)]
    assert [clip.events for clip in load_annotated(tmp_path, "test")] == [(Event("dog", 2, 3),)]


def test_class_folders_give_tags(tmp_path):
    clips = load_annotated(make(tmp_path, {"dog/a.wav": "x", "cat/b.wav": "x"}))
    assert summary(clips) == {"a.wav": (None, ("dog",)), "b.wav": (None, ("cat",))}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"e.tsv": EVENTS + "gone.wav\t1\t2\tdog\n"}, "row 2: gone.wav was not found"),
        ({"e.tsv": EVENTS + "a.wav\t1\t2\tdog\n", "a.txt": "1\t2\tdog\n"}, "both annotate"),
        ({"e.csv": "filename,onset,duration,label\na.wav,1,2,dog\n"}, "no offset column"),
        ({"e.csv": "filename,onset (ms),offset (ms),label\na.wav,100,200,dog\n"}, "in seconds"),
        ({"e.csv": "sound file,onset,offset,label\na.wav,1,2,dog\n"}, "no file column"),
        ({"e.tsv": EVENTS + "a.wav\t1\t2\tdog\na.wav\t3\t4\tDog\n"}, "look like one class"),
    ],
)
def test_unclear_annotations_are_refused(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        event_labels(load_annotated(make(tmp_path, {"a.wav": "x"} | files)))


@pytest.mark.parametrize("fields", [{"tags": "dog"}, {"events": [(0, 1, "dog")]}, {"events": (Event("dog", 2, 1),)}])
def test_malformed_clips_are_refused(fields):
    with pytest.raises(DataError, match="Clip 0"):
        load_annotated([Clip(np.zeros(9), sample_rate=8_000, **fields)])


def test_desed_keeps_its_synthetic_sets_apart_and_counts_what_is_missing(tmp_path):
    synthetic = "dcase_synth/{}/{}/synthetic21_{}/soundscapes".format
    files = {
        synthetic("metadata", "train", "train") + ".tsv": EVENTS + "0.wav\t0\t1\tDog\n1.wav\t0\t1\tDog\n",
        synthetic("metadata", "validation", "validation") + ".tsv": EVENTS + "1.wav\t2\t3\tCat\n",
        synthetic("audio", "train", "train") + "/0.wav": "x",
        synthetic("audio", "validation", "validation") + "/1.wav": "x",
        "metadata/train/weak.tsv": "filename\tevent_labels\nYabcdefghijk_0.000_10.000.wav\tCat,Dog\nYfailed.wav\tCat\n",
        "audio/train/weak/Yabcdefghijk_0.000_10.000.wav": "x",
        "audio/train/weak/Yfailed.wav": "",
    }
    train = load_annotated(make(tmp_path, files))
    assert [(clip.tags, clip.group) for clip in train] == [(None, None), (("Cat", "Dog"), "abcdefghijk")]
    assert (train.missing, train.coverage) == (["1.wav", "Yfailed.wav"], 0.5)
    assert summary(load_annotated(tmp_path, "validation")) == {"1.wav": ((Event("Cat", 2, 3),), None)}
    with pytest.raises(DataError, match="has no test part"):
        load_annotated(tmp_path, "test")


def test_the_real_desed_tables(lists, tmp_path):
    shutil.copytree(lists / "desed", tmp_path / "metadata")
    stand_in = make(tmp_path, {"stand_in": "x"}) / "stand_in"
    for table in ("synthetic/synthetic", "train/weak", "train/unlabel_in_domain", "validation/validation"):
        (folder := tmp_path / "audio" / table).mkdir(parents=True)
        for name in sorted(set(read_table(lists / "desed" / f"{table}.tsv", ["file"]).files()))[8:]:
            os.link(stand_in, folder / name)
    train, test = load_desed(tmp_path), load_annotated(tmp_path, "test")
    kinds = [(clip.events is not None, clip.tags is not None) for clip in train]
    assert [kinds.count(kind) + 8 for kind in [(True, False), (False, True), (False, False)]] == [2045, 1578, 14412]
    assert len(train.missing) == 24 and len(event_labels(train)) == 10
    assert test.coverage == 1160 / 1168 and sum(clip.events == () for clip in test) == 15
