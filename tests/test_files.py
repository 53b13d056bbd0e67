import pytest

from asczoo.files import atomic_file, atomic_folder


def test_a_failed_write_leaves_the_old_content_and_no_litter(tmp_path):
    (tmp_path / "folder").mkdir()
    for path in (tmp_path / "file", tmp_path / "folder" / "file"):
        path.write_text("old")
    with (
        pytest.raises(KeyboardInterrupt),
        atomic_file(tmp_path / "file") as file,
        atomic_folder(tmp_path / "folder") as folder,
    ):
        file.write_text("new")
        (folder / "file").write_text("new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["old", "old"]


def test_a_finished_write_replaces_everything(tmp_path):
    for name in ("first", "second"):
        with atomic_folder(tmp_path / "new" / "folder") as folder:
            (folder / name).touch()
    assert [path.name for path in (tmp_path / "new").rglob("*")] == ["folder", "second"]
