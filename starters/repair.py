from starters._support import options
from starters._support.option_groups import Flags, Which, with_bundles
from starters._support.run import run


@with_bundles
def repair(*, which: Which, reason: options.Reason = "", flags: Flags) -> None:
    """Record that the repair of emptied, recalled nodes has begun."""
    from starters._support.submit import change_nodes

    change_nodes("repair", which, flags, reason=reason)


if __name__ == "__main__":
    run(repair)
