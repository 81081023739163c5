"""`drover breaker`. It goes straight to the cluster, so it works while Temporal is down."""

from typing import Annotated

import typer

from starters._support import completion, options
from starters._support.run import run

app = typer.Typer(help="See and close the breakers that stop alerts from taking more nodes.", no_args_is_help=True)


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
            metavar="GROUP", autocompletion=completion.groups, help="Leave it out for the nodes in no group."
        ),
    ] = "",
    reason: options.Reason = "",
    context: options.Context = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Let alerts take the group's nodes out of service again."""
    from starters._support.breakers import reset_breaker

    reset_breaker(group, reason, context, dry_run=dry_run, yes=yes, as_json=as_json)


if __name__ == "__main__":
    run(app)
