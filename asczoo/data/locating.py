"""Find the audio files that a table names."""

import os
import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from asczoo.audio.searching import audio_files
from asczoo.errors import DataError
from asczoo.tables import Table

_ABSOLUTE = re.compile(r"/|~|\w+:/")


def locate_files(table: Table, folder: str | Path | None = None) -> list[Path]:
    """The audio file of each row. Names are relative to `folder`, by default the table's own.

    A name that does not exist as written is looked for under `folder`, or beside it if it holds no audio. So a name
    may lack its folders or extension, or be a path from another computer.

    Raises:
        DataError: Lists every row whose file is missing, or could be one of several.
    """
    return Finder(Path(folder or table.path.parent)).locate(table)


class Finder:
    """Looks up audio files by name under `folder`, or in the folders beside it if it holds none."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.abspath(folder))  # noqa: PTH100 (links keep their names)
        self._branches: dict[tuple[str, ...], dict[str, list[Path]]] = {}

    def locate(self, table: Table) -> list[Path]:
        """The audio file of each row, as for `locate_files`."""
        names, problems = table.files(), []
        found: dict[str, list[Path]] = {}
        for row, name in zip(table.rows, names, strict=True):
            if name not in found:
                matches = found[name] = self.matches(name)
                if len(matches) != 1:
                    cause = f"could be {matches[0]} or {matches[1]}" if matches else "was not found"
                    problems.append(f"row {row}: {name} {cause}")
        if len(problems) == len(found) > 3:
            raise DataError(f"None of the {len(found)} files in {table.path} is under {self.folder}; {problems[0]}.")
        if problems:
            raise DataError("\n  ".join([f"{table.path} names files that are not under {self.folder}:", *problems]))
        return [found[name][0] for name in names]

    def matches(self, name: str) -> list[Path]:
        """Return the files that a name may mean.

        All folders of a relative name must match. For an absolute name, the files that match most of its last folders
        are returned.
        """
        if os.path.isfile(path := self.folder / name):  # noqa: PTH113 (never raises)
            return [path]
        if re.match(r"/data/local-files/|\w\w+://", name):  # an address in Label Studio's export
            name = unquote(name.replace("?d=", "").partition("?")[0])
        base, *folders = [part for part in reversed(_fold(name).split("/")) if part not in ("", ".", "..")] or [""]
        candidates = self._by_name.get(base, [])
        if not candidates and name.startswith("/data/upload/"):
            return self._by_upload_name.get(re.sub(r"^[\da-f]{8}-", "", unquote(base)), [])
        for depth, folder in enumerate(folders):
            branch = (base, *folders[:depth])
            if branch not in self._branches:  # grouped once, since thousands of files may share a name
                self._branches[branch] = defaultdict(list)
                for path in candidates:
                    self._branches[branch][_fold("".join(path.parts[-depth - 2 : -depth - 1]))].append(path)
            if folder not in self._branches[branch]:
                return candidates if _ABSOLUTE.match(name) else []
            candidates = self._branches[branch][folder]
        return candidates

    @cached_property
    def files(self) -> list[Path]:
        """Every file that can be found."""
        files = audio_files(self.folder)
        if not files and len(self.folder.parents) > 1:  # never the whole disk
            for sibling in sorted(filter(Path.is_dir, self.folder.parent.glob("[!._]*"))):
                with suppress(DataError):  # it may belong to another user
                    files += audio_files(sibling)
        return files

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.files:
            for name in (path.name, path.stem):
                index[_fold(name)].append(path)
        return index

    @cached_property
    def _by_upload_name(self) -> dict[str, list[Path]]:
        """Label Studio puts eight hexadecimal digits before an upload's name, and drops its unusual characters."""
        index = defaultdict(list)
        for path in self.files:
            index[re.sub(r"[^\w.-]", "", _fold(path.name).replace(" ", "_"))].append(path)
        return index


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
