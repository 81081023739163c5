"""Implements `drover approve` and `drover deny`."""

from drover.control import operations
from drover.control.session import TemporalSession
from drover.model.common.requests import RunApprovalDecision
from drover.model.common.temporal_names import APPROVE
from starters._output.terminal import confirm, err, is_interactive, out, print_line, show_confirmation
from starters._support.identity import current_username


def approve_or_deny(name: str, workflow_id: str, reason: str, *, dry_run: bool, yes: bool, as_json: bool) -> None:
    decision = RunApprovalDecision.parse({"reason": reason, "by": current_username()})
    view, status = TemporalSession.run_command(lambda session: operations.find_awaiting_approval(session, workflow_id))
    plan, decision.plan_id, decision.run_id = status.to_approve, status.plan_id, view.run_id
    for line in plan:
        print_line(f"  {line}", console=err if as_json or not dry_run else out)
    if dry_run:
        message = f"{workflow_id} would be {'approved' if name == APPROVE else 'denied'}."
    else:
        if is_interactive() and not yes:
            confirm(f"{name.title()} {view.type} {workflow_id}?")
        message = TemporalSession.run_command(
            lambda session: operations.decide_approval(session, workflow_id, name, decision)
        )
    details = {"workflow_id": workflow_id, "link": view.link, "dry_run": dry_run, "plan": plan}
    show_confirmation(message, details, as_json)
