"""Tests which moves of a defragmentation run together, and which nodes it fences."""

import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from drover.model.cluster.fleet import Fleet
from drover.model.defrag.payloads import DefragInput, DefragProgress, DefragTarget
from drover.model.defrag.plan import DefragMove, DefragPlan, Goal, Placement
from drover.model.defrag.requests import DefragRequest
from drover.model.nodes.record import NodeRecord, Operation
from drover.plan.defrag import recent_moves
from drover.plan.defrag.inputs import DefragInputs
from drover.plan.defrag.next_step import choose_step, count_unreported_moves, planner_inputs, pods_with_room, with_plan
from drover.plan.defrag.plan import plan_defrag
from drover.plan.defrag.report import observe, preview_result
from drover.plan.defrag.snapshot import FleetSnapshot
from drover.plan.defrag.steering import Steering
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.nodes.fences import fence_taint
from drover.plan.recovery.orphans import operation_using_node
from tests.support.fakes.fleet import NOW, OPERATION, blocker_codes, drain_plan, group, node, pod, workload_with_pods

DEFRAG = Operation(type="DefragGroup", workflow_id="defrag", run_id="2")
MOMENT = datetime.fromtimestamp(NOW, UTC)


def fleet_of(layout):
    """Make a one-pod Deployment for each size. A negative size is a bare pod, which cannot move."""
    items = [node(name) for name in layout]
    for name, sizes in layout.items():
        for n, size in enumerate(sizes):
            bare = [pod(f"{name}{n}-0", name, -size)]
            items += bare if size < 0 else workload_with_pods("Deployment", f"{name}{n}", [name], gpus=size)
    return Fleet(items)


def steering(layout, **moves):
    """`a0="x"` moves the first pod of node `a` to node `x`."""
    planned = [
        DefragMove(pod=f"ns/{name}-0", uid=f"{name}-0", workload=name, source=name[0], destination=to, method="label")
        for name, to in moves.items()
    ]
    sources = sorted({move.source for move in planned})
    return Steering(fleet_of(layout), DefragPlan(goal=Goal.FREE, moves=planned, freed_nodes=sources), sources)


def chosen(drains):
    return sorted(move.workload for drain in drains for move in drain.moves)


def test_pods_of_one_shape_move_together_as_far_as_the_budget_allows():
    steer = steering({"a": [2], "b": [2], "c": [2], "x": [-6], "y": [-6], "z": [-6]}, a0="x", b0="y", c0="z")

    assert [chosen(steer.choose({"": slots})) for slots in (0, 1, 2)] == [[], ["a0"], ["a0", "b0"]]


def test_a_small_pod_does_not_move_while_the_only_room_for_a_large_one_is_open():
    steer = steering({"a": [1], "b": [4], "x": [-7], "y": [-4]}, a0="x", b0="y")

    drains = steer.choose({"": 2})

    assert (chosen(drains), steer.fences(drains, (), ())) == (["a0"], {"a", "b", "y"})


def test_one_drain_moves_pods_of_several_sizes_with_the_largest_first():
    [drain] = steering({"a": [1, 4], "x": [-7], "y": [-4]}, a0="x", a1="y").choose({"": 1})

    assert drain.waves == {"a1-0": 0, "a0-0": 1}


def test_only_the_nodes_that_matter_are_fenced_however_large_the_fleet():
    others = {f"n{n}": [-4] for n in range(500)}
    steer = steering({"a": [1], "x": [-7], "free": [], **others}, a0="x")

    assert steer.fences(steer.choose({"": 1}), ["n7"], ()) == {"a", "free", "n7"}


@pytest.mark.parametrize("scheduler", ["spreads", "random"])
def test_whichever_open_node_the_scheduler_picks_the_goal_is_met_with_the_planned_moves(scheduler):
    tried = 0
    for seed in range(25):
        rng = random.Random(seed)
        layout = {name: [] for name in "abcdefg"}
        for size in rng.choices((1, 1, 2, 2, 3, 4), k=17):
            if sum(sizes := rng.choice(list(layout.values()))) + size <= 7:
                sizes.append(size)
        fleet, progress, moved = fleet_of(layout), DefragProgress(), []
        request = DefragRequest(free=plan_defrag(fleet, DefragInputs(goal=Goal.FREE, free=7)).achieved)
        while True:
            defrag = DefragInput(target=DefragTarget(operation=DEFRAG), request=request, progress=progress)
            plan = plan_defrag(fleet, planner_inputs(fleet, defrag, PlanInputs(node="", now=NOW), {}))
            defrag.progress = progress = with_plan(progress, plan)
            if not (step := choose_step(fleet, defrag, {"": 3}, ())).drains:
                break
            moved += run_step(fleet, step, progress, rng, scheduler)
        assert len(progress.free_nodes) >= progress.goal.count, seed
        assert len(set(moved)) == len(moved) <= progress.goal.moves, seed
        tried += bool(moved)
    assert tried > 15


def run_step(fleet, step, progress, rng, scheduler):
    """Bind the replacements in any order that the waves allow, while the old pods still run."""
    queues = [sorted(map(fleet.pods.get, drain.waves), key=lambda old: drain.waves[old.uid]) for drain in step.drains]
    leaving = [old for queue in queues for old in queue]
    progress.recent = recent_moves.with_pods_about_to_move(fleet, progress.recent, "key", leaving, MOMENT)
    closed = step.fences | {drain.node.name for drain in step.drains}
    while queues := [queue for queue in queues if queue]:
        old = rng.choice(queues).pop(0)
        passes = {move.destination for move in step.passing if move.uid == old.uid}
        free = {one.name: 8 - sum(other.gpus for other in fleet.active_pods_on(one.name)) for one in fleet.nodes}
        fitting = [name for name in free if free[name] >= old.gpus and name not in closed - passes]
        name = max(fitting, key=free.get) if scheduler == "spreads" else rng.choice(fitting)
        fleet.pods.put(replace(old, name=f"{old.name}-new", uid=f"{old.uid}-new", node=name, created=NOW))
    for old in leaving:
        fleet.pods.remove(old.uid)
    return [old.labels["app"] for old in leaving]


@pytest.mark.parametrize("gpus", [8, 16])
def test_a_pod_that_cannot_be_helped_is_reported_and_does_not_hold_up_the_others(gpus):
    fleet, request = fleet_of({"a": [1], "b": [1], "c": [-4]}), DefragRequest()
    for name, size, created in (("one", 8, 1), ("two", 8, 2), ("third", gpus, 3)):
        fleet.pods.put(pod(name, "", size, unschedulable="no room", created=created))
    plan = plan_defrag(fleet, DefragInputs(drain=PlanInputs(node="", now=NOW)))
    preview, progress = preview_result(request, plan), with_plan(DefragProgress(), plan)
    defrag = DefragInput(target=DefragTarget(operation=DEFRAG), request=request, progress=progress)

    assert (preview.refusal(), ["ns/third" in warning for warning in preview.warnings]) == (None, [True])
    assert chosen(choose_step(fleet, defrag, {"": 2}, ()).drains) == ["Deployment ns/a0", "Deployment ns/b0"]
    for result in (preview, observe(fleet, request, progress)):
        assert result.message.endswith("The plan has no room for 1 other Pending GPU pod.")
        assert result.not_helped == 1


def test_nothing_moves_for_fewer_free_nodes_than_were_asked_for():
    plan = plan_defrag(fleet_of({"a": [1], "b": [-4]}), DefragInputs(goal=Goal.FREE, free=2))

    assert "--free 1 can be met" in preview_result(DefragRequest(free=2), plan).refusal().way_out


def test_the_ranks_of_a_job_are_let_in_only_when_all_have_room():
    fleet = fleet_of({"a": [], "b": [1], "c": []})
    waiting = {"rank-0": ("a", "train"), "rank-1": ("b", "train"), "alone": ("c", "")}
    for name in waiting:
        fleet.pods.put(pod(name, "", 8))
    placements = [Placement(pod=name, uid=name, node=at, job=job) for name, (at, job) in waiting.items()]
    move = DefragMove(pod="ns/b0-0", uid="b0-0", source="b", method="label")
    progress = with_plan(DefragProgress(), DefragPlan(goal=Goal.PENDING, moves=[move], placements=placements))

    assert [one.pod for one, _ in pods_with_room(fleet, progress)] == ["alone"]
    fleet.pods.remove("b0-0")
    assert [one.pod for one, _ in pods_with_room(fleet, progress)] == list(waiting)


def test_other_operations_respect_a_fence_but_do_not_wait_for_it():
    kept = node("kept", record=NodeRecord(fences=[DEFRAG]))
    fleet = Fleet([kept])

    assert blocker_codes(drain_plan(kept, *workload_with_pods("Deployment", "app"))) == ["NoRoom"]
    assert (operation_using_node(fleet, "kept", OPERATION), kept.record.vetoes_autoscalers) == (None, True)
    assert fence_taint(DEFRAG, "kept") != fence_taint(DEFRAG, "other")
    assert FleetSnapshot(fleet).build(without=DEFRAG).fenced_nodes == []
    assert fleet.fenced_nodes == [kept]


def test_a_pod_that_has_moved_gets_no_warning_that_it_may_stay():
    objects = [node("other"), *workload_with_pods("Deployment", "app"), pod("rival", "", unschedulable="no room")]

    plans = [drain_plan(*objects), drain_plan(*objects, only=["app-0"])]

    assert ["ns/rival" in str(plan.warnings) for plan in plans] == [True, False]


def test_a_replacement_rests_for_an_hour_even_if_its_operation_never_ended():
    *owners, old = workload_with_pods("Deployment", "app")
    *others, stranger = workload_with_pods("Deployment", "other", created=NOW + 5)
    fleet = Fleet([*owners, old, *others, stranger, replace(old, uid="new", created=NOW + 5), owner := group()])
    owner.status.recent_moves = [record := recent_moves.with_pods_about_to_move(fleet, None, "key", [old], MOMENT)]

    assert [recent_moves.recently_moved(fleet, NOW + age) for age in (10, 3600, 3906)] == [{"new"}, {"new"}, set()]
    owner.status.recent_moves = [recent_moves.ended(record, MOMENT - timedelta(minutes=5))]
    assert recent_moves.recently_moved(fleet, NOW + 10) == set()


def test_the_record_of_moves_is_bounded_and_forgets_no_replacement():
    pods = [pod(f"p{n}", created=NOW + 10 * n) for n in range(300)]
    fleet, records = Fleet(pods), []
    for moved in pods:
        at = datetime.fromtimestamp(moved.created, UTC)
        record = recent_moves.ended(recent_moves.with_pods_about_to_move(fleet, None, moved.uid, [moved], at), at)
        records = recent_moves.with_record(records, record, at)

    sizes = Counter(len(record.workloads or ()) for record in records)
    assert (len(records), max(sizes)) == (recent_moves.MAX_RECORDS, 1)
    assert len(recent_moves.replacements_among(fleet, pods, records)) == 300
    assert recent_moves.with_record(records, record, at + timedelta(hours=2)) == [record]


def test_a_pod_that_no_fence_could_steer_is_not_moved():
    anywhere = workload_with_pods("Deployment", "app", ["a"], needs={"tolerations": [{"operator": "Exists"}]})
    fleet = Fleet([node("a"), node("b"), pod("bare", "b"), *anywhere])

    plan = plan_defrag(fleet, DefragInputs(goal=Goal.FREE, free=1))

    assert (plan.moves, "PodReturned" in [unmet.code for unmet in plan.unmet]) == ([], True)


def test_the_pods_that_a_failed_drain_has_moved_are_counted():
    moves = [DefragMove(pod=uid, uid=uid, source="a", destination="x", method="label") for uid in ("a0-0", "gone")]
    progress = DefragProgress(unreported=moves)

    count_unreported_moves(fleet_of({"a": [1]}), progress)

    assert ([(move.pod, move.destination) for move in progress.moved], progress.moves_made) == ([("gone", "")], 1)


def test_the_result_shows_where_a_pod_went_and_not_where_it_was_to_go():
    fleet, request = fleet_of({"a": [1], "x": [-7], "y": [-4]}), DefragRequest(free=1)
    plan = plan_defrag(fleet, DefragInputs(goal=Goal.FREE, free=1))
    progress, old = with_plan(DefragProgress(), plan), fleet.pods.get("a0-0")
    assert not observe(fleet, request, progress).goal_met
    progress.recent = recent_moves.with_pods_about_to_move(fleet, None, "key", [old], MOMENT)
    [other] = {"x", "y"} - {plan.moves[0].destination}
    fleet.pods.remove(old.uid)
    fleet.pods.put(replace(old, name="new", uid="new", node=other, created=NOW))
    progress.add_move(plan.moves[0].model_copy(update={"destination": other}))

    result = observe(fleet, request, with_plan(progress, plan_defrag(fleet, DefragInputs(goal=Goal.FREE, free=1))))

    arrived = [row.node for row in result.packing if any(one.role == "moves" for one in row.after)]
    assert (result.goal_met, result.free_nodes, arrived) == (True, ["a"], [other])
