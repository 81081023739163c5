from starters._support.option_groups import CommonFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def protect(*, which: NodeSelection, asking: RequestFlags, flags: CommonFlags) -> None:
    """Keep nodes from being released, by any path."""
    from starters._support.submit import change_nodes

    change_nodes("protect", which, flags, **vars(asking))


if __name__ == "__main__":
    run(protect)
