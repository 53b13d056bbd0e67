"""`asczoo list`."""

import json
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from asczoo.cli.output import JsonOption, print_json, print_table

# Written by docs/update_models.py and checked by a test. Building and counting every model would take seconds.
CATALOG = Path(__file__).with_name("models.json")
HEADER = ("name", "task", "audio", "input", "parameters", "MACs", "weights")


class Task(str, Enum):
    """The choices of `--task`."""

    classification = "classification"
    detection = "detection"


def list_models(
    task: Annotated[Task | None, typer.Option(help="Only the models for this task.")] = None,
    pretrained: Annotated[bool, typer.Option("--pretrained", help="Only the models that have weights.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the zoo's models, with their input, cost and weights."""
    models = [
        model
        for model in json.loads(CATALOG.read_bytes())
        if task in (None, model["task"]) and (model["weights"] or not pretrained)
    ]
    if as_json:
        print_json(models)
    else:
        print_table(HEADER, map(cells, models))


def cells(model: dict[str, Any]) -> tuple[str, ...]:
    """A model's row under `HEADER`."""
    return (
        model["name"],
        model["task"],
        f"{model['clip_seconds']:g} s, {model['sample_rate'] / 1000:g} kHz",
        "x".join(map(str, model["input_shape"])),
        f"{model['params']:,}",
        f"{model['macs'] / 1e6:,.1f}M",
        ", ".join(
            name.partition(".")[2] + " (non-commercial)" * ("-nc-" in model["licenses"][name])
            for name in model["weights"]
        ),
    )
