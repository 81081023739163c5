from starters._support.option_groups import Asking, Flags, Which, with_bundles
from starters._support.run import run


@with_bundles
def pause(*, which: Which, asking: Asking, flags: Flags) -> None:
    """Keep new work off nodes. Running work stays."""
    from starters._support.submit import change_nodes

    change_nodes("pause", which, flags, **vars(asking))


if __name__ == "__main__":
    run(pause)
