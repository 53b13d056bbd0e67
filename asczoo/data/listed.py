"""Clips that a table lists with their events, with their tags, or by name alone."""

import re
from collections.abc import Iterable
from dataclasses import replace

from asczoo.data.clip import Clip
from asczoo.errors import DataError
from asczoo.event_tables import events_in
from asczoo.tables import Table

ANNOTATION_COLUMNS = ("onset", "offset", "label", "tags", "group")


class ListedClips(list[Clip]):
    """A list of clips that also knows the names in its tables for which there was no audio: `missing`."""

    def __init__(self, clips: Iterable[Clip] = (), missing: Iterable[str] = ()) -> None:
        super().__init__(clips)
        self.missing = list(missing)

    @property
    def coverage(self) -> float:
        """The share of the listed clips that is here."""
        return len(self) / max(len(self) + len(self.missing), 1)


def table_clips(table: Table) -> dict[str, Clip]:
    """A clip for each name in a table that was read with `ANNOTATION_COLUMNS`. Its `audio` is still that name."""
    names = table.files()
    clips = {name: Clip(name, group=group or None) for name, group in zip(names, table.text("group"), strict=True)}
    if "onset" in table or "offset" in table:
        if "label" not in table and "tags" in table:  # a column headed "labels"
            table = replace(table, columns=table.columns | {"label": table.columns["tags"]})
        if absent := [name for name in ("onset", "offset", "label") if name not in table]:
            raise DataError(f"{table.path} has no {absent[0]} column; events need onset, offset and event_label.")
        return {name: replace(clips[name], events=events) for name, events in events_in(table).by_recording().items()}
    if "tags" in table:
        for name, cell in zip(names, table.text("tags"), strict=True):
            tags = {*(clips[name].tags or ()), *map(str.strip, re.split("[,;]", cell))} - {""}
            clips[name] = replace(clips[name], tags=tuple(sorted(tags)))
    return clips
