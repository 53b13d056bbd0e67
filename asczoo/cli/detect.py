"""`asczoo detect`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asczoo.cli import event_output
from asczoo.cli.models import open_runner
from asczoo.cli.output import JsonOption, print_text
from asczoo.cli.recordings import (
    ChannelOption,
    DeviceOption,
    ModelOption,
    OverwriteOption,
    RecordingsArgument,
    ThreadsOption,
    note,
    print_outcomes,
    recording_files,
    report_problems,
)
from asczoo.cli.workers import each_file
from asczoo.errors import AudioError

if TYPE_CHECKING:
    from asczoo.runtime import Detections

_MOST_NAMED = 5


def detect(
    recordings: RecordingsArgument,
    model: ModelOption = None,
    only: event_output.OnlyOption = None,
    threshold: event_output.ThresholdOption = None,
    min_duration: event_output.MinDurationOption = None,
    min_gap: event_output.MinGapOption = None,
    hop: event_output.HopOption = None,
    channel: ChannelOption = None,
    csv: Annotated[Path | None, typer.Option(help="Write a table with a row for each event.")] = None,
    tsv: event_output.TsvOption = None,
    audacity: event_output.AudacityOption = None,
    raven: event_output.RavenOption = None,
    plot: event_output.PlotOption = None,
    threads: ThreadsOption = None,
    device: DeviceOption = "cpu",
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find when sounds start and end in recordings of any length, with any model."""
    paths = recording_files(recordings)
    name, place, runner = open_runner(model, device, threads)
    runner = event_output.with_rules(runner, threshold, min_duration, min_gap)
    labels = event_output.chosen_labels(runner, only)
    files = event_output.EventFiles(paths, tsv, audacity, raven, plot)
    files.check(place, overwrite, csv)
    each = each_file(runner, partial(runner.detect_each, channel=channel, hop=hop), paths)
    outcomes = {
        path: one if isinstance(one, AudioError) else replace(one, events=[e for e in one.events if e.label in labels])
        for path, one in zip(paths, each, strict=True)
    }
    found = {path: outcome for path, outcome in outcomes.items() if not isinstance(outcome, AudioError)}
    if csv:
        from asczoo.tables import write_table

        # `recorded_predictions` knows the table by these columns.
        write_table(csv, ("file", "onset", "offset", "label", "confidence", "model", "note"), _rows(name, outcomes))
    files.write({path: one.events for path, one in found.items()}, runner.spec, channel)

    wanted = runner.spec.label_set or f"{len(labels)} classes"
    if only or len(labels) <= _MOST_NAMED:
        wanted = ", ".join(sorted(labels))
    if as_json:
        print_outcomes(name, outcomes)
    for path, one in () if as_json else found.items():
        if one.silent:
            print_text(f"{path} ({one.duration:.1f} s): digital silence or a muted microphone, so there is no event")
        else:
            print_text(f"{path} ({one.duration:.1f} s): {name} listened for {wanted}")
            event_output.print_events(one.events)
    report_problems(outcomes)


def _rows(model: str, outcomes: dict[Path, Detections | AudioError]) -> Iterator[tuple[object, ...]]:
    """A row for each event. A recording that has none, or that cannot be read, gets one row too."""
    for path, outcome in outcomes.items():
        events = [] if isinstance(outcome, AudioError) else outcome.events
        cells = [(f"{e.onset:.3f}", f"{e.offset:.3f}", e.label, f"{e.confidence:.4f}") for e in events]
        yield from ((path, *row, model, note(outcome)) for row in cells or [("", "", "", "")])
