from typing import Annotated

import typer

from starters._support import completion, options
from starters._support.option_groups import CommonFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def recall(
    *,
    target: NodeSelection,
    policy: Annotated[
        str,
        typer.Option(
            metavar="graceful|evict|wait",
            autocompletion=completion.fixed_choices("graceful", "evict", "wait"),
            help="Move the pods gracefully, evict them, or wait for them to finish.",
        ),
    ] = "graceful",
    allow: options.Allow = None,
    timeout: options.Timeout = "30m",
    surge: options.Surge = None,
    auto: Annotated[bool, typer.Option("--auto", help="Also repair the node, and return it once healthy.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Cancel a recall whose repair has not begun.")] = False,
    request_flags: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Take nodes out of production, and drain them for repair."""
    from drover.model.common.errors import Code, DroverError
    from starters._support.submit import change_nodes

    if auto and undo:
        raise DroverError(Code.BAD_INPUT, "--auto and --undo ask for opposite things.", "Give one of them.")
    if undo and request_flags.require_approval:
        raise DroverError(Code.BAD_INPUT, "--undo cannot wait for approval.", "Leave --require-approval out.")
    if undo:
        change_nodes("undo", target, flags, reason=request_flags.reason)
    else:
        fields = {"policy": policy, "allow": allow, "timeout": timeout, "surge": surge, "auto": auto}
        change_nodes("recall", target, flags, **fields, **vars(request_flags))


if __name__ == "__main__":
    run(recall)
