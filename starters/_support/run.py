"""Runs a command so that a user's mistake ends in a message and an exit status, never a traceback."""

import sys
from collections.abc import Callable
from typing import NoReturn

import typer

from drover.model.common.errors import Code, DroverError


def run(command: typer.Typer | Callable[..., None], name: str | None = None, /, **context_settings: bool) -> NoReturn:
    app = command
    if not isinstance(app, typer.Typer):
        app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
        app.command(context_settings=context_settings)(command)
    app.pretty_exceptions_enable = False
    as_json = "--json" in sys.argv
    try:
        sys.exit(app(prog_name=name, standalone_mode=not as_json))  # in standalone mode Typer prints usage errors
    except typer.TyperException as error:
        _fail(DroverError(Code.BAD_INPUT, error.format_message(), "--help shows the usage."), as_json=as_json)
    except DroverError as error:
        _fail(error, as_json=as_json)


def _fail(error: DroverError, *, as_json: bool) -> NoReturn:
    from starters._output.terminal import show_error, show_json

    if as_json:
        show_json({"error": error.to_json()})
    show_error(error)
    sys.exit(error.code.exit)
