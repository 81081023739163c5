"""The `drover breaker` commands. They talk directly to the cluster, so they work while Temporal is down."""

from typing import Annotated

import typer

from starters._support import completion, options
from starters._support.run import run

app = typer.Typer(help="Show and reset the breakers that stop alerts from recalling more nodes.", no_args_is_help=True)


@app.command()
def show(context: options.Context = None, as_json: options.Json = False) -> None:
    """List the groups whose breakers are open."""
    from starters._support.breakers import show_breakers

    show_breakers(context, as_json=as_json)


@app.command()
def reset(
    group: Annotated[
        str,
        typer.Argument(
            metavar="GROUP", autocompletion=completion.groups, help="The group. Omit it for ungrouped nodes."
        ),
    ] = "",
    reason: options.Reason = "",
    context: options.Context = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Close a group's breaker, so that alerts can take its nodes out of service again."""
    from starters._support.breakers import reset_breaker

    reset_breaker(group, reason, context, dry_run=dry_run, yes=yes, as_json=as_json)


if __name__ == "__main__":
    run(app)
