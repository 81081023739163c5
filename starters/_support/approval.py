"""What `approve` and `deny` share."""

from drover.control import operations
from drover.control.session import Session
from drover.model.common.requests import RunDecision
from drover.model.common.temporal_names import APPROVE
from starters._output.terminal import can_ask, confirm, err, out, say, show_json
from starters._support.identity import operator


def decide(name: str, workflow_id: str, reason: str, *, dry_run: bool, yes: bool, as_json: bool) -> None:
    verdict = RunDecision.parse({"reason": reason, "by": operator()})
    view, status = Session.run(lambda session: operations.find_waiting(session, workflow_id))
    plan, verdict.plan_id, verdict.run_id = status.to_approve, status.plan_id, view.run_id
    for line in plan:
        say(f"  {line}", console=err if as_json or not dry_run else out)
    if dry_run:
        message = f"{workflow_id} would be {'approved' if name == APPROVE else 'denied'}."
    else:
        if can_ask() and not yes:
            confirm(f"{name.title()} {view.type} {workflow_id}?")
        message = Session.run(lambda session: operations.decide(session, workflow_id, name, verdict))
    if as_json:
        show_json({"workflow_id": workflow_id, "link": view.link, "dry_run": dry_run, "plan": plan, "message": message})
    else:
        say(message, "bold green")
