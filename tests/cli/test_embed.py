import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import asczoo
from tests.sounds import sound, write_audio

NAME = "fused_mobile.esc50"
FILES = ["=a.wav", "in/b.flac"]


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / FILES[0], np.append(sound("hum"), sound("whistle", 1.5)))
    write_audio(tmp_path / FILES[1], sound("hiss", 0.5))


@pytest.fixture(scope="module")
def model():
    return asczoo.create(NAME)


def test_an_archive_has_a_row_for_each_readable_recording(run_command, model):
    Path("in/a_broken.wav").write_text("not audio" * 50)
    status, out, error = run_command("embed", "=a.wav", "in", "-m", NAME, "-o", "out/all.npz")
    assert status == 1 and "a_broken.wav" in error and "(2, 192)" in out
    saved = np.load("out/all.npz")
    assert (saved["files"].tolist(), saved["times"].tolist()) == (FILES, [[0, 2.5], [0, 0.5]])
    np.testing.assert_allclose(saved["embeddings"], asczoo.embed(model, FILES), atol=1e-3)


def test_a_table_and_json_have_each_window(run_command, model):
    expected = np.concatenate(asczoo.embed(model, FILES, per_window=True))
    assert run_command("embed", *FILES, "-m", NAME, "--per-window", "-o", "all.csv")[0] == 0
    header, *rows = csv.reader(Path("all.csv").read_text().splitlines())
    assert header[:4] == ["file", "start", "end", "feature_0"]
    assert [row[:2] for row in rows] == [["'=a.wav", "0.0"], ["'=a.wav", "1.0"], ["'=a.wav", "1.5"], [FILES[1], "0.0"]]
    np.testing.assert_allclose(np.array([row[3:] for row in rows], float), expected, atol=1e-3)
    entries = json.loads(run_command("embed", *FILES, "-m", NAME, "--per-window", "--json")[1])
    np.testing.assert_allclose([x["embedding"] for one in entries for x in one["windows"]], expected, atol=1e-3)


def test_a_recording_that_fails_late_leaves_no_rows(tmp_path):
    from asczoo.runtime.embedding_files import EmbeddingRows

    with (tmp_path / "scratch").open("w+b") as scratch:
        rows = EmbeddingRows(scratch, ["a", "b", "c"])
        for number in range(3):
            rows.add(number, np.zeros((1_500, 2)), np.full((1_500, 4), number))
        rows.drop(1)
        rows.write(tmp_path / "out.npz")
    saved = np.load(tmp_path / "out.npz")
    assert saved["files"].tolist() == ["a"] * 1_500 + ["c"] * 1_500
    assert saved["embeddings"][:, 3].tolist() == [0] * 1_500 + [2] * 1_500


def test_no_file_is_overwritten_unasked(run_command):
    Path("kept.csv").write_text("mine")
    assert "already exists" in run_command("embed", *FILES, "-o", "kept.csv")[2]
    assert "must end in" in run_command("embed", *FILES, "-o", FILES[0], "--overwrite")[2]
    assert Path("kept.csv").read_text() == "mine"


def test_a_cached_model_needs_no_torch():
    asczoo.runtime.load(NAME)
    code = "import sys; sys.modules['torch'] = None; from asczoo.cli.app import main; main()"
    subprocess.run([sys.executable, "-c", code, "embed", "in", "-m", NAME, "-o", "out.npz"], check=True)
    assert np.load("out.npz")["embeddings"].shape == (1, 192)
