from typing import Annotated

import typer

from starters._support import options
from starters._support.option_groups import CommonFlags, NodeSelection
from starters._support.run import run


def check(
    nodes: options.Nodes = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="CHECK|DIMENSION", help="Run only these checks or dimensions, such as ecc,gpu."),
    ] = None,
    selector: options.Selector = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Do not update the Nodes' conditions.")] = False,
    as_json: options.Json = False,
) -> None:
    """Run health checks on nodes now. Exits with 1 if a check fails or its result is unknown."""
    from starters._support.submit import change_nodes

    flags = CommonFlags(dry_run, no_wait=False, yes=True, as_json=as_json)
    change_nodes("check", NodeSelection(nodes, selector), flags, only=",".join(only or ()))


if __name__ == "__main__":
    run(check)
