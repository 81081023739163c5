from starters._support.option_groups import CommonFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def resume(*, target: NodeSelection, request_flags: RequestFlags, flags: CommonFlags) -> None:
    """Let pods be scheduled on paused or drained nodes again."""
    from starters._support.submit import change_nodes

    change_nodes("resume", target, flags, **vars(request_flags))


if __name__ == "__main__":
    run(resume)
