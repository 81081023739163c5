from starters._support.option_groups import Asking, Flags, Which, with_bundles
from starters._support.run import run


@with_bundles
def resume(*, which: Which, asking: Asking, flags: Flags) -> None:
    """Let work onto paused or drained nodes again."""
    from starters._support.submit import change_nodes

    change_nodes("resume", which, flags, **vars(asking))


if __name__ == "__main__":
    run(resume)
