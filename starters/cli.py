"""Assembles the commands into `drover`, which kubectl.py also offers as `kubectl drover`."""

from typing import Annotated, Any

import typer

from starters import breaker, group, lab
from starters._support.run import run
from starters.accelerators import accelerators
from starters.agent import agent
from starters.apply import apply
from starters.approve import approve
from starters.cancel import cancel
from starters.check import check
from starters.defrag import defrag
from starters.demo import demo
from starters.deny import deny
from starters.discover import discover
from starters.doctor import doctor
from starters.drain import drain
from starters.groups import groups
from starters.halt import halt
from starters.history import history
from starters.mcp import mcp
from starters.nodes import nodes
from starters.ops import ops
from starters.pause import pause
from starters.probe import probe
from starters.production import production
from starters.protect import protect
from starters.reboot import reboot
from starters.recall import recall
from starters.recover import recover
from starters.release import release
from starters.repair import repair
from starters.resume import resume
from starters.scale import SETTINGS as SCALE_SETTINGS
from starters.scale import scale
from starters.schema import schema
from starters.serve import serve
from starters.sweep import sweep
from starters.token import token
from starters.unhalt import unhalt
from starters.unprotect import unprotect
from starters.worker import worker

app = typer.Typer(name="drover", no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})

_PANELS: dict[str, list[Any]] = {
    "Change nodes": [pause, resume, drain, recall, repair, production, reboot, protect, unprotect, release],
    "Change groups": [discover, apply, scale, defrag],
    "Check health": [check, sweep, probe],
    "Inspect": [nodes, groups, accelerators, history, ops, doctor, schema],
    "Control operations": [cancel, approve, deny, halt, unhalt, recover],
    "Run": [worker, serve, token, agent, mcp, demo],
}
# These commands use threads, so they cannot defer building pydantic models: two threads must not build one at once.
_WITH_THREADS = ("worker", "serve", "agent", "mcp", "demo", "lab", "probe", "accelerators", "doctor")
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel, context_settings=SCALE_SETTINGS if command is scale else None)(command)
app.add_typer(group.app, name="group", rich_help_panel="Change groups")
app.add_typer(breaker.app, name="breaker", rich_help_panel="Control operations")
app.add_typer(lab.app, name="lab", rich_help_panel="Run")


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"drover {version('gpu-drover')}")
        raise typer.Exit


@app.callback()
def drover(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Buy, drain and repair GPU nodes on Kubernetes while their work keeps running."""
    if context.invoked_subcommand not in _WITH_THREADS:
        from pydantic import BaseModel

        # A command uses few of the models that it imports, and building them all takes a third of its start-up time.
        BaseModel.model_config["defer_build"] = True


def main() -> None:
    run(app)


if __name__ == "__main__":
    main()
