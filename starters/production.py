from typing import Annotated

import typer

from starters._support import options
from starters._support.option_groups import CommonFlags, NodeSelection, with_option_groups
from starters._support.run import run


@with_option_groups
def production(
    *,
    target: NodeSelection,
    override: Annotated[
        bool, typer.Option("--override", help="Ignore failed Ready, GPU count or health checks. Needs --reason.")
    ] = False,
    reason: options.Reason = "",
    flags: CommonFlags,
) -> None:
    """Return repaired nodes to production."""
    from starters._support.submit import change_nodes

    change_nodes("production", target, flags, reason=reason, override=override)


if __name__ == "__main__":
    run(production)
