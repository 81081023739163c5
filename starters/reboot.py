from typing import Annotated

import typer

from starters._support.option_groups import CommonFlags, DrainFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def reboot(
    *,
    which: NodeSelection,
    force: Annotated[bool, typer.Option("--force", help="Reboot at once, cutting off whatever runs there.")] = False,
    emptying: DrainFlags,
    asking: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Drain nodes, reboot them, and return them when their GPUs are back."""
    from starters._support.submit import change_nodes

    change_nodes("reboot", which, flags, force=force, **vars(emptying), **vars(asking))


if __name__ == "__main__":
    run(reboot)
