from typing import Annotated

import typer

from drover.model.common.enums import Allow
from starters._support import completion, options
from starters._support.option_groups import CommonFlags, RequestFlags, with_option_groups
from starters._support.run import run

_PERMISSIONS = ("downtime", *Allow)


@with_option_groups
def defrag(
    *,
    group: Annotated[
        str | None,
        typer.Argument(
            metavar="GROUP", autocompletion=completion.groups, help="The group. Default: the whole cluster."
        ),
    ] = None,
    free: Annotated[
        str | None,
        typer.Option(metavar="N", help="End with N nodes that have no GPU pod, instead of fitting the Pending pods."),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            autocompletion=completion.fixed_choices(*_PERMISSIONS),
            help="`downtime` also moves pods that must restart. It takes a drain's permissions too.",
        ),
    ] = None,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long each node's moves may take.")] = "30m",
    urgent: options.Urgent = False,
    request_flags: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Move as few pods as possible so that the Pending GPU pods fit, or so that whole nodes are free."""
    from starters._support.submit import change_group

    fields = {"free": free, "allow": allow, "timeout": timeout, "urgent": urgent}
    change_group("defrag", group, flags, **fields, **vars(request_flags))


if __name__ == "__main__":
    run(defrag)
