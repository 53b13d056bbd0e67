"""The commands, and how their errors reach the user."""

import atexit
import gc
import importlib
import sys
import warnings

import typer

from asczoo.cli.output import print_error
from asczoo.errors import AsczooError

_COMMANDS = "list predict detect listen embed audit finetune train evaluate prune export push".split()  # noqa: SIM905


def main(arguments: list[str] | None = None) -> None:
    """Run a command. An error that the user can fix ends in a short message on stderr and a non-zero status."""
    if arguments is None:
        arguments = sys.argv[1:]
        atexit.register(gc.freeze)  # the last garbage collection would take a tenth of a short command's time
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_error(str(message), "warning")
            status = _app(arguments[0] if arguments else "")(arguments, prog_name="asczoo")
    except (AsczooError, OSError) as error:
        print_error(str(error))
        status = 1
    sys.exit(status)


def _app(chosen: str) -> typer.Typer:
    """Build the command line with only the `chosen` command, which is faster, or with all if there is no such one."""
    app = typer.Typer(
        help="Tiny acoustic scene classifiers and sound event detectors.",
        callback=lambda: None,  # without a callback, a single command would not be called by its name
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in [chosen] if chosen in _COMMANDS else _COMMANDS:
        function = "list_models" if name == "list" else name
        app.command(name)(getattr(importlib.import_module(f"asczoo.cli.{function}"), function))
    return app
