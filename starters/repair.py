from starters._support import options
from starters._support.option_groups import CommonFlags, NodeSelection, with_option_groups
from starters._support.run import run


@with_option_groups
def repair(*, target: NodeSelection, reason: options.Reason = "", flags: CommonFlags) -> None:
    """Mark drained, recalled nodes as being repaired by a person.

    This repairs nothing. For an automatic repair, run `drover recall NODE --auto`.
    """
    from starters._support.submit import change_nodes

    change_nodes("repair", target, flags, reason=reason)


if __name__ == "__main__":
    run(repair)
