from typing import Annotated

import typer

from starters._support import options
from starters._support.run import run


def cancel(
    workflow_id: options.OperationId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="The reason, which is kept in Temporal's history.")] = "",
    dry_run: options.DryRun = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Do not wait for the rollback to finish.")] = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Stop an operation, and roll back what can be rolled back."""
    from drover.control.operations import cancel_operation, describe_cancel, find_running
    from drover.control.session import TemporalSession
    from drover.model.common.requests import AttributedRequest
    from starters._output.progress import ProgressDisplay
    from starters._output.terminal import confirm, err, is_interactive, print_line, show_confirmation
    from starters._support.identity import current_username

    request = AttributedRequest.parse({"reason": reason, "by": current_username()})
    view = TemporalSession.run_command(lambda session: find_running(session, workflow_id))
    if dry_run:
        message = describe_cancel(view)
    else:
        if is_interactive() and not yes:
            confirm(f"Cancel {view.type} {view.workflow_id}?")
        if view.link:
            print_line(f"Cancelling {view.workflow_id}: {view.link}", "dim", err)
        try:
            with ProgressDisplay() as progress:
                message = TemporalSession.run_command(
                    lambda session: cancel_operation(session, view, request, None if no_wait else progress)
                )
        except KeyboardInterrupt:
            print_line(f"Detached. `drover ops` shows whether {view.workflow_id} is still rolling back.", console=err)
            raise
    show_confirmation(message, {"workflow_id": view.workflow_id, "link": view.link, "dry_run": dry_run}, as_json)


if __name__ == "__main__":
    run(cancel)
