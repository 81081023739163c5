from starters._support.option_groups import CommonFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def pause(*, target: NodeSelection, request_flags: RequestFlags, flags: CommonFlags) -> None:
    """Cordon nodes, so that no new pods are scheduled on them. Running pods stay."""
    from starters._support.submit import change_nodes

    change_nodes("pause", target, flags, **vars(request_flags))


if __name__ == "__main__":
    run(pause)
