from starters._support.option_groups import CommonFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def protect(*, target: NodeSelection, request_flags: RequestFlags, flags: CommonFlags) -> None:
    """Protect nodes, so that no Drover operation releases them."""
    from starters._support.submit import change_nodes

    change_nodes("protect", target, flags, **vars(request_flags))


if __name__ == "__main__":
    run(protect)
