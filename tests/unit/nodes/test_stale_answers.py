"""Tests that a late confirmation or approval affects only the state that its prompt showed."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from activities.groups.apply import ApplyActivities
from activities.nodes.pause import PauseActivities
from activities.nodes.protect import ProtectionActivities
from drover.control.recall_changes import MoveStageChange, RecallChange
from drover.control.subject_change import ChangeOutcome, ProgressListener, SubjectChange
from drover.model.budgets.slots import NodeBudgetState
from drover.model.cluster.fleet import Fleet
from drover.model.common.enums import Stage, StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import NodeTarget
from drover.model.common.requests import NodeRequest
from drover.model.common.results import NodeResult
from drover.model.common.revisions import node_revision
from drover.model.common.temporal_names import RECALL_NODE, RESUME_NODE, UNPROTECT_NODE
from drover.model.groups.payloads import ApplyPlanInput, GroupTarget
from drover.model.groups.results import ApplyAction, GroupPlan
from drover.model.groups.status import Deletion, GroupStatus
from drover.model.nodes.record import Breaker, Hold, HoldKind, NodeRecord
from drover.model.repair.requests import RecallRequest, StageRequest
from drover.model.views.find import FoundNode
from starters._support import breakers, halt
from tests.support.fakes.fleet import OPERATION, group, node
from workflows.common import calls
from workflows.common.runbook import Runbook


def at(second):
    return datetime.fromtimestamp(second, UTC)


def paused(second, reason=""):
    return NodeRecord(holds=[Hold(kind=HoldKind.PAUSE, operation=OPERATION, since=at(second), reason=reason)])


def protected(key):
    return NodeRecord(protected=True, history=[OPERATION.history_entry(key, "protected", "", at(0))])


class OneNode:
    def __init__(self, record):
        self.node = node("n", record=record)

    async def read(self, _):
        return self.node

    async def edit_or_preview(self, _, change, *, dry_run):
        record = self.node.record.model_copy(deep=True)
        change(self.node, record)
        self.node = self.node if dry_run else replace(self.node, record=record)
        return self.node, record


async def lift(monkeypatch, runbook, shown, later, **options):
    """Look the node up while its record is `shown`, then write twice, as a retry would, while it is `later`."""
    nodes, operation = OneNode(later), OPERATION.model_copy(update={"type": runbook})
    deps = SimpleNamespace(nodes=nodes, fleet=Fleet())
    target = NodeTarget(
        operation=operation, node=nodes.node.ref, revision=node_revision(node("n", record=shown), runbook)
    )

    async def preview_or_run(request, target, preview, act):
        await act()
        return await act()

    monkeypatch.setattr(calls, "raise_if_cancelled", lambda: None)
    monkeypatch.setattr(calls, "run_shielded", lambda step, change, _: step(change))
    step = PauseActivities(deps).resume if runbook == RESUME_NODE else ProtectionActivities(deps).unprotect
    await Runbook.run_node_change(
        SimpleNamespace(preview_or_run=preview_or_run), NodeRequest(node="n", **options), target, step, ""
    )
    return nodes.node.record


@pytest.mark.parametrize(
    ("runbook", "shown", "later"),
    [
        (RESUME_NODE, paused(1), paused(2)),
        (RESUME_NODE, paused(1, "A test"), paused(1, "Someone is replacing its disk")),
        (UNPROTECT_NODE, protected("first"), protected("second")),
    ],
)
async def test_an_approval_lifts_only_the_mark_that_existed_when_it_was_requested(monkeypatch, runbook, shown, later):
    for options in ({"require_approval": True}, {"revision": "of the plan"}):
        with pytest.raises(DroverError, match="Since it was shown, n has been changed"):
            await lift(monkeypatch, runbook, shown, later, **options)
    approved = await lift(monkeypatch, runbook, shown, shown, require_approval=True)
    asked_of_nobody = await lift(monkeypatch, runbook, shown, later)
    for record in (approved, asked_of_nobody):
        assert (record.holds, record.protected) == ([], False)


class HaltedCluster:
    context = SimpleNamespace(name="lab")

    def __init__(self):
        self.halt_by("ann")

    def halt_by(self, name):
        self.halt = {"metadata": {"uid": name, "creationTimestamp": "2027-01-01T00:00:00Z"}, "data": {"by": name}}

    async def find(self, _):
        return self.halt

    async def delete(self, _, uid):
        self.halt = None


def ask_in(monkeypatch, module, client, meanwhile):
    """Make commands use this client, and answer yes to their prompt only after `meanwhile` has run."""
    monkeypatch.setattr(module, "with_kube_client", lambda _, read: asyncio.run(read(client)))
    monkeypatch.setattr(module, "is_interactive", lambda: True)
    monkeypatch.setattr(module, "confirm", lambda _: meanwhile())


def test_unhalt_leaves_a_halt_that_was_set_while_it_was_prompting(monkeypatch, environment):
    cluster = HaltedCluster()
    unhalt = partial(halt.lift_halt, "", None, dry_run=False, yes=False, as_json=False)
    ask_in(monkeypatch, halt, cluster, lambda: cluster.halt_by("bob"))
    with pytest.raises(DroverError, match=r"another has been set since\. Drover is halted by bob"):
        unhalt()
    assert cluster.halt
    unhalt()  # running the command again works, because it now shows the new halt
    assert cluster.halt is None


def test_a_reset_leaves_a_breaker_that_opened_while_it_was_prompting(monkeypatch, environment):
    slots = NodeBudgetState(breaker=Breaker(since=at(1), cause="The first storm.", delivery="1"))

    def open_again():
        slots.breaker = Breaker(since=at(2), cause="The second storm.", delivery="2")

    budgets = SimpleNamespace(
        all=AsyncMock(return_value={"": slots}), edit=AsyncMock(side_effect=lambda _, change: change(slots))
    )
    monkeypatch.setattr(breakers, "_budgets", AsyncMock(return_value=budgets))
    monkeypatch.setattr(breakers, "read_groups", AsyncMock(return_value=[]))
    monkeypatch.setattr(breakers.structlog, "configure", lambda **_: None)
    ask_in(monkeypatch, breakers, None, open_again)
    reset = partial(breakers.reset_breaker, "", "", None, dry_run=False, yes=False, as_json=False)
    with pytest.raises(DroverError, match=r"has opened again since\. The second storm"):
        reset()
    assert slots.breaker
    reset()
    assert slots.breaker is None


class UpdateWasSent(Exception):
    pass


@pytest.mark.parametrize(
    "change",
    [
        RecallChange("recall", RECALL_NODE, RecallRequest(node="n")),
        *(MoveStageChange(move.value, RECALL_NODE, StageRequest(), NodeResult) for move in StageMove),
    ],
)
async def test_a_stage_change_applies_only_to_the_recall_that_was_shown(monkeypatch, change):
    def announce(*_):
        raise UpdateWasSent

    def share(shown):
        found = FoundNode(node="n", stage=Stage.READY_TO_REPAIR, running_recall=OPERATION, revision="the later recall")
        return SubjectChange(
            None, found, ["n"], ChangeOutcome("n", "node"), ProgressListener(), False, False, revision=shown
        )

    monkeypatch.setattr(SubjectChange, "record_start", announce)
    with pytest.raises(DroverError, match="Since it was shown, n has been changed"):
        await change.perform(share("the earlier recall"))
    with pytest.raises(UpdateWasSent):
        await change.perform(share("the later recall"))


@pytest.mark.parametrize(
    "later",
    [
        None,
        replace(group(), status=GroupStatus(deletion=Deletion(operation=OPERATION, since=at(0), deleted_at=at(1)))),
        replace(group(), uid="made again"),
    ],
)
async def test_an_approved_change_does_not_bring_its_deleted_group_back(later):
    """An approval plans again, and the group can still be deleted between that plan and its record."""
    applying = ApplyActivities(SimpleNamespace(groups=SimpleNamespace(find=AsyncMock(return_value=later))))
    target, plan = GroupTarget(operation=OPERATION, group=group().ref), GroupPlan(group="g", action=ApplyAction.UPDATE)
    for step in (applying.plan_group, applying.record_group):
        with pytest.raises(DroverError) as refused:
            await step(ApplyPlanInput(target=target, spec=group().spec, plan=plan))
        assert refused.value.code is Code.GROUP_DELETED
