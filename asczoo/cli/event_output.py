"""The options for events: their rules, and the tables, label files and plots that they are written to."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asczoo.cli.output import print_table, print_text
from asczoo.errors import DataError, ModelError
from asczoo.text import clock, suggestion

if TYPE_CHECKING:
    from asczoo.events import Event
    from asczoo.runtime import Runner, Spec

TsvOption = Annotated[Path | None, typer.Option(help="Write all events to this DCASE table.")]
AudacityOption = Annotated[
    Path | None,
    typer.Option(help="Write Audacity labels to this .txt file, or one file per recording to this folder."),
]
RavenOption = Annotated[
    Path | None,
    typer.Option(help="Write a Raven selection table to this .txt file, or one per recording to this folder."),
]
PlotOption = Annotated[
    Path | None, typer.Option(help="Draw the events over the spectrogram: a .png, .svg or .pdf file, or a folder.")
]
ThresholdOption = Annotated[
    float | None, typer.Option(help="A threshold from 0 to 1 for all classes, in place of the model's own.")
]
HopOption = Annotated[float | None, typer.Option(help="Seconds between two windows, in place of the model's own.")]
MinDurationOption = Annotated[float | None, typer.Option(help="Drop events that last fewer seconds than this.")]
MinGapOption = Annotated[float | None, typer.Option(help="Join events that are fewer seconds apart than this.")]
OnlyOption = Annotated[list[str] | None, typer.Option(help="Report only this class. Repeat it for several.")]
ClipLevelOption = Annotated[
    bool, typer.Option("--clip-level", help="Let events span whole windows: less exact times, but fewer wrong classes.")
]

# From this many seconds on, a time is easier to find in a player as hours, minutes and seconds.
_LONG_SECONDS = 600


def with_rules(
    runner: Runner, threshold: float | None, min_duration: float | None = None, min_gap: float | None = None
) -> Runner:
    """Return a runner that uses these settings for every class, in place of its own."""
    decoding, labels = runner.spec.decoding, runner.labels
    if threshold is not None:
        decoding = decoding.with_threshold(labels, threshold)
    if min_duration is not None:
        decoding = replace(decoding, min_seconds=dict.fromkeys(labels, min_duration))
    if min_gap is not None:
        decoding = replace(decoding, gap_seconds=dict.fromkeys(labels, min_gap))
    return runner.with_spec(replace(runner.spec, decoding=decoding))


def chosen_labels(runner: Runner, only: list[str] | None) -> set[str]:
    """Return the classes that `--only` names, in any letter case, or all classes without it."""
    known = {label.casefold(): label for label in runner.labels} | {label: label for label in runner.labels}
    for name in only or ():
        if name not in known and name.casefold() not in known:
            raise ModelError(f"the model has no class {name!r}{suggestion(name, runner.labels)}")
    return {known.get(name) or known[name.casefold()] for name in only or runner.labels}


class EventFiles:
    """The files that were asked for. All but `tsv` may name a folder, which gets a file for each recording."""

    def __init__(
        self,
        recordings: list[Path],
        tsv: Path | None = None,
        audacity: Path | None = None,
        raven: Path | None = None,
        plot: Path | None = None,
    ) -> None:
        self.recordings = recordings
        self.tsv, self.plots = tsv, self._destinations(plot, ".png")
        self.labels = self._destinations(audacity, ".txt")
        self.selections = self._destinations(raven, ".Table.1.selections.txt")

    @cached_property
    def names(self) -> dict[Path, Path]:
        """Each recording relative to the folder that all share. That is usually a bare name, as in DCASE's tables."""
        paths = {path: Path(os.path.abspath(path)) for path in self.recordings}  # noqa: PTH100 (links keep their names)
        shared = os.path.commonpath([path.parent for path in paths.values()])
        return {path: absolute.relative_to(shared) for path, absolute in paths.items()}

    def check(self, model: str | Path, overwrite: bool, csv: Path | None) -> None:
        """Refuse names that cannot be written, or that would destroy something. Call it before any audio is read."""
        from asczoo.files import check_outputs
        from asczoo.runtime.event_plot import check_plot_path

        for path in self.plots.values():
            check_plot_path(path)
        each = [*self.labels.values(), *self.selections.values(), *self.plots.values()]
        outputs = list(filter(None, [csv, self.tsv, *each]))
        for path in filter(Path.is_dir, outputs):
            raise DataError(f"{path} is a folder; choose another name")
        check_outputs(outputs, [*self.recordings, model], overwrite)

    def write(self, found: dict[Path, list[Event]], spec: Spec, channel: int | None) -> None:
        """Write the files. They are marked as predictions, so that they are never taken for annotations."""
        if not (self.tsv or self.labels or self.selections or self.plots):
            return
        from asczoo.event_tables import write_audacity, write_dcase, write_raven
        from asczoo.runtime.event_plot import plot_events

        if self.tsv and found:
            named = {self.names[path].as_posix(): events for path, events in found.items()}
            write_dcase(self.tsv, named, predicted=True)
        for path, events in found.items():
            if self.labels:
                write_audacity(self.labels[path], events, predicted=True)
            if self.selections:
                write_raven(self.selections[path], events, spec.sample_rate // 2, channel or 0, predicted=True)
            if self.plots:
                plot_events(path, events, self.plots[path], channel=channel)

    def _destinations(self, target: Path | None, suffix: str) -> dict[Path, Path]:
        if target is None:
            return {}
        if target.suffix and not target.is_dir():
            if len(self.names) > 1:
                raise DataError(f"{target} can hold one recording's events; name a folder for {len(self.names)}")
            return dict.fromkeys(self.names, target)
        stems = {name.with_suffix("") for name in self.names.values()}
        distinct = len(stems) == len(self.names)  # not so with a.wav and a.flac
        return {
            path: target / f"{name.with_suffix('') if distinct else name}{suffix}" for path, name in self.names.items()
        }


def print_events(events: list[Event]) -> None:
    """Print a recording's events."""
    if not events:
        print_text("No event found.")
        return
    time = clock if events[-1].offset >= _LONG_SECONDS else "{:.2f}".format
    rows = [(time(event.onset), time(event.offset), event.label, f"{event.confidence:.0%}") for event in events]
    print_table(["onset", "offset", "label", "confidence"], rows)
