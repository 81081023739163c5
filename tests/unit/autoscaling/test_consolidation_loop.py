"""Tests when a worker starts a consolidation, when it cancels one, and how it records the end."""

import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from drover.model.autoscaling.status import ConsolidationRecord, UnderusedNode
from drover.model.budgets.slots import NodeBudgetState, SlotTicket
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import DEFRAG_GROUP, DEFRAG_NODE, DRAIN_NODE
from drover.model.nodes.record import NodeRecord, Operation
from drover.plan.autoscaling.scale_up import plan_provisioning
from drover.settings import Settings
from tests.support.fakes.fleet import OPERATION
from tests.support.fakes.groups import member, pending
from tests.unit.autoscaling.test_consolidation import Cluster, G
from workers.loops import consolidation
from workers.loops.consolidation import ConsolidationLoop

FENCED = {"record": NodeRecord(fences=[Operation(type=DEFRAG_GROUP, workflow_id="op", run_id="run")])}
MAKES_ROOM, RELEASES = {"for_pods": ["large"]}, {"nodes": ["a"]}
LAST_RESORT = MAKES_ROOM | {"last_resort": True}


def ago(**amount):
    return datetime.now(UTC) - timedelta(**amount)


def closed_window():
    return {"windows": [{"start": f"{ago(hours=3):%H:%M}", "end": f"{ago(hours=2):%H:%M}"}]}


class Worker:
    def __init__(self, cluster, running=None, halted=False, holders=(), queue=()):
        self.cluster, self.cancel = cluster, AsyncMock()
        if running:
            about = {"id": "op", "decided_by": OPERATION, "group": "g", "summary": "", "started_at": ago(minutes=1)}
            cluster.status.running = ConsolidationRecord(**about | running)
        self.liveness = AsyncMock(**{"is_running.return_value": True, "failure_of.return_value": None})
        slots = NodeBudgetState(holders=list(map(self._ticket, holders)), queue=list(map(self._ticket, queue)))
        deps = SimpleNamespace(
            fleet=cluster.fleet,
            settings=Settings(),
            cache=Mock(),
            liveness=self.liveness,
            temporal=Mock(**{"get_workflow_handle.return_value.cancel": self.cancel}),
            halt=SimpleNamespace(read_cached=AsyncMock(return_value=halted)),
            node_budgets=SimpleNamespace(all=AsyncMock(return_value={"g": slots})),
            groups=SimpleNamespace(edit=self._edit),
        )
        self.loop = ConsolidationLoop(deps, lambda: plan_provisioning(cluster.fleet, cluster.scopes, time.time()))

    @staticmethod
    def _ticket(runbook):
        return SlotTicket(operation=Operation(type=runbook, workflow_id=runbook, run_id=runbook), node="a")

    async def _edit(self, _, change):
        change(self.cluster.owner, self.cluster.owner.status)

    async def cancels(self):
        await self.loop.follow_operations()
        return self.cancel.called


@pytest.mark.parametrize("halted", [False, True])
async def test_nothing_is_started_during_a_halt(monkeypatch, halted):
    monkeypatch.setattr(consolidation, "start_decision", start := AsyncMock())
    cluster = Cluster(node_a={"age": 10**9})
    cluster.status.underused["a"] = UnderusedNode(since=ago(hours=1))

    await Worker(cluster, halted=halted).loop.look_for_work()

    assert (start.called, cluster.status.underused["a"].why) == (not halted, "Drover is halted." * halted)


@pytest.mark.parametrize("halted", [False, True])
@pytest.mark.parametrize(("running", "cancelled"), [(RELEASES, True), (MAKES_ROOM, True), (LAST_RESORT, False)])
async def test_an_operation_is_cancelled_if_it_keeps_a_pod_off_free_capacity(running, cancelled, halted):
    def cluster(age):
        return Cluster(pending(gpus=4, created=time.time() - age), node_a=FENCED)

    assert await Worker(cluster(31), running, halted).cancels() is cancelled
    assert not await Worker(cluster(0), running, halted).cancels()


@pytest.mark.parametrize(("running", "cancelled"), [(RELEASES, False), (MAKES_ROOM, True), (LAST_RESORT, True)])
async def test_making_room_is_cancelled_after_ten_minutes(running, cancelled):
    assert await Worker(Cluster(), running | {"started_at": ago(minutes=10)}).cancels() is cancelled


@pytest.mark.parametrize("running", [RELEASES, MAKES_ROOM])
async def test_an_operation_does_not_wait_for_the_next_window_but_finishes_its_drains(running):
    assert await Worker(Cluster(budget=closed_window()), running).cancels()
    assert not await Worker(Cluster(member(G, "c", **FENCED), budget=closed_window()), running).cancels()


@pytest.mark.parametrize(
    ("running", "holders", "queue", "cancelled"),
    [
        (MAKES_ROOM, [DRAIN_NODE], [DEFRAG_NODE], True),
        (MAKES_ROOM, [DEFRAG_NODE], [DEFRAG_NODE, DRAIN_NODE], False),
        (MAKES_ROOM, [DRAIN_NODE], [], False),
        (LAST_RESORT, [DRAIN_NODE], [DEFRAG_NODE], False),
        (RELEASES, [DRAIN_NODE], [DEFRAG_NODE], False),
    ],
)
async def test_a_pod_that_can_have_a_new_node_does_not_wait_for_the_budget(running, holders, queue, cancelled):
    assert await Worker(Cluster(), running, holders=holders, queue=queue).cancels() is cancelled


async def test_an_operation_is_cancelled_when_its_group_stops_consolidating():
    assert await Worker(Cluster(autoscaling=True), RELEASES).cancels()


@pytest.mark.parametrize(
    ("completed", "failure", "cause"),
    [(True, None, ""), (False, None, "Cancelled"), (False, DroverError(Code.NO_ROOM, "It crashed."), "It crashed.")],
)
async def test_the_end_is_recorded_only_after_the_decision_has_ended(completed, failure, cause):
    worker = Worker(cluster := Cluster(), MAKES_ROOM)
    ended = {"is_running": False, "is_closed": False, "has_completed": completed, "failure_of": failure}
    worker.liveness.configure_mock(**{f"{name}.return_value": answer for name, answer in ended.items()})
    await worker.loop.follow_operations()
    assert cluster.status.running

    worker.liveness.is_closed.return_value = True
    await worker.loop.follow_operations()

    assert (cluster.status.running, cluster.status.waited) == (None, ["large"])
    assert cause in cluster.status.defrag_back_off.cause if cause else not cluster.status.defrag_back_off
