from starters._support.option_groups import CommonFlags, DrainFlags, NodeSelection, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def release(*, target: NodeSelection, drain_flags: DrainFlags, request_flags: RequestFlags, flags: CommonFlags) -> None:
    """Drain nodes and permanently terminate their machines."""
    from starters._support.submit import change_nodes

    change_nodes("release", target, flags, **vars(drain_flags), **vars(request_flags))


if __name__ == "__main__":
    run(release)
