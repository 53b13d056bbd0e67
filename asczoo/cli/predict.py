"""`asczoo predict`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asczoo.cli import event_output
from asczoo.cli.models import open_runner
from asczoo.cli.output import JsonOption, print_table, print_text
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
from asczoo.errors import AudioError, ModelError

if TYPE_CHECKING:
    from asczoo.runtime import Prediction, Segment, Spec

_TOP = 5


def predict(
    recordings: RecordingsArgument,
    model: ModelOption = None,
    top: Annotated[
        int | None,
        typer.Option(
            min=1,
            help=f"How many labels to show. By default, {_TOP} for one recording; for several, the best label of each,"
            " or all that a tagger heard.",
        ),
    ] = None,
    timeline: Annotated[bool, typer.Option("--timeline", help="Show each window too.")] = False,
    hop: event_output.HopOption = None,
    channel: ChannelOption = None,
    csv: Annotated[Path | None, typer.Option(help="Write a table with a row for each recording.")] = None,
    tsv: event_output.TsvOption = None,
    audacity: event_output.AudacityOption = None,
    plot: event_output.PlotOption = None,
    threshold: event_output.ThresholdOption = None,
    clip_level: event_output.ClipLevelOption = False,
    threads: ThreadsOption = None,
    device: DeviceOption = "cpu",
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Name the sound in recordings or, with a detection model, find the events in them."""
    paths = recording_files(recordings)
    name, place, runner = open_runner(model, device, threads)
    if runner.task != "detection" and (tsv or audacity or plot or clip_level or threshold is not None):
        raise ModelError(
            "--tsv, --audacity, --plot, --threshold and --clip-level are for events, and this model is not a detector."
            " `asczoo detect` finds events with any model"
        )
    runner = event_output.with_rules(runner, threshold)
    files = event_output.EventFiles(paths, tsv=tsv, audacity=audacity, plot=plot)
    files.check(place, overwrite, csv)
    outcomes = dict(zip(paths, each_file(runner, partial(runner.each, channel=channel, hop=hop), paths), strict=True))
    for path, outcome in outcomes.items():
        if clip_level and not isinstance(outcome, AudioError) and outcome.clip_frames:
            outcomes[path] = replace(outcome, events=runner.spec.decoding.clip_events(outcome.clip_frames))
    found = {path: outcome for path, outcome in outcomes.items() if not isinstance(outcome, AudioError)}
    files.write({path: one.events for path, one in found.items()}, runner.spec, channel)
    if csv:
        _write_csv(csv, name, runner.spec, outcomes)

    if as_json:
        print_outcomes(name, outcomes)
    elif len(paths) > 1 and runner.task != "detection" and not timeline:
        _print_summary(name, runner.spec, found, top)
    else:
        for path, prediction in found.items():
            _print_recording(name, path, prediction, top or _TOP, timeline)
    report_problems(outcomes)


def _write_csv(path: Path, name: str, spec: Spec, outcomes: dict[Path, Prediction | AudioError]) -> None:
    from asczoo.tables import write_table

    def answer(found: Prediction | AudioError) -> tuple[object, ...]:
        if isinstance(found, AudioError):
            return "", "", ""
        labels = _heard(spec, found)
        probabilities = ";".join(f"{found.scores[label]:.4f}" for label in labels)
        return round(found.duration, 3), ";".join(labels), probabilities

    rows = ((file, *answer(found), name, note(found)) for file, found in outcomes.items())
    # `recorded_predictions` knows the table by these columns.
    write_table(path, ("file", "seconds", "label", "probability", "model", "note"), rows)


def _heard(spec: Spec, found: Prediction) -> list[str]:
    """Return a classifier's label, or all labels that a tagger or a detector heard, best first."""
    from asczoo.spec.decoding import DEFAULT_THRESHOLD

    if (best := found.label) is None or spec.task == "classification":
        return [best] if best else []
    if spec.task == "detection":
        detected = {event.label for event in found.events}
        heard = [label for label in found.scores if label in detected]
    else:
        least = spec.decoding.clip_thresholds
        heard = [label for label, score in found.scores.items() if score >= least.get(label, DEFAULT_THRESHOLD)]
    return sorted(heard, key=found.scores.__getitem__, reverse=True)


def _print_summary(name: str, spec: Spec, found: dict[Path, Prediction], top: int | None) -> None:
    def answers(one: Prediction) -> list[tuple[str, str]]:
        if top or spec.task != "tagging" or one.silent or one.unknown:
            return _best(one, top or 1)
        heard = [(label, f"{one.scores[label]:.1%}") for label in _heard(spec, one)[:_TOP]]
        return heard or [(f"none (nearest: {label})", score) for label, score in _best(one, 1)]

    if found:
        print_text(f"{name} chose from {next(iter(found.values())).label_set}")
        rows = [(path, f"{one.duration:.1f}", *answer) for path, one in found.items() for answer in answers(one)]
        print_table(["file", "seconds", "label", "probability"], rows)


def _print_recording(name: str, path: Path, found: Prediction, top: int, timeline: bool) -> None:
    verdict = f"{name} chose from {found.label_set}"
    if found.silent:
        verdict = "digital silence or a muted microphone, so there is no sound to name"
    elif found.unknown:
        verdict = f"unknown. {name} heard none of {found.label_set}; the nearest is {found.top(1)[0][0]}"
    print_text(f"{path} ({found.duration:.1f} s): {verdict}")
    if found.frames is not None:
        event_output.print_events(found.events)
    elif not found.silent:
        rows = [(label, f"{score:.1%}") for label, score in found.top(top)]
        print_table(["nearest label" if found.unknown else "label", "probability"], rows)
    if timeline and not found.silent:
        windows = [(f"{part.start:.2f}", f"{part.end:.2f}", *_best(part, 1)[0]) for part in found.timeline]
        print_table(["start", "end", "label", "probability"], windows)


def _best(found: Prediction | Segment, count: int) -> list[tuple[str, str]]:
    if found.silent:
        return [("(silence)", "")]
    labels = sorted(found.scores, key=found.scores.__getitem__, reverse=True)[:count]
    return [
        (f"unknown (nearest: {label})" if found.unknown else label, f"{found.scores[label]:.1%}") for label in labels
    ]
