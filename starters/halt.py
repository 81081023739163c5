from starters._support import options
from starters._support.run import run


def halt(
    reason: options.Reason = "",
    context: options.Context = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Make every operation wait before its next destructive step, until `unhalt`."""
    from starters._support.halt import set_halt

    set_halt(reason, context, dry_run=dry_run, as_json=as_json)  # an emergency stop never asks for confirmation


if __name__ == "__main__":
    run(halt)
