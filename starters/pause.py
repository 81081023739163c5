from starters._support.option_groups import CommonFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def pause(*, which: NodeSelection, asking: RequestFlags, flags: CommonFlags) -> None:
    """Keep new work off nodes. Running work stays."""
    from starters._support.submit import change_nodes

    change_nodes("pause", which, flags, **vars(asking))


if __name__ == "__main__":
    run(pause)
