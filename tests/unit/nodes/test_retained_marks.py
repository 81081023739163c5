"""A machine's protection and its recorded host paths outlast its Node."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from activities.nodes import retained_marks
from activities.nodes.protect import ProtectionActivities
from drover.kube.decode.groups import decode_group
from drover.kube.groups import to_kube_object
from drover.model.clouds.pools import Machine, MachineState, Pool, PoolState, machine_key
from drover.model.common.enums import Allow
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import NodeTarget
from drover.model.groups.status import RolloutRecord, SurplusRecord
from drover.model.nodes.local_data import WrittenPath
from drover.model.nodes.payloads import NodeChangeInput
from drover.model.nodes.record import NodeRecord
from drover.model.scaling.results import Victim
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.nodes import retained_marks as kept_machines
from drover.plan.nodes.release_blockers import release_blocker
from drover.plan.rollout.replace import WaveLimits, plan_wave
from drover.plan.scaling.scale_down import scale_down_candidates
from drover.plan.scaling.surplus import machines_to_release
from tests.support.fakes.fleet import OPERATION
from tests.support.fakes.groups import at, fleet_of, group, member

DATA = {"local_data": [WrittenPath(path="/mnt/db", owner="StatefulSet ns/db", owner_uid="db")]}
PROTECTED = {"protected": True}
each_mark = pytest.mark.parametrize(("marks", "code"), [(DATA, Code.LOCAL_DATA), (PROTECTED, Code.RELEASE_PROTECTED)])


class World:
    """A group of two machines, of which `one` has the marks. It stands in for the worker's deps, and counts writes."""

    def __init__(self, monkeypatch, marks):
        ours = group()
        self.fleet = fleet_of(ours, member(ours, "one", record=NodeRecord(**marks)), member(ours, "two"))
        self.machines = [Machine(name, name, f"cloud://{name}", MachineState.RUNNING) for name in ("one", "two")]
        self.writes = 0
        self.groups = SimpleNamespace(edit=self._edit_group)
        self.nodes = SimpleNamespace(edit_unless_gone=self._edit_node, edit_or_preview=self._edit_node)
        self.read_pools = AsyncMock(side_effect=lambda *_: [self.pool])
        monkeypatch.setattr(retained_marks, "read_pools", self.read_pools)

    @property
    def group(self):
        return self.fleet.groups.get("g")

    @property
    def pool(self):
        return Pool(name="g", state=PoolState.READY, size=len(self.machines), machines=self.machines)

    async def _edit_group(self, _, change):
        status = self.group.status.model_copy(deep=True)
        change(self.group, status)
        self.writes += status != self.group.status
        self.fleet.groups.put(replace(self.group, status=status))
        return self.group

    async def _edit_node(self, ref, change, dry_run=False):
        node = self.fleet.nodes.get(ref.name)
        record = node.record.model_copy(deep=True)
        change(node, record)
        self.writes += record != node.record
        self.fleet.nodes.put(edited := replace(node, record=record))
        return edited, record

    async def clean_up(self):
        if retained_marks.retained_marks_are_stale(self.fleet, self.group):
            await retained_marks.reconcile_retained_marks(self, self.group)

    async def delete_node(self):
        await self.clean_up()
        self.fleet.nodes.remove("one")
        await self.clean_up()

    def register_again(self):
        self.fleet.nodes.put(node := replace(member(self.group, "one"), uid="again"))
        return node

    async def set_protection(self, protected):
        change = NodeChangeInput(target=NodeTarget(operation=OPERATION, node=self.fleet.nodes.get("one").ref))
        await ProtectionActivities(self)._set_protected(change, protected=protected)

    def choices(self, *allow):
        return list(scale_down_candidates(self.fleet, self.group, self.pool, PlanInputs(node="", allow=allow), ()))

    def follow(self, way_out):
        [step] = json.loads(re.search(r"`kubectl patch nodegroup g --type=json -p '(.*?)'`", way_out)[1])
        holder = stored = to_kube_object("g", self.group.spec, self.group.status)
        *parents, field = step["path"].split("/")[1:]
        for parent in parents:
            holder = holder[parent]
        assert step["op"] == "remove"
        del holder[field]
        stored["metadata"] |= {"uid": "g", "resourceVersion": "1"}
        self.fleet.groups.put(decode_group(stored))


@each_mark
async def test_a_scale_down_keeps_a_machine_whose_node_was_deleted_until_the_suggested_fix_is_applied(
    monkeypatch, marks, code
):
    world = World(monkeypatch, marks)
    await world.delete_node()
    victim, refusal = world.choices()
    assert (victim.machine, refusal.code) == ("two", code)
    world.follow(refusal.way_out)
    await world.clean_up()
    assert [victim.machine for victim in world.choices()] == ["one", "two"]
    assert world.group.status.kept_machines == {}


@each_mark
async def test_the_permission_releases_a_machine_with_data_last_and_never_a_protected_one(monkeypatch, marks, code):
    world = World(monkeypatch, marks)
    await world.delete_node()
    first, last = world.choices(Allow.LOCAL_DATA)
    assert (first.machine, isinstance(last, Victim)) == ("two", code is Code.LOCAL_DATA)


@each_mark
async def test_a_rollout_keeps_a_failed_replacement_whose_node_was_deleted(monkeypatch, marks, code):
    world = World(monkeypatch, marks)
    await world.delete_node()
    world.group.status.replacement = RolloutRecord(unproven=["one"], failed=["one"])
    wave, _ = plan_wave(world.fleet, world.group, world.pool, [], WaveLimits(at_once=1, inputs=PlanInputs(node="")))
    assert wave.release == []


async def test_a_protected_machine_with_no_node_is_not_surplus(monkeypatch):
    world = World(monkeypatch, PROTECTED)
    await world.delete_node()
    record = SurplusRecord(key="k", machines=[machine_key("cloud://one")], reason="", due=at(0))
    assert machines_to_release(world.fleet, world.group, record) == []


@each_mark
async def test_a_machine_that_registers_again_gets_its_marks_back_once(monkeypatch, marks, code):
    world = World(monkeypatch, marks)
    await world.delete_node()
    assert release_blocker(world.fleet, world.register_again(), ()).code is code
    await world.clean_up()
    node = world.fleet.nodes.get("one")
    assert {field: getattr(node.record, field) for field in marks} == marks
    world.fleet.nodes.put(lifted := replace(node, record=NodeRecord(history=node.record.history)))
    await world.clean_up()
    assert (world.fleet.nodes.get("one"), world.group.status.kept_machines) == (lifted, {})


async def test_protect_is_copied_at_once_and_unprotect_of_a_new_node_lasts(monkeypatch):
    world = World(monkeypatch, {})
    await world.set_protection(True)
    world.fleet.nodes.remove("one")
    assert world.choices()[-1].code is Code.RELEASE_PROTECTED
    world.register_again()
    await world.set_protection(False)
    assert (world.fleet.nodes.get("one").record.protected, world.group.status.kept_machines) == (False, {})


@pytest.mark.parametrize("id_is_reused", [False, True])
async def test_the_copy_of_the_marks_is_deleted_with_its_machine(monkeypatch, id_is_reused):
    world = World(monkeypatch, PROTECTED)
    await world.delete_node()
    gone = world.machines.pop(0)
    if id_is_reused:
        world.machines.append(replace(gone, id="another"))
        world.register_again()
    await world.clean_up()
    assert world.group.status.kept_machines == {}
    assert not any(node.record.protected for node in world.fleet.nodes)


async def test_a_cloud_that_does_not_answer_loses_no_copy(monkeypatch):
    world = World(monkeypatch, PROTECTED)
    world.read_pools.side_effect = DroverError(Code.MACHINE_TIMED_OUT, "No answer.")
    await world.delete_node()
    assert world.choices()[-1].code is Code.RELEASE_PROTECTED


async def test_a_damaged_annotation_does_not_lift_the_copy(monkeypatch):
    world = World(monkeypatch, DATA)
    await world.clean_up()
    world.fleet.nodes.put(member(world.group, "one", unreadable="gpu-drover.io/holds"))
    await world.delete_node()
    assert world.choices()[-1].code is Code.LOCAL_DATA


@pytest.mark.parametrize("marks", [{}, DATA | PROTECTED])
async def test_a_quiet_fleet_writes_nothing(monkeypatch, marks):
    world = World(monkeypatch, marks)
    await world.clean_up()
    assert not retained_marks.retained_marks_are_stale(world.fleet, world.group)
    await world.delete_node()
    assert world.writes == bool(marks)


def test_the_copies_are_bounded(monkeypatch):
    monkeypatch.setattr(kept_machines, "MAX_MACHINES", 3)
    monkeypatch.setattr(kept_machines, "MAX_PATHS", 6)
    ours = group()
    record = NodeRecord(local_data=[WrittenPath(path=f"/mnt/{name}", owner="db", owner_uid="db") for name in "abcde"])
    fleet = fleet_of(ours, [member(ours, name, record=record) for name in "vwxyz"])
    assert [len(kept.local_data) for kept in kept_machines.desired_retained_marks(fleet, ours).values()] == [2, 2, 2]
