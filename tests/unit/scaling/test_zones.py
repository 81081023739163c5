"""Tests in which zones a group provisions machines, and which machines it releases after a terminated operation."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from activities.scaling import release_surplus
from activities.scaling.zones import ZoneBalancer
from drover.model.clouds.pools import Machine, MachineState, Pool, PoolState, machine_key
from drover.model.cluster.objects import Volume, VolumeClaim
from drover.model.common.text import fingerprint
from drover.model.groups.payloads import GroupTarget
from drover.model.groups.status import (
    Hibernation,
    ResizeLock,
    RolloutRecord,
    SurplusRecord,
    TemporaryCapacity,
    ZoneTargets,
)
from drover.model.nodes.record import NodeRecord, Recall
from drover.model.scaling.payloads import ScaleUpInput, ScaleUpProgress
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.scaling import zones
from drover.plan.scaling.scale_down import scale_down_candidates
from drover.plan.scaling.surplus import machines_to_release, record_leftover_surplus
from tests.support.fakes.fleet import OPERATION, ZONE, workload_with_pods
from tests.support.fakes.groups import at, fleet_of, group, member, pending, running

ZONES = ("r-a", "r-b")


def machines(**zone_by_name):
    return [Machine(name, name, f"cloud://{name}", MachineState.RUNNING, zone) for name, zone in zone_by_name.items()]


def pool(**zone_by_name):
    found = machines(**zone_by_name)
    return Pool(name="g", state=PoolState.READY, size=len(found), machines=found, zones=list(ZONES))


def disk(name, zone, key=ZONE):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [zone]}]}]
    claim = VolumeClaim(name=name, namespace="ns", uid=f"claim-{name}", volume=name)
    return [claim, Volume(name=name, uid=name, node_affinity=terms)]


def using(name):
    return {"needs": {"volume_claims": [name]}}


def asleep(size, **remembered):
    return group(zones=ZONES, status={"hibernation": Hibernation(since=at(0), size=size, **remembered)})


def test_a_hibernation_remembers_one_disk_for_each_machine_that_has_any():
    awake = group(zones=ZONES)
    nodes = [member(awake, "one", "r-a"), member(awake, "two", "r-b")]
    fleet = fleet_of(awake, nodes, disk("d", "r-b"), running("one"), running("two", **using("d")))
    assert zones.zonal_disks_in_use(fleet, [pool(one="r-a", two="r-b")]) == {"d": "r-b"}


def test_a_zone_is_needed_only_while_its_disk_exists():
    sleeper = asleep(2, zones={"r-a": 1, "r-b": 1}, disks={"gone": "r-a", "d": "r-b"})
    targets = zones.targets_for_waking(fleet_of(sleeper, disk("d", "r-b")), sleeper, [])
    assert (targets.preferred, targets.needed) == ({"r-a": 1, "r-b": 1}, {"r-b": 1})


def test_a_hibernation_with_no_remembered_zones_uses_the_pending_pods_that_would_fit():
    sleeper = asleep(3)
    ours = pending(2, 8, **using("d"))
    anothers = pending(1, 1, "q", needs={"volume_claims": ["e"], "node_selector": {"team": "other"}})
    fleet = fleet_of(sleeper, disk("d", "r-b", "topology.ebs.csi.aws.com/zone"), disk("e", "r-a"), ours, anothers)
    assert zones.targets_for_waking(fleet, sleeper, []).needed == {"r-b": 2}


def test_a_group_that_scales_up_prefers_the_zone_of_a_waiting_pods_disk():
    ours = group(zones=ZONES)
    assert zones.targets_for_scaling(fleet_of(ours, disk("d", "r-b")), ours, 2) is None
    fleet = fleet_of(ours, disk("d", "r-b"), pending(1, **using("d")))
    assert zones.targets_for_scaling(fleet, ours, 2) == ZoneTargets(preferred={"r-b": 1})


def test_a_broken_node_is_replaced_in_the_zone_of_the_pods_that_no_longer_fit_it():
    ours = group(zones=ZONES)
    recall = Recall(operation=OPERATION, since=at(0), stage_since=at(0), displaced={"db": 1})
    broken = member(ours, "old", "r-b", gpus=7, record=NodeRecord(recall=recall))
    stopped = workload_with_pods("StatefulSet", "db", on=("",), gpus=8, **using("d"))
    fleet = fleet_of(ours, broken, disk("d", "r-b"), stopped)
    assert zones.targets_for_replacements(fleet, ours, machines(old="r-b"), ["old"], 1).needed == {"r-b": 1}


@pytest.mark.parametrize("pod", [running("old", **using("d")), pending(1, **using("d"))], ids=["change", "repair"])
def test_a_replacement_node_is_needed_in_the_zone_where_the_pods_have_their_disks(pod):
    ours = group(zones=ZONES)
    fleet = fleet_of(ours, member(ours, "old", "r-b"), member(ours, "other", "r-a"), disk("d", "r-b"), pod)
    live = machines(old="r-b", other="r-a")
    assert zones.targets_for_replacements(fleet, ours, live, ["old", "other"], 2).needed == {"r-b": 1}
    assert zones.targets_for_replacements(fleet, ours, live, ["other"], 1) is None


@pytest.mark.parametrize(
    ("there", "sold_out", "purchase"),
    [
        ({}, [], ("b", 1)),
        ({"x": "b"}, [], ("a", 2)),
        ({"x": "b"}, ["a"], ("", 2)),
        ({}, ["b"], ("a", 2)),
        ({"x": "a", "y": "a"}, ["b"], ("b", 1)),
    ],
)
def test_needed_zones_come_first_and_keep_their_share_of_the_target_size(there, sold_out, purchase):
    targets = ZoneTargets(preferred={"a": 2, "b": 1}, needed={"b": 1})
    assert zones.next_zone_request(targets, machines(**there), 3 - len(there), sold_out) == purchase


def test_a_machine_that_its_zone_needs_is_never_released_for_one_in_another_zone():
    targets, live = ZoneTargets(needed={"a": 1, "b": 1}), machines(x="a", y="c")
    assert zones.find_misplaced_machine(targets, live, {"x", "y"}).id == "y"
    assert zones.find_misplaced_machine(targets, live, {"x"}) is None


def test_a_group_that_scales_down_keeps_the_node_that_a_waiting_pods_disk_needs():
    ours = group(zones=ZONES)
    nodes = [member(ours, "first", "r-b"), member(ours, "second", "r-a")]
    fleet = fleet_of(ours, nodes, disk("d", "r-b"), pending(1, **using("d")))
    assert (
        next(scale_down_candidates(fleet, ours, pool(first="r-b", second="r-a"), PlanInputs(node=""), ())).machine
        == "second"
    )


def terminated(replacement=None, **loan):
    sizing = ResizeLock(operation=OPERATION, target=3, loan=TemporaryCapacity(earlier=[fingerprint("old")], **loan))
    ours = group(status={"sizing": sizing, "replacement": replacement})
    record_leftover_surplus(fleet_of(ours), ours, ours.status, pool(old="r-a", one="r-a", two="r-a"), at(0))
    return ours.status


def keys(*names):
    return [machine_key(f"cloud://{name}") for name in names]


def test_a_terminated_change_releases_the_replacements_that_it_had_not_recorded():
    [record] = terminated(RolloutRecord(successors={"gone": "one"})).surplus
    assert (record.machines, record.due) == (keys("two"), at(0))


def test_a_terminated_change_that_had_released_first_keeps_what_fills_the_gap():
    status = terminated(RolloutRecord(vacancies=["gone"]), fills_vacancies=True)
    assert (status.surplus[0].machines, status.replacement.vacancies) == (keys("two"), [])


def test_a_terminated_node_request_releases_only_machines_not_in_service_by_its_deadline():
    [record] = terminated(serve_within=timedelta(seconds=60)).surplus
    ours = group()
    fleet = fleet_of(ours, member(ours, "one"), member(ours, "two", gpus=0))
    assert (machines_to_release(fleet, ours, record), record.due) == (keys("two"), at(60))


def test_a_protected_machine_is_no_longer_surplus():
    ours = group()
    node = member(ours, "one")
    protected = replace(node, record=node.record.model_copy(update={"protected": True}))
    record = SurplusRecord(key="k", machines=keys("one"), reason="", due=at(0))
    assert machines_to_release(fleet_of(ours, node), ours, record) == keys("one")
    assert machines_to_release(fleet_of(ours, protected), ours, record) == []


@pytest.mark.parametrize(("paths", "makes_way"), [((), True), (("/mnt/db",), False)])
async def test_a_machine_with_local_data_is_not_set_aside_for_one_in_another_zone(paths, makes_way):
    """Its release would be refused, so the group would pay for a machine too many for good."""
    ours = group(zones=ZONES)
    ours.status.sizing = ResizeLock(operation=OPERATION, target=1, zones=ZoneTargets(needed={"r-b": 1}))
    fleet = fleet_of(ours, member(ours, "one", "r-a"), running("one", host_paths=paths))
    deps = SimpleNamespace(fleet=fleet, groups=SimpleNamespace(edit=AsyncMock()))
    round = ScaleUpInput(target=GroupTarget(operation=OPERATION, group=ours.ref), size=1, deadline=at(0))
    assert await ZoneBalancer(deps, ours, round, ScaleUpProgress(), pool(one="r-a")).set_aside_misplaced(1) is makes_way
    assert deps.groups.edit.called is makes_way


async def test_a_recreated_group_releases_a_machine_with_the_same_id(monkeypatch):
    """A workflow id is never used twice, so the earlier group's would keep the release from starting."""
    monkeypatch.setattr(release_surplus, "read_merged_pool", AsyncMock(return_value=pool(one="r-a", two="r-b")))
    monkeypatch.setattr(release_surplus, "start_workflow", start := AsyncMock())
    monkeypatch.setattr(release_surplus, "time", SimpleNamespace(time=lambda: 0))
    monkeypatch.setattr(release_surplus, "now", lambda: at(0))
    record = SurplusRecord(key="wrong-zone", machines=[machine_key("cloud://one")], reason="Its zone", due=at(0))
    for uid in ("first", "first", "second"):  # two workers see the first
        ours = replace(group(zones=ZONES, status={"surplus": [record]}), uid=uid)
        groups = SimpleNamespace(read=AsyncMock(return_value=ours), edit=AsyncMock())
        deps = SimpleNamespace(
            fleet=fleet_of(ours), groups=groups, settings=SimpleNamespace(task_queue="q"), temporal=None
        )
        await release_surplus.release_surplus_machines(deps, ours)
    first, again, second = (call.args[3] for call in start.call_args_list)
    assert first == again != second
