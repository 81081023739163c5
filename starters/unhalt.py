from starters._support import options
from starters._support.run import run


def unhalt(
    reason: options.Reason = "",
    context: options.Context = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Lift the halt, so that operations continue."""
    from starters._support.halt import lift_halt

    lift_halt(reason, context, dry_run=dry_run, yes=yes, as_json=as_json)


if __name__ == "__main__":
    run(unhalt)
