from starters._support.option_groups import CommonFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def unprotect(*, target: NodeSelection, request_flags: RequestFlags, flags: CommonFlags) -> None:
    """Remove the protection from nodes, so that they can be released again."""
    from starters._support.submit import change_nodes

    change_nodes("unprotect", target, flags, **vars(request_flags))


if __name__ == "__main__":
    run(unprotect)
