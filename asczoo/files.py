"""Writing that leaves either the old content or the whole new one, and the place for caches."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs


def cache_folder() -> Path:
    """Where decoded audio is kept: `ASCZOO_CACHE`, or the user's cache folder. May not exist."""
    return Path(os.environ.get("ASCZOO_CACHE") or platformdirs.user_cache_dir("asczoo"))


@contextmanager
def atomic_file(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix; it becomes `path` if the block ends without an error."""
    target = Path(path)
    scratch = _scratch_beside(target)
    try:
        yield scratch
        _flush(scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: str | Path) -> Iterator[Path]:
    """Yield an empty scratch folder; it replaces `path`, and all in it, if the block ends without an error."""
    target = Path(path).resolve()
    scratch, previous = _scratch_beside(target), _scratch_beside(target)
    scratch.mkdir()
    try:
        yield scratch
        for file in filter(Path.is_file, scratch.rglob("*")):
            _flush(file)
        if target.exists():
            target.rename(previous)
        scratch.rename(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(scratch, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)


def _scratch_beside(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".partial-{uuid.uuid4().hex[:12]}{target.suffix}")


def _flush(path: Path) -> None:
    """Without this, a power cut can leave the new name on an empty file."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_json(path: Path, value: Any) -> None:
    """Write JSON atomically; paths become text."""
    with atomic_file(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1, default=os.fspath) + "\n", "utf-8")
