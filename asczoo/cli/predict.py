"""`asczoo predict`."""

from pathlib import Path
from typing import Annotated

import typer

from asczoo.cli import event_output
from asczoo.cli.output import JsonOption, print_json, print_table, print_text


def predict(
    recordings: Annotated[list[Path], typer.Argument(help="Audio files.")],
    model: Annotated[
        str | None, typer.Option("--model", "-m", help="A zoo name, a saved model or hf://org/repo.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many labels to show.")] = 5,
    timeline: Annotated[bool, typer.Option("--timeline", help="Show each window too.")] = False,
    tsv: event_output.TsvOption = None,
    audacity: event_output.AudacityOption = None,
    plot: event_output.PlotOption = None,
    threshold: event_output.ThresholdOption = None,
    clip_level: event_output.ClipLevelOption = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace output files that exist.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Name the sound in recordings or, with a detection model, find the events in them."""
    from asczoo import zoo
    from asczoo.inference import scoring

    name = model or zoo.DEFAULT_MODEL
    opened = zoo.open_model(name)
    events = event_output.EventOutput(opened, recordings, tsv, audacity, plot, threshold, clip_level, overwrite)
    predictions = dict(zip(recordings, map(events.decode, scoring.predict(opened, recordings)), strict=True))
    events.write(predictions)
    if as_json:
        print_json([{"file": str(path), "model": name, **found.to_dict()} for path, found in predictions.items()])
        return
    for path, found in predictions.items():
        print_text(f"{path} ({found.duration:.1f} s): {name} chose from {found.label_set}")
        if opened.task == "detection":
            event_output.print_events(found.events)
        else:
            print_table(["label", "probability"], [(label, f"{score:.1%}") for label, score in found.top(top)])
        if timeline:
            rows = [(f"{s.start:.2f}", f"{s.end:.2f}", s.label, f"{s.scores[s.label]:.1%}") for s in found.timeline]
            print_table(["start", "end", "label", "probability"], rows)
