"""`asczoo train`."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asczoo.cli.output import JsonOption, print_json, print_table, print_text
from asczoo.cli.scores import print_scores
from asczoo.errors import TrainingError

if TYPE_CHECKING:
    from asczoo.model import AudioModel


def train(
    recipe: Annotated[str | None, typer.Argument(help="The recipe's name. Omit it to list the recipes.")] = None,
    data: Annotated[Path | None, typer.Option(help="The data set's folder, or a table.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The run's folder. Default: runs/RECIPE.")
    ] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting. Can be repeated.")
    ] = None,
    settings: Annotated[Path | None, typer.Option(help="Start from the settings.json of an earlier run.")] = None,
    show: Annotated[bool, typer.Option("--show", help="Print the settings instead of training.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Start again in a folder that holds a run.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Train with a paper's method and settings. The same command resumes an interrupted run."""
    from asczoo import zoo
    from asczoo.memory import keep_freed_memory
    from asczoo.training import recipes
    from asczoo.training.processes import is_main_process

    if recipe is None:
        _print_pairs(["recipe", "method"], {name: entry.summary for name, entry in recipes.RECIPES.items()}, as_json)
        return
    chosen = _saved_settings(settings) if settings else {}
    for change in changes or ():
        name, equals, value = change.partition("=")
        if not equals:
            raise TrainingError(f"--set takes NAME=VALUE, such as epochs=10, not {change!r}")
        chosen[name.strip().replace("-", "_")] = value
    resolved = dataclasses.asdict(recipes.recipe_settings(recipe, chosen))
    if show:
        _print_pairs(["setting", "value"], resolved, as_json)
        return
    if data is None:
        raise TrainingError("give the data set with --data, or see the recipe's settings with --show")
    output = output or Path("runs", recipe)
    keep_freed_memory()
    model = recipes.train(recipe, data, output, overwrite, **resolved)
    if is_main_process():
        start, teachers = resolved.get("model"), resolved.get("teachers", ())
        sources = {
            "started_from": f"untrained {start}" if start in zoo.list_models() else start and zoo.full_name(start),
            "taught_by": ", ".join(map(zoo.full_name, teachers)),
        }
        print_trained(model, sources, output / "model", output / "report", as_json)


def print_trained(model: "AudioModel", sources: dict[str, Any], folder: Path, report: Path, as_json: bool) -> None:
    """Print which models went into a newly trained one, its licence and scores, and where it was written."""
    from asczoo.data.licenses import is_non_commercial

    facts = {name: text for name, text in {**sources, "license": model.card.license}.items() if text}
    written = {"model": folder, "report": model.report and report}
    if as_json:
        print_scores(model.report, written | facts, as_json)
        return
    for name, text in {**facts, "classes": ", ".join(model.labels)}.items():
        print_text(f"{name.replace('_', ' ').capitalize()}: {text}")
    if is_non_commercial(model.card.license):
        print_text("It is for non-commercial use only, like the weights or the data that went into it.")
    print_text("" if model.report else "\nNo recordings were held out, so there are no scores.")
    print_scores(model.report, written, as_json)


def _saved_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())["settings"])
    except (ValueError, KeyError, TypeError) as error:
        raise TrainingError(f"{path} is not the settings.json of a run: {error}") from None


def _print_pairs(header: list[str], pairs: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(pairs)
    else:
        texts = {
            name: ",".join(map(str, value)) if isinstance(value, tuple) else value for name, value in pairs.items()
        }
        print_table(header, texts.items())
