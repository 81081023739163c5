"""Tests when the start-up taint is removed, and which new nodes a worker holds."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from activities.health.new_nodes import admit_new_node
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.model.drain.pod_marks import OperationMark
from drover.model.groups.status import ResizeLock
from drover.model.nodes.record import Hold, HoldKind, NodeRecord
from drover.plan.nodes import start_up_taint
from drover.plan.scaling.scale_up import is_usable
from drover.settings import Settings
from tests.support.fakes.fleet import OPERATION
from tests.support.fakes.groups import at, fleet_of, group, machine, member, running
from workers.loops import new_nodes

OTHER = {"key": "dedicated", "effect": "NoSchedule"}
TAINTED = [OTHER, marks.START_UP_TAINT]
LOWERED = [OTHER, {**marks.START_UP_TAINT, "effect": "PreferNoSchedule"}]
HELD = NodeRecord(holds=[Hold(kind=HoldKind.CHECKS, operation=OPERATION, since=at(0))])
PAUSED = NodeRecord(holds=[Hold(kind=HoldKind.PAUSE, operation=OPERATION, since=at(0))])


@pytest.mark.parametrize(
    ("fields", "record", "due"),
    [
        ({"taints": TAINTED}, NodeRecord(), None),
        ({"taints": TAINTED}, PAUSED, None),
        ({"taints": TAINTED}, HELD, LOWERED),
        ({"taints": LOWERED, "record": HELD}, HELD, None),
        ({"taints": [*LOWERED, marks.START_UP_TAINT], "record": HELD}, HELD, LOWERED),
        ({"taints": LOWERED, "record": HELD}, NodeRecord(), [OTHER]),
        ({"taints": TAINTED, "labels": {marks.ARRIVED: "true"}}, NodeRecord(), [OTHER]),
        ({"taints": [OTHER]}, HELD, None),
    ],
)
def test_the_start_up_taint_is_weakened_when_the_hold_is_placed_and_removed_when_it_is_lifted(fields, record, due):
    node = member(group(), "new", **fields)
    assert start_up_taint.desired_taints(node, record, node.taints) == due


def test_a_node_that_no_worker_has_processed_is_not_usable():
    ours = group()
    assert [is_usable(member(ours, "new", taints=taints), None) for taints in (TAINTED, [OTHER])] == [False, True]


@pytest.mark.parametrize(
    ("ours", "held"),
    [
        (group(), True),
        (group(adopt="g"), False),
        (group(adopt="g", status={"sizing": ResizeLock(operation=OPERATION, target=1)}), True),
        (group(kind="managed"), False),
    ],
)
def test_a_node_that_joins_without_the_taint_is_held_unless_its_pool_is_someone_elses(ours, held):
    old, new = member(ours, "old"), member(ours, "new")
    deps = SimpleNamespace(fleet=fleet_of(ours, old), settings=Settings(health={"agent": True}))
    meeting, met = new_nodes.NewNodeLoop(deps), []
    meeting._tasks.start = lambda key, work, target, **_: met.append((target.name, work.__name__))
    for node in (old, new):
        meeting._handle(node)
    assert met == ([("new", "_hold")] if held else [])


async def test_a_worker_that_cannot_reach_temporal_admits_the_nodes_without_gpus_and_records_it(monkeypatch):
    system = member(group("system", machine(gpus=0)), "system", taints=TAINTED)
    nodes = {"system": system, "gpu": member(group(), "gpu", taints=TAINTED)}

    class FakeNodeStore:
        async def edit_unless_gone(self, ref, change):
            nodes[ref.name] = replace(nodes[ref.name], record=NodeRecord())
            change(nodes[ref.name], nodes[ref.name].record)

        async def set_labels_and_taints(self, node, due):
            nodes[node.name] = replace(nodes[node.name], taints=due(node)[1])

    monkeypatch.setattr(new_nodes, "NodeStore", lambda cache: FakeNodeStore())
    with pytest.raises(DroverError):
        async with new_nodes.admitting_nodes_if_temporal_down(SimpleNamespace(fleet=fleet_of(*nodes.values()))):
            raise DroverError(Code.TEMPORAL_UNREACHABLE, "It does not answer.")
    assert (nodes["system"].taints, nodes["gpu"].taints) == ([OTHER], TAINTED)
    assert [entry.action for entry in nodes["system"].record.history] == ["gate-override"]


async def test_an_operation_starts_no_second_validation_pod_beside_the_one_that_the_workers_wait_for():
    node = member(ours := group(), "new", record=HELD)
    pod = running("new", validation=OperationMark(operation=start_up_taint.arrival_operation(node, "temporal")))
    deps = SimpleNamespace(fleet=fleet_of(ours, node, pod), settings=Settings(health={"agent": True}))
    assert start_up_taint.is_arrival_validation_pod(deps.fleet, pod)
    assert not start_up_taint.is_arrival_validation_pod(fleet_of(ours, member(ours, "new"), pod), pod)
    verdict = await admit_new_node(deps, node, OPERATION, usable=True)
    assert verdict.waiting_for == ["an earlier validation pod is still running"]
