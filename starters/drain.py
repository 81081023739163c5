from starters._support.option_groups import Asking, Emptying, Flags, Which, with_bundles
from starters._support.run import run


@with_bundles
def drain(*, which: Which, emptying: Emptying, asking: Asking, flags: Flags) -> None:
    """Empty nodes while their work keeps running, and hold them until resume."""
    from starters._support.submit import change_nodes

    change_nodes("drain", which, flags, **vars(emptying), **vars(asking))


if __name__ == "__main__":
    run(drain)
