from starters._support.option_groups import Asking, Emptying, Flags, Which, with_bundles
from starters._support.run import run


@with_bundles
def release(*, which: Which, emptying: Emptying, asking: Asking, flags: Flags) -> None:
    """Empty nodes, and give their machines back to the cloud for good."""
    from starters._support.submit import change_nodes

    change_nodes("release", which, flags, **vars(emptying), **vars(asking))


if __name__ == "__main__":
    run(release)
