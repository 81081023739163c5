from starters._support.option_groups import CommonFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def resume(*, which: NodeSelection, asking: RequestFlags, flags: CommonFlags) -> None:
    """Let work onto paused or drained nodes again."""
    from starters._support.submit import change_nodes

    change_nodes("resume", which, flags, **vars(asking))


if __name__ == "__main__":
    run(resume)
