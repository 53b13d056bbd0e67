"""The commands, and how their errors reach the user."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from asczoo.cli.output import print_error
from asczoo.errors import AsczooError

app = typer.Typer(
    help="Tiny acoustic scene classifiers and sound event detectors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _name in ("list_models", "predict", "audit", "finetune", "train", "evaluate", "export", "push"):
    if find_spec(f"asczoo.cli.{_name}"):
        app.command(_name.removesuffix("_models"))(getattr(import_module(f"asczoo.cli.{_name}"), _name))


@app.callback()
def _root() -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Whatever the user can mend ends in a short message on stderr and a non-zero status."""
    try:
        status = app(arguments, prog_name="asczoo")
    except (AsczooError, OSError) as error:
        print_error(str(error))
        status = 1
    sys.exit(status)
