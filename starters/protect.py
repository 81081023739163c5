from starters._support.option_groups import Asking, Flags, Which, with_bundles
from starters._support.run import run


@with_bundles
def protect(*, which: Which, asking: Asking, flags: Flags) -> None:
    """Keep nodes from being released, by any path."""
    from starters._support.submit import change_nodes

    change_nodes("protect", which, flags, **vars(asking))


if __name__ == "__main__":
    run(protect)
