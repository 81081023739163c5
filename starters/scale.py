from typing import Annotated

import typer

from starters._support import options
from starters._support.option_groups import CommonFlags, RequestFlags, with_option_groups
from starters._support.run import run

SETTINGS = {"ignore_unknown_options": True}  # so that -1 is refused as a count, and not as a flag


@with_option_groups
def scale(
    *,
    group: options.Group,
    count: Annotated[str, typer.Argument(metavar="N", help="The total number of nodes that the group should have.")],
    region: Annotated[str | None, typer.Option(metavar="NAME", help="The region to scale in. Lambda only.")] = None,
    allow: options.Allow = None,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to keep trying to buy nodes, or to release each node.")
    ] = "45m",
    urgent: options.Urgent = False,
    request_flags: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Scale a group to N nodes with working GPUs. A scale-down releases the nodes that cost least to lose."""
    from starters._support.submit import change_group

    fields = {"count": count, "region": region, "allow": allow, "timeout": timeout, "urgent": urgent}
    change_group("scale", group, flags, **fields, **vars(request_flags))


if __name__ == "__main__":
    run(scale, **SETTINGS)
