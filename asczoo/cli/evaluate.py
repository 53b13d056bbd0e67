"""`asczoo evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from asczoo.cli.output import JsonOption
from asczoo.cli.scores import print_scores
from asczoo.errors import DataError


def evaluate(
    model: Annotated[str, typer.Argument(help="A saved model, a zoo name or hf://org/repo.")],
    data: Annotated[Path, typer.Argument(help="A folder per class, a table, or a data set (its test part).")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for the scores, plots and predictions.")
    ] = None,
    submission: Annotated[Path | None, typer.Option(help="Write DCASE Task 1's output file. Needs no labels.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")] = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Score a model on labelled recordings."""
    from asczoo import evaluation, zoo
    from asczoo.data import clip_labels, load_clips
    from asczoo.devices import choose_device

    if output and not overwrite and (output.is_file() or any(output.glob("[!.]*"))):
        raise DataError(f"{output} is not an empty folder; choose another, or add --overwrite")
    opened = zoo.open_model(model).to(choose_device(device))
    if submission:
        evaluation.write_submission(opened, data, submission, overwrite)
    only_submission = submission and not clip_labels(load_clips(data, "test"))
    scores = None if only_submission else evaluation.evaluate(opened, data)
    if scores and output:
        scores.save(output)
    print_scores(scores, {"report": scores and output, "submission": submission}, as_json)
