from starters._support.option_groups import CommonFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def unprotect(*, which: NodeSelection, asking: RequestFlags, flags: CommonFlags) -> None:
    """Let nodes be released again."""
    from starters._support.submit import change_nodes

    change_nodes("unprotect", which, flags, **vars(asking))


if __name__ == "__main__":
    run(unprotect)
