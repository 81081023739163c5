"""`drover group delete`, `hibernate` and `wake`."""

from typing import Annotated

import typer

from starters._support import completion, options
from starters._support.option_groups import CommonFlags, GroupDrainFlags, RequestFlags, with_option_groups

Groups = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="GROUP", autocompletion=completion.groups, help="One or more groups. Or use --all.", show_default=False
    ),
]


@with_option_groups
def delete(
    *,
    group: options.Group,
    forget: Annotated[
        bool, typer.Option("--forget", help="Only take it off Drover's list. Its nodes and its pool stay.")
    ] = False,
    delete_adopted_pool: Annotated[
        bool, typer.Option("--delete-adopted-pool", help="Remove its pool though Drover did not create it.")
    ] = False,
    emptying: GroupDrainFlags,
    asking: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Drain and release a group's nodes, and remove its pool from the cloud."""
    from starters._support.submit import change_group

    change_group(
        "delete", group, flags, forget=forget, delete_adopted_pool=delete_adopted_pool, **vars(emptying), **vars(asking)
    )


@with_option_groups
def hibernate(
    *,
    groups: Groups = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every group whose machines are Drover's to end.")] = False,
    emptying: GroupDrainFlags,
    asking: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Suspend the groups' jobs and take the groups to zero, until `wake`. The GPUs may not be in stock by then."""
    from starters._support.submit import change_groups

    change_groups("hibernate", groups, everyone, flags, **vars(emptying), **vars(asking))


@with_option_groups
def wake(
    *,
    groups: Groups = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every group that is hibernated.")] = False,
    accept_fewer: Annotated[
        bool, typer.Option("--accept-fewer", help="At the timeout, wake with the nodes that could be bought.")
    ] = False,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="When it stops buying.")] = "45m",
    asking: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Buy hibernated groups back to their sizes, and resume the jobs that were suspended for them."""
    from starters._support.submit import change_groups

    change_groups("wake", groups, everyone, flags, accept_fewer=accept_fewer, timeout=timeout, **vars(asking))
