"""The two programs that kubectl looks for on the PATH: the plugin and its shell completion."""

import os
import shlex
import sys
from contextlib import redirect_stdout, suppress
from io import StringIO

import typer

from starters._support.run import run
from starters.cli import app

_ALSO_FILES, _NO_FILES = ":0", ":4"  # the last line tells kubectl's shell script what else to offer
_COMPLETION_OPTIONS = ("--install-completion", "--show-completion")


def plugin() -> None:
    """Run the commands without Typer's completion options, whose script would replace kubectl's own."""
    plugin_app = typer.Typer(add_completion=False, no_args_is_help=True, context_settings=app.info.context_settings)
    plugin_app.registered_callback = app.registered_callback
    plugin_app.registered_commands, plugin_app.registered_groups = app.registered_commands, app.registered_groups
    run(plugin_app, "kubectl drover")


def complete() -> None:
    """Complete the words after `drover`. kubectl reads `value<tab>help` lines, which is Typer's format for fish."""
    *words, incomplete = sys.argv[1:] or [""]
    os.environ["_TYPER_COMPLETE_ARGS"] = f"{shlex.join(['drover', *words])} {incomplete and shlex.quote(incomplete)}"
    os.environ |= {"_DROVER_COMPLETE": "complete_fish", "_TYPER_COMPLETE_FISH_ACTION": "get-args"}
    with redirect_stdout(StringIO()) as answer, suppress(SystemExit):
        app(args=[], prog_name="drover")
    offered = [line for line in answer.getvalue().splitlines() if line and not line.startswith(_COMPLETION_OPTIONS)]
    print(*offered, _NO_FILES if offered else _ALSO_FILES, sep="\n")
