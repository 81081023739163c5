"""Simulates a rolling replacement in memory, with stops, failures and roll-backs at any step."""

from dataclasses import replace
from itertools import count

from hypothesis import given
from hypothesis import strategies as st

from drover.model.clouds.pools import Machine, MachineState, Pool, PoolState
from drover.model.cluster.fleet import Fleet
from drover.model.common import marks
from drover.model.drain.pod_marks import PullMark, ReservationMark
from drover.model.groups.status import RolloutRecord
from drover.model.nodes.record import Claim, Hold, HoldKind, NodeRecord
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.rollout.reboot import next_to_reboot
from drover.plan.rollout.replace import WaveLimits, plan_wave
from drover.plan.rollout.replacement_pairs import merge_pools
from drover.plan.rollout.waves import choose_wave, job_restart_warnings, permanent_drain_blocker
from tests.support.fakes.fleet import OPERATION, fake_fleet, group, member, pod, workload_with_pods


def held(kind):
    return NodeRecord(holds=[Hold(kind=kind, operation=OPERATION, since="2026-01-01T00:00:00Z")])


class Change:
    """Carries out each wave as the workflow and its activities would."""

    def __init__(self, size, at_once, protected=0):
        self.group, self.fleet, self.at_once = group(), Fleet(), at_once
        self.group.status.pool.max_nodes = size
        self.group.status.replacement = RolloutRecord()
        self.pools, self.goal, self.deeds, self._numbers = {"a": [], "b": [], "c": []}, "b", "", count()
        for number in range(size):
            self._add("a", record=NodeRecord(protected=number < protected))

    def _add(self, pool, **fields):
        name = f"{pool}{next(self._numbers)}"
        self.pools[pool].append(name)
        self.fleet.nodes.put(member(name, provider_id=name, **fields))
        return name

    def _read(self):
        def read(name):
            machines = [Machine(id, id, id, MachineState.RUNNING) for id in self.pools[name]]
            return Pool(name=name, state=PoolState.READY, size=len(machines), machines=machines)

        return read(self.goal), [read(name) for name in self.pools if name != self.goal]

    @property
    def counted(self):
        return len(merge_pools(self.group, *self._read()).live)

    def step(self, outcome="ready"):
        """Take one step, and return False when there is nothing more to do."""
        wave, record = plan_wave(self.fleet, self.group, *self._read(), WaveLimits(self.at_once, PlanInputs(node="")))
        self.group.status.replacement = record
        if wave.release:
            self._release(wave.release)
        elif outcome == "no stock" and wave.buy_for:
            if not (wave.fills_vacancies or wave.spares):
                record.vacancies = wave.buy_for
                self._release([outgoing for outgoing in wave.outgoing if outgoing.machine in wave.buy_for])
        elif wave.buy_for or wave.awaited:
            self._buy(wave, record, outcome)
        return bool(wave.release or wave.buy_for or wave.awaited)

    def _release(self, victims):
        assert len(victims) <= self.at_once
        for victim in victims:
            assert not self.fleet.nodes.get(victim.machine).record.protected
            self.pools[victim.machine[0]].remove(victim.machine)
            self.fleet.nodes.remove(victim.machine)
            self.deeds += "-"

    def _buy(self, wave, record, outcome):
        pairs = {old: self._add(self.goal, record=held(HoldKind.CHECKS)) for old in wave.buy_for}
        new = [*wave.awaited, *pairs.values()]
        self.deeds += "+" * len(pairs) + " "
        record.successors |= pairs
        record.vacancies = [id for id in record.vacancies if id not in pairs]
        record.unproven += pairs.values()
        record.failed += new[:1] * (outcome == "fails")
        for id in new if outcome not in ("fails", "cancelled") else ():
            record.unproven.remove(id)
            self.fleet.nodes.put(replace(self.fleet.nodes.get(id), record=NodeRecord()))

    def finish(self):
        assert not all(self.step() for _ in range(3000)), "it never ends"


def test_one_node_is_verified_first_and_then_each_wave_is_provisioned_and_released_together():
    change = Change(size=7, at_once=3)
    change.finish()
    assert change.deeds == "+ ++ ---+++ ---+ -"


def test_a_roll_back_before_any_release_only_releases_the_replacements():
    change = Change(size=4, at_once=2)
    old = list(change.pools["a"])
    change.step()
    change.step()
    change.goal = "a"
    change.finish()
    assert (change.deeds, change.pools["a"]) == ("+ + --", old)


def test_the_replacement_for_a_newly_protected_node_is_reassigned_or_released():
    for size, deeds in ((2, "+ -"), (1, "+ -")):
        change = Change(size, at_once=1)
        change.step()
        change.fleet.nodes.put(replace(change.fleet.nodes.get("a0"), record=NodeRecord(protected=True)))
        change.finish()
        assert (change.deeds, change.pools["a"], len(change.pools["b"])) == (deeds, ["a0"], size - 1)


EVENTS = st.sampled_from(["ready", "ready", "fails", "cancelled", "no stock", "a", "b", "c"])


@given(st.integers(1, 8), st.integers(1, 4), st.integers(0, 2), st.lists(EVENTS, max_size=14))
def test_the_group_keeps_its_size_and_ends_in_one_pool_despite_any_interruption(size, at_once, protected, events):
    change = Change(size, at_once, protected)
    for event in events:
        if event in change.pools:
            change.goal = event
        else:
            change.step(event)
        assert change.counted <= size
        if "no stock" not in events:
            assert change.counted == size
            usable = [node for node in change.fleet.nodes if not node.record.holds]
            assert len(usable) >= size
    change.finish()
    assert all(node.record.protected or node.name[0] == change.goal for node in change.fleet.nodes)
    assert [node.record.holds for node in change.fleet.nodes] == [[]] * size


def test_a_wave_of_a_large_group_is_bounded():
    change = Change(size=1000, at_once=500, protected=300)
    change.step()
    wave, record = plan_wave(change.fleet, change.group, *change._read(), WaveLimits(500, PlanInputs(node="")))
    assert (len(wave.outgoing), len(wave.kept), wave.protected, len(record.successors)) == (100, 50, 300, 1)


def test_the_nodes_of_a_job_are_replaced_together_and_those_running_drover_go_last():
    nodes = [member(name) for name in ("own", "rank0", "solo", "rank1", "idle")]
    drover = pod("worker", "own", labels={"app.kubernetes.io/name": "gpu-drover"})
    ranks = [pod(f"r{n}", f"rank{n}", gang="train", labels={marks.JOB: "train"}) for n in (0, 1)]
    fleet = Fleet([*nodes, drover, pod("solo", "solo"), *ranks])
    assert [len(job_restart_warnings(fleet, nodes, size)) for size in (1, 2)] == [1, 0]
    waves = []
    while wave := choose_wave(fleet, nodes, 3, ""):
        waves.append([node.name for node in wave])
        nodes = [node for node in nodes if node not in wave]
    assert waves == [["idle", "solo"], ["rank0", "rank1", "own"]]


def test_a_reboot_begins_where_it_last_failed_and_comes_to_a_blocked_node_last():
    nodes = [
        member("bare"),
        member("busy"),
        member("dead", silent=True),
        member("failed", record=held(HoldKind.REBOOT)),
    ]
    fleet, order = (
        Fleet([*nodes, pod("notebook", "bare"), *workload_with_pods("Deployment", "llm", ("busy", "busy"))]),
        [],
    )
    while wave := next_to_reboot(fleet, nodes, 5, (), ""):
        order.append([node.name for node in wave])
        nodes = [node for node in nodes if node not in wave]
    assert order == [["failed"], ["busy"], ["bare"]]


def test_a_reboot_leaves_out_a_node_that_is_being_released():
    claim = Claim(
        operation=OPERATION.model_copy(update={"type": "ReleaseNode"}), since="2026-01-01T00:00:00Z", policy="evict"
    )
    nodes = [member("going", record=NodeRecord(claim=claim)), member("a")]
    assert [node.name for node in next_to_reboot(Fleet(nodes), nodes, 2, (), "")] == ["a"]


def test_the_pods_that_another_drain_keeps_on_a_node_are_no_bare_pods():
    node = member("source")
    room = pod("room", reservation=ReservationMark.model_construct())
    puller = pod("puller", pull=PullMark(operation=OPERATION, site="source"))
    assert permanent_drain_blocker(fake_fleet(node, room, puller), node, []) is None
    assert permanent_drain_blocker(fake_fleet(node, room, pod("notebook")), node, []).code == "BarePod"
