from typing import Annotated

import typer

from starters._support.option_groups import CommonFlags, RequestFlags, with_option_groups
from starters._support.run import run


@with_option_groups
def recover(
    *,
    take_from: Annotated[
        str,
        typer.Option(
            metavar="NAMESPACE_ID", help="Also take over this Temporal namespace, even if its Drover still runs."
        ),
    ] = "",
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long to wait for the clean-up.")] = "10m",
    request_flags: RequestFlags,
    flags: CommonFlags,
) -> None:
    """Clean up after the operations that were lost with Temporal's database or namespace."""
    from drover.control.runbooks import RECOVERY
    from drover.model.recovery.payloads import CLUSTER_SUBJECT
    from starters._support.identity import current_username
    from starters._support.submit import run_change

    options = {"take_from": take_from, "timeout": timeout, **vars(request_flags)}
    run_change(RECOVERY.build_change(options, by=current_username()), [CLUSTER_SUBJECT], "", flags)


if __name__ == "__main__":
    run(recover)
