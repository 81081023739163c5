"""Publishes what a runbook is doing and why it failed, through the `status` query and in the Temporal UI."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import workflow

from drover.model.common.errors import DroverError
from drover.model.common.status import Status
from drover.model.common.temporal_names import STATUS_QUERY
from drover.model.common.text import as_markdown
from drover.temporal.failures import as_failure

_MAX_SECTION_LINES = 41


class StatusWorkflow:
    def __init__(self) -> None:
        self.state = Status(summary=workflow.info().workflow_type)

    @workflow.query(name=STATUS_QUERY)
    def status(self) -> Status:
        return self.state

    def set_status(self, step: str, waiting_for: list[str] | None = None) -> None:
        self.state.step, self.state.waiting_for = step, waiting_for or []
        self.publish_status()

    def publish_status(self) -> None:
        workflow.set_current_details(_details(self.state))

    @contextmanager
    def report_failures(self) -> Iterator[None]:
        """Fail the workflow on a `DroverError`. Any other error fails only the task, which waits for a fixed worker."""
        try:
            yield
        except DroverError as error:
            self.set_status(f"Failed: {error}")
            raise as_failure(error) from None
        except asyncio.CancelledError:
            self.set_status("Cancelled")
            raise


def _details(state: Status) -> str:
    facts = [f"Stage: {state.stage.display_name}"] if state.stage else []
    facts += [f"Recalled: {state.since:%Y-%m-%d %H:%M} UTC"] if state.since else []
    facts += [f"Reason: {state.reason}"] if state.reason else []
    blockers = [f"{blocker.code}: {blocker.cause} {blocker.way_out}" for blocker in state.blockers]
    refusals = [f"{last.code}: {last.cause} {last.way_out}"] if (last := state.last_refusal) else []
    sections = {
        "": facts,
        "Changes:": state.changes,
        "To approve:": state.to_approve,
        "Waiting for:": state.waiting_for,
        "Blocked by:": blockers,
        f"Refused requests: {state.refused_requests}. The last:": refusals,
    }
    blocks = [f"**{as_markdown(state.summary)}**: {as_markdown(state.step)}"]
    for title, lines in sections.items():
        if lines:
            blocks += [title, "\n".join(f"- {as_markdown(line)}" for line in lines[:_MAX_SECTION_LINES])]
    return "\n\n".join(filter(None, blocks))
