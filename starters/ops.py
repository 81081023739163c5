from typing import Annotated

import typer

from starters._support import options
from starters._support.run import run


def ops(
    include_closed: Annotated[bool, typer.Option("--all", "-a", help="Include operations that have ended.")] = False,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="Show at most N operations.")] = 200,
    as_json: options.Json = False,
) -> None:
    """List the running operations and what each is waiting for."""
    from drover.control.operations import OperationView, add_statuses, list_operations
    from drover.control.session import TemporalSession
    from starters._output.terminal import age, print_line, show_json, show_table

    async def read(session: TemporalSession) -> list[OperationView]:
        views = await list_operations(session, closed_too=include_closed, limit=limit)
        await add_statuses(session, views)
        return views

    def doing(view: OperationView) -> str:
        if view.status is None:
            return "no worker answers" if view.state == "running" else ""
        details = [blocker.cause for blocker in view.status.blockers] or view.status.waiting_for
        stage = [view.status.stage.display_name] if view.status.stage else []
        return ": ".join([*stage, view.status.step, *details[:1]])

    def row(view: OperationView) -> tuple[str, ...]:
        since = (view.status and view.status.since) or view.started_at
        return view.workflow_id, view.type, view.node or view.group, view.state, age(since), view.by, doing(view)

    views = TemporalSession.run_command(read)
    if as_json:
        show_json({"operations": [view.model_dump(mode="json") for view in views]})
    elif views:
        show_table(("ID", "TYPE", "ON", "STATE", "AGE", "BY", "DOING"), map(row, views))
        for view in views:
            if view.status and view.status.to_approve:
                print_line("")
                print_line(f"{view.workflow_id} waits for approval of this plan:", "bold")
                for line in view.status.to_approve:
                    print_line(f"  {line}")
    else:
        print_line("There are no operations." if include_closed else "No operation is running.")


if __name__ == "__main__":
    run(ops)
