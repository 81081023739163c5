from typing import Annotated

import typer

from starters._support import options
from starters._support.run import run


def cancel(
    workflow_id: options.OperationId,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why; kept in Temporal's history.", show_default=False)
    ] = "",
    dry_run: options.DryRun = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Do not wait for its undo.")] = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Stop an operation, and undo what can be undone."""
    from drover.control.operations import cancel_operation, find_running, what_a_cancel_does
    from drover.control.session import Session
    from drover.model.common.requests import Verdict
    from starters._output.progress import Progress
    from starters._output.terminal import can_ask, confirm, err, say, show_json
    from starters._support.identity import operator

    verdict = Verdict.parse({"reason": reason, "by": operator()})
    view = Session.run(lambda session: find_running(session, workflow_id))
    if dry_run:
        message = what_a_cancel_does(view)
    else:
        if can_ask() and not yes:
            confirm(f"Cancel {view.type} {view.workflow_id}?")
        if view.link:
            say(f"Cancelling {view.workflow_id}: {view.link}", "dim", err)
        try:
            with Progress() as progress:
                message = Session.run(lambda it: cancel_operation(it, view, verdict, None if no_wait else progress))
        except KeyboardInterrupt:
            say(f"Detached. `drover ops` shows whether {view.workflow_id} is still undoing itself.", console=err)
            raise
    if as_json:
        show_json({"workflow_id": view.workflow_id, "link": view.link, "dry_run": dry_run, "message": message})
    else:
        say(message, "bold green")


if __name__ == "__main__":
    run(cancel)
