"""Tests when a group that consolidates moves pods instead of buying, and which underused nodes it releases."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from drover.manifests.reading import read_manifests
from drover.model.autoscaling.spec import AutoscalingTimes
from drover.model.autoscaling.status import UnderusedNode
from drover.model.budgets.rules import BudgetRules
from drover.model.cluster.objects import Pod
from drover.model.common import marks
from drover.model.common.errors import DroverError
from drover.model.drain.plan import Blocker
from drover.model.drain.pod_marks import HandoverMark
from drover.model.groups.requests import ApplyRequest
from drover.model.nodes.record import Claim, NodeRecord
from drover.plan.autoscaling.scale_down import IdlePlanInputs, plan_idle_nodes
from drover.plan.autoscaling.scale_up import plan_provisioning
from drover.plan.autoscaling.scopes import autoscaling_scopes
from drover.plan.consolidation import records
from drover.plan.consolidation.plan import plan_consolidation
from drover.plan.consolidation.underused import why_release_is_off
from drover.plan.defrag import recent_moves
from drover.plan.views.autoscaling import describe_autoscaling
from tests.support.fakes import fleet as fakes
from tests.support.fakes.fleet import OPERATION
from tests.support.fakes.groups import NOW, at, fleet_of, gpu_pool, group, machine, member, pending

CONSOLIDATE = {"consolidate": True}
G = group(autoscaling=CONSOLIDATE)
FAILURE = Blocker(code="DefragIncomplete", cause="A replacement crashed.")
EXAMPLE = Path(__file__).parents[3] / "examples" / "more" / "consolidated.yaml"
TEN_MINUTES = timedelta(minutes=10)


def server(on, gpus, name=None, kind="Deployment", **fields):
    return fakes.workload_with_pods(kind, name or f"on-{on}", [on], gpus=gpus, **fields)


class Cluster:
    """Node a has a pod with 2 GPUs, and node b one with 5, so only a is underused."""

    def __init__(self, *more, on_a=None, node_a=None, owner=None, **spec):
        self.owner = owner or group(**{"autoscaling": CONSOLIDATE} | spec)
        nodes = [member(G, "a", **node_a or {}), member(G, "b")]
        self.fleet = fleet_of(self.owner, nodes, on_a or server("a", 2), server("b", 5), *more)
        self.status = self.owner.status.autoscaler.consolidation

    @property
    def scopes(self):
        return autoscaling_scopes(self.fleet, AutoscalingTimes())

    def look(self, seconds=0):
        """Make a pass of the worker's loop, and return the step that it would start."""
        plan = plan_consolidation(self.fleet, self.scopes, BudgetRules(), at(seconds))
        for seen in plan.underused.values():
            records.store_underused(self.status, seen)
        return next(iter(plan.steps), None)

    def released(self, seconds=0):
        self.look(seconds - 600)
        return step.nodes if (step := self.look(seconds)) else []

    def start(self, seconds=0):
        self.status.running = self.look(seconds).record("op", OPERATION, at(seconds))

    def end(self, failure, seconds=0):
        records.close_record(self.status, "op", failure, TEN_MINUTES, at(seconds))

    def bought(self, seconds=0):
        requests = plan_provisioning(self.fleet, self.scopes, NOW + seconds).requests
        return sum(item.nodes for request in requests for item in request.lots)

    def shown(self, seconds=0):
        return " ".join(describe_autoscaling(self.scopes[0], at(seconds)).lines())


def test_a_node_is_released_once_it_has_been_underused_for_ten_minutes_without_a_break():
    cluster = Cluster()
    assert (cluster.look(0), cluster.look(599)) == (None, None)
    assert "a is underused. The `idleAfter` of 10m has not passed yet." in cluster.shown()
    request = cluster.look(600).request
    assert (request.empty, request.automatic, request.allow, request.urgent) == (["a"], True, [], False)
    cluster.fleet.pods.put(fakes.pod("brief", "a", 3))
    cluster.look(601)
    cluster.fleet.pods.remove("brief")
    assert (cluster.look(602), cluster.look(1201), cluster.look(1202).nodes) == (None, None, ["a"])


def test_the_example_consolidates_and_a_misplaced_field_says_where_it_goes():
    assert read_manifests([str(EXAMPLE)]).groups[0].spec.consolidates
    with pytest.raises(DroverError, match="Put it under `autoscaling`"):
        ApplyRequest.parse({"group": "g", "spec": {"autoscaling": True, "consolidate": True}})


def test_a_group_that_does_not_consolidate_moves_nothing():
    assert Cluster(autoscaling=True).released() == Cluster(pending(gpus=8), autoscaling=True).released() == []


CLAIMED = NodeRecord(claim=Claim(operation=OPERATION, since=at(0), policy="graceful"))
HEADROOM = {"expendable": True, "needs": {"priority": -10}}
IDLE = member(G, "idle", record=NodeRecord(idle_since=at(-5)))


@pytest.mark.parametrize(
    ("more", "terms", "why"),
    [
        ([], {"node_a": {"record": NodeRecord(protected=True)}}, "a is protected"),
        ([], {"node_a": {"keep_marks": [*marks.SCALE_DOWN_VETOES][:1]}}, "forbids a release"),
        ([], {"minNodes": 2}, "`minNodes` of 2"),
        ([IDLE], {"minNodes": 2}, "`minNodes` of 2"),
        ([], {"budget": {"windows": [{"start": "22:00", "end": "23:00"}]}}, "window is closed"),
        ([member(G, "c", record=CLAIMED)], {}, "no free slot"),
        ([member(G, "c", ready=False)], {}, "out of service"),
        ([], {"on_a": server("a", 2, kind="StatefulSet")}, "cannot move without downtime"),
        ([], {"on_a": server("a", 2, do_not_disrupt="a=b")}, "ns/on-a-0"),
        ([], {"on_a": server("a", 2, labels={"app.kubernetes.io/name": "gpu-drover"})}, "runs Drover"),
        ([], {"on_a": server("a", 4)}, "do not all fit"),
        ([IDLE], {"on_a": server("a", 4)}, "do not all fit"),
        ([server("b", 3, "spare", **HEADROOM)], {}, "do not all fit"),
        ([], {"on_a": server("a", 2, **HEADROOM)}, "expendable"),
        ([pending(gpus=1)], {}, "Pending pod ns/p-0 may need"),
    ],
)
def test_the_status_says_why_an_underused_node_stays(more, terms, why):
    cluster = Cluster(*more, **terms)
    assert cluster.released() == []
    assert why in cluster.status.underused["a"].why
    assert why in cluster.shown()


def test_a_pending_pod_that_no_node_of_the_group_could_run_keeps_no_node():
    elsewhere = pending(needs={"node_selector": {"team": "other"}})
    assert Cluster(pending(gpus=16, name="huge"), elsewhere).released() == ["a"]


def test_a_node_without_gpus_is_judged_by_its_cpu():
    plain = group(hardware=machine(gpus=0), autoscaling=CONSOLIDATE)
    objects = [plain, member(plain, "a"), member(plain, "b"), *server("a", 0), *server("b", 0)]
    for one in (one for one in objects if isinstance(one, Pod)):
        one.needs.requests["cpu"] = {"a": 20_000, "b": 40_000}[one.node]
    plain.status.autoscaler.consolidation.underused = {name: UnderusedNode(since=at(-600)) for name in "ab"}
    fleet = fleet_of(*objects)
    plan = plan_consolidation(fleet, autoscaling_scopes(fleet, AutoscalingTimes()), BudgetRules(), at(0))
    assert ([step.nodes for step in plan.steps], list(plan.underused["g"])) == ([["a"]], ["a"])


def test_a_gpu_pool_consolidates_its_child_groups():
    pool = gpu_pool(machine(), autoscaling=CONSOLIDATE)
    cluster = Cluster(group(autoscaling=None, partOf="pool"), owner=pool)
    cluster.look(0)
    step = cluster.look(600)
    assert (step.owner.name, step.request.group, step.nodes) == ("pool", "g", ["a"])


def test_no_node_is_released_soon_after_a_purchase_or_when_a_pod_wants_it_back():
    cluster = Cluster()
    cluster.owner.status.autoscaler.arrived_at = at(-1)
    assert (cluster.released(0), cluster.released(599)) == ([], ["a"])
    emptied = replace(
        cluster.fleet.nodes.get("a"), cordoned=True, taints=[{"key": marks.DRAINING_TAINT, "effect": "NoSchedule"}]
    )
    assert not why_release_is_off(cluster.fleet, cluster.owner, emptied, NOW)
    cluster.fleet.pods.put(pending(gpus=8)[0])
    assert "ns/p-0" in why_release_is_off(cluster.fleet, cluster.owner, emptied, NOW)


def test_an_idle_release_leaves_a_running_consolidation_its_place_in_the_budget():
    cluster = Cluster(member(G, "idle", record=NodeRecord(idle_since=at(-600))))
    cluster.look(-600)

    def idle_releases():
        return len(plan_idle_nodes(cluster.fleet, cluster.scopes, IdlePlanInputs(at(0), BudgetRules())).releases)

    assert idle_releases() == 1
    cluster.start()
    assert idle_releases() == 0


@pytest.mark.parametrize("api_server_ahead_by", [0, -300, 300])
def test_the_replacement_of_a_moved_pod_stays_for_an_hour(api_server_ahead_by):
    cluster = Cluster(on_a=server("a", 2, created=NOW + 5 + api_server_ahead_by))
    moves = recent_moves.with_pods_about_to_move(cluster.fleet, None, "op", cluster.fleet.pods.where(node="a"), at(0))
    cluster.owner.status.recent_moves = recent_moves.with_record([], recent_moves.ended(moves, at(60)), at(60))
    assert cluster.released(3600) == []
    assert "moved in the last hour" in cluster.shown()
    assert cluster.released(4206) == ["a"]


def test_a_failed_release_backs_off_ever_longer_and_lets_another_node_go_first():
    cluster = Cluster(member(G, "c"), server("c", 1, "x"), server("c", 2, "y"))
    first = cluster.released()
    cluster.start()
    assert cluster.look(1) is None
    assert "to release" in cluster.shown()
    cluster.end(FAILURE)
    assert cluster.look(599) is None
    assert "A replacement crashed." in cluster.shown(599)
    assert cluster.look(600).nodes not in ([], first)
    cluster.start(600)
    cluster.end(FAILURE, 600)
    assert cluster.look(1799) is None
    cluster.start(1800)
    cluster.end(None, 1800)
    assert cluster.status.release_back_off is None


def test_pods_are_moved_instead_of_buying_a_node_but_for_at_most_ten_minutes():
    cluster = Cluster(pending(gpus=8))
    assert (cluster.bought(), cluster.look().request.pending) == (1, ["p-0"])
    cluster.start()
    assert (cluster.look(1), cluster.bought(599), cluster.bought(600)) == (None, 0, 1)
    assert [records.must_stop(cluster.status.running, {}, [], at(seconds)) for seconds in (599, 600)] == [False, True]


@pytest.mark.parametrize("failure", [FAILURE, None])
def test_a_pod_that_is_still_pending_after_a_defragmentation_gets_a_node_at_once(failure):
    cluster = Cluster(pending(gpus=8))
    cluster.start()
    cluster.end(failure, 5)
    assert (cluster.look(5), cluster.bought(5), cluster.look(9999)) == (None, 1, None)


@pytest.mark.parametrize(
    ("more", "terms"),
    [
        (pending(gpus=8), {"on_a": server("a", 4)}),
        ([*pending(gpus=8), *server("b", 1, "db", kind="StatefulSet")], {"on_a": server("a", 2, kind="StatefulSet")}),
        (pending(gpus=8), {"budget": {"windows": [{"start": "22:00", "end": "23:00"}]}}),
        ([*pending(gpus=8), member(G, "c", record=CLAIMED)], {}),
    ],
)
def test_a_node_is_bought_at_once_if_no_move_can_help_now(more, terms):
    cluster = Cluster(more, **terms)
    assert (cluster.look(), cluster.bought()) == (None, 1)


def test_no_pod_is_moved_if_as_many_nodes_would_be_bought_anyway():
    cluster = Cluster(pending(2, gpus=4), on_a=[*server("a", 2), *server("a", 3, "fixed", kind="StatefulSet")])
    assert (cluster.look(), cluster.bought()) == (None, 1)


@pytest.mark.parametrize(("slots", "moves"), [(1, False), (2, True)])
def test_a_node_is_bought_if_the_budget_would_make_the_moves_slow(slots, moves):
    more = [[member(G, name), *server(name, 1)] for name in "cd"]
    cluster = Cluster(*more, pending(3, gpus=8), on_a=server("a", 1), budget={"maxDisrupted": slots})
    assert bool(cluster.look()) == moves


def test_a_node_is_bought_if_the_moves_would_have_to_take_turns():
    """Each replacement could take the room of a larger one, so the three moves cannot run together."""
    holes = [
        [member(G, name), *server(name, gpus, kind="StatefulSet")] for name, gpus in (("d", 4), ("e", 6), ("f", 7))
    ]
    sources = [[member(G, name), *server(name, gpus)] for name, gpus in (("x", 1), ("y", 2), ("z", 4))]
    owner = group(autoscaling=CONSOLIDATE, budget={"maxDisrupted": 3})
    fleet = fleet_of(owner, *holes, *sources, pending(3, gpus=8))
    assert not plan_consolidation(fleet, autoscaling_scopes(fleet, AutoscalingTimes()), BudgetRules(), at(0)).steps


def test_a_slow_plan_is_used_if_no_node_can_be_bought():
    more = [[member(G, name), *server(name, 1)] for name in "cd"]
    cluster = Cluster(*more, pending(3, gpus=8), on_a=server("a", 1), budget={"maxDisrupted": 1}, maxNodes=4)
    step = cluster.look()
    assert (len(step.for_pods), step.last_resort) == (3, True)


def test_a_node_is_bought_for_a_pod_that_fits_only_the_room_that_is_promised_to_another():
    promised = pending(gpus=8, handover=HandoverMark(operation=OPERATION, placeholder_uid="", node="emptied"))
    assert Cluster(member(G, "emptied"), promised).bought() == 0
    assert Cluster(member(G, "emptied"), promised, pending(gpus=8, name="later")).bought() == 1


def test_a_group_at_its_maximum_makes_room_too_and_tries_again_after_a_back_off():
    cluster = Cluster(pending(gpus=8), maxNodes=2)
    cluster.start()
    cluster.end(FAILURE)
    assert (cluster.look(599), cluster.look(600).for_pods) == (None, ["p-0"])


def test_a_release_stops_when_its_fence_keeps_a_pending_pod_out():
    cluster = Cluster()
    cluster.look(-600)
    cluster.start()
    running, waiting = cluster.status.running, {"a": pending(created=NOW)}
    assert records.must_stop(running, waiting, ["a"], at(30))
    assert not records.must_stop(running, waiting, ["a"], at(29))
    assert not records.must_stop(running, waiting, ["b"], at(9999))
