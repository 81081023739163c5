"""A runbook's page: a form for its options, then its plan, and only then the button that starts it."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml
from fastapi import APIRouter, Request
from fastapi.responses import Response

from drover.control.changes import Change
from drover.control.runbooks import CLUSTER_RUNBOOKS, RUNBOOKS, RunbookEntry, find_runbook
from drover.control.subject_change import ChangeOutcome
from drover.model.common.errors import Code, DroverError
from drover.model.common.revisions import group_revision
from drover.model.common.temporal_names import CHECK_NODE
from drover.model.common.text import fingerprint
from drover.model.defrag.plan import DefragPlan
from drover.model.defrag.results import DefragResult
from drover.model.drain.plan import Plan
from drover.model.drain.results import DrainResult
from drover.model.groups.diff import Difference
from drover.model.groups.results import ApplyResult
from drover.model.recovery.payloads import CLUSTER_SUBJECT
from drover.model.settings.users import Person
from workers.web.bodies import read_form
from workers.web.console import available_actions
from workers.web.console.fleet import node_page
from workers.web.console.forms import Form
from workers.web.console.options import form_options, read_uploads, runbook_form
from workers.web.console.rendering import PageFrame, page_url, render_page, see_other
from workers.web.dependencies import CurrentUser, InjectedDeps, WebDependencies
from workers.web.statuses import http_status_of

routes = APIRouter()
_NOT_IN_PLAN = ("reason", "require_approval", "approve_within", "revision")
_FIELD_BY_CODE = {Code.OUT_OF_BOUNDS: "count"}


@dataclass
class PlanPreview:
    outcome: ChangeOutcome
    can_proceed: bool
    fingerprint: str  # covers the plan's text and the options that it was made with
    has_changed: bool = False  # it differs from the plan that was confirmed, so nothing was started

    @property
    def drain(self) -> Plan | None:
        return self.outcome.result.plan if isinstance(self.outcome.result, DrainResult) else None

    @property
    def defrag(self) -> DefragPlan | None:
        return self.outcome.result.plan if isinstance(self.outcome.result, DefragResult) else None

    @property
    def changes(self) -> list[Difference]:
        return self.outcome.result.changes if isinstance(self.outcome.result, ApplyResult) else []

    @property
    def details(self) -> list[str]:
        """The lines that an approver would see, without the message, the warnings and the changes."""
        if not (result := self.outcome.result):
            return []
        shown, changes = (result.message, *result.warnings), tuple(map(str, self.changes))
        return [line for line in result.approval_lines() if line not in shown and not line.startswith(changes)]

    @property
    def blockers(self) -> list[dict[str, Any]]:
        refusal = self.outcome.result.refusal() if self.outcome.result else None
        return refusal.details.get("blockers", []) if refusal else []


async def preview_change(
    deps: WebDependencies, change: Change[Any], subject: str, options: Mapping[str, Any]
) -> PlanPreview:
    outcome = await deps.perform(change, subject, dry_run=True)
    if outcome.error:
        raise outcome.error
    assert outcome.result
    change.pin_revisions([outcome])
    relevant = {name: value for name, value in options.items() if name not in _NOT_IN_PLAN}
    lines = [outcome.result.revision, *outcome.result.approval_lines()]
    # `repr` is used because a YAML key may have any type, which JSON does not allow.
    return PlanPreview(outcome, change.can_proceed(outcome), fingerprint(repr([relevant, lines])))


async def start_change(deps: WebDependencies, change: Change[Any], subject: str) -> str:
    """Return the operation's id. A stage move is waited for, because its refusal would be shown nowhere else."""
    outcome = await deps.perform(change, subject, dry_run=False, wait=change.move is not None)
    # A recall whose drain is blocked has begun all the same, and its node's page shows what it waits for.
    if outcome.error and not (change.verb == "recall" and outcome.error.code is Code.DRAIN_BLOCKED):
        raise outcome.error
    assert outcome.workflow_id
    return outcome.workflow_id


@routes.post("/nodes/{node}/check")
async def run_check(node: str, request: Request, deps: InjectedDeps, person: CurrentUser) -> Response:
    """Run the checks at once. They disturb nothing, so no plan is shown first."""
    options = {"only": str((await read_form(request)).get("only", ""))}
    try:
        change = find_runbook("node", "check").build_change(options, by=person.name)
        error = (await deps.perform(change, node, dry_run=False, wait=True)).error
    except DroverError as refusal:
        error = refusal
    if error:
        return await node_page(request, deps, node, error)
    return see_other(page_url("nodes", node, operation=request.query_params.get("operation")) + "#checks")


async def _initial_form(runbook: RunbookEntry, subject: str, frame: PageFrame) -> Form:
    """Return the form, filled in from the cluster. If the cluster is unreachable, the worker looks the subject up."""
    form = runbook_form(runbook)
    with suppress(DroverError):
        if "uid" in form.fields:  # so that the operation acts on the machine that the plan was made for
            form["uid"].values = [await frame.cluster.current_reader().node_uid(subject)]
        elif "spec" in form.fields:
            groups = {group.name: group for group in await frame.cluster.current_reader().known_groups()}
            group = groups.get(subject.strip().lower())
            spec = group.spec.non_default_fields() if group else None
            form["revision"].values = [group_revision(group)]
            form["spec"].values = [yaml.safe_dump(spec, sort_keys=False)] if spec else []
    return form


async def _submit(
    request: Request, deps: WebDependencies, person: Person, runbook: RunbookEntry, form: Form
) -> PlanPreview | str | None:
    """Return the plan, the id of the operation that was started, or None if the form has errors."""
    subject, sent = request.path_params.get(runbook.subject_kind, CLUSTER_SUBJECT), await read_form(request)
    if "step" in sent:
        form.fill(sent)
    else:  # The button on a node's page sends no step, and means the defaults.
        form.prefill(sent)
    await read_uploads(form, sent)
    options = form_options(form)
    if form.has_errors:
        return None
    change = runbook.build_change(options, by=person.name, subject=subject)
    preview = await preview_change(deps, change, subject, options)  # also before a start, as the fleet may have changed
    if sent.get("step") == "start" and sent.get("seal") == preview.fingerprint:
        return await start_change(deps, change, subject)
    preview.has_changed = sent.get("step") == "start"
    return preview


def _runbook_handler(runbook: RunbookEntry) -> Callable[..., Awaitable[Response]]:
    async def act(request: Request, deps: InjectedDeps, person: CurrentUser) -> Response:
        subject, frame = request.path_params.get(runbook.subject_kind, CLUSTER_SUBJECT), await PageFrame.load(deps)
        form, back, answer, status = await _initial_form(runbook, subject, frame), f"{runbook.subject_kind}s", None, 200
        try:
            answer = await _submit(request, deps, person, runbook, form) if request.method == "POST" else None
        except DroverError as error:
            status = http_status_of(error)
            if _FIELD_BY_CODE.get(error.code) in form.fields:
                form[_FIELD_BY_CODE[error.code]].errors.append(str(error))
            else:
                form.attach_error(error)
        if isinstance(answer, str):
            is_ending = (
                runbook.subject_kind not in ("node", "group") or runbook.name in available_actions.REMOVES_SUBJECT
            )
            return see_other(page_url("operations", answer) if is_ending else page_url(back, subject, operation=answer))
        status = 400 if form.has_errors and status == 200 else status
        context = {"runbook": runbook, "subject": subject, "form": form, "preview": answer}
        return render_page(request, "action", frame, status, live=False, **context)

    return act


for _runbook in (entry for entry in (*RUNBOOKS, *CLUSTER_RUNBOOKS) if entry.workflow_type != CHECK_NODE):
    routes.add_api_route(_runbook.route, _runbook_handler(_runbook), methods=["GET", "POST"])
