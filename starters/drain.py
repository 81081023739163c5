from starters._support.option_groups import CommonFlags, DrainFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def drain(*, target: NodeSelection, drain_flags: DrainFlags, request_flags: RequestFlags, flags: CommonFlags) -> None:
    """Move the pods off nodes while their workloads keep running. The nodes stay cordoned until `resume`."""
    from starters._support.submit import change_nodes

    change_nodes("drain", target, flags, **vars(drain_flags), **vars(request_flags))


if __name__ == "__main__":
    run(drain)
