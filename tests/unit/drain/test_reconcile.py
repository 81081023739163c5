from dataclasses import replace
from itertools import combinations_with_replacement

import pytest

from drover.model.cluster.objects import OwnerRef, ResourceQuota, VolumeAttachment, VolumeClaim
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code
from drover.model.common.marks import HOSTNAME
from drover.model.drain.pod_marks import ReservationMark
from drover.plan.drain.actions import action_key
from drover.plan.drain.context import RunningDrain
from drover.plan.drain.reconcile import reconcile_drain
from drover.plan.drain.timeouts import should_wait_for_placement
from tests.support.fakes.fleet import NOW, OPERATION, detached, drain_plan, fake_fleet, node, pod, workload_with_pods

SPARE = node("spare")
ALL = [{"operator": "Exists"}]


def steps(plan, *objects):
    return reconcile_drain(
        fake_fleet(*objects), RunningDrain(operation=OPERATION, node="source", moves=plan.moves, started=NOW), {}, NOW
    )


def actions(plan, *objects):
    return [action_key(action) for action in steps(plan, *objects).actions]


def placeholder(move, on="spare", **fields):
    mark = ReservationMark(operation=OPERATION, pod=move.pod, uid=move.uid, node=on, headcount=move.headcount)
    return pod(f"room-{on}", on, **{"reservation": mark, "admitted": True} | fields)


def test_a_pod_that_was_unready_when_planned_for_and_serves_now_waits_for_its_replacement():
    *owners, old = workload_with_pods("Deployment", "llm")
    plan = drain_plan(SPARE, *owners, replace(old, ready_since=None))
    new = replace(old, name="new", uid="new", node="spare", ready_since=None, created=NOW)
    scene = [SPARE, *owners, detached(old, plan.moves[0].headcount)]

    assert actions(plan, *scene, new) == []
    assert actions(plan, *scene, replace(new, ready_since=NOW)) == ["Stop ns/llm-0"]


def test_a_sibling_that_was_already_failing_is_not_taken_for_the_replacement():
    *owners, old, sick = workload_with_pods("Deployment", "llm", ["source", "spare"], created=1)
    sick = replace(sick, ready_since=None, failing="container main is in CrashLoopBackOff")
    plan = drain_plan(SPARE, *owners, old, sick)
    new = replace(sick, name="new", uid="new", failing="", created=NOW)
    scene = [SPARE, *owners, detached(old, plan.moves[0].headcount), sick]

    assert [wait.blocker for wait in steps(plan, *scene, new).waits] == [None]
    assert steps(plan, *scene, replace(new, failing="it crashes")).waits[0].blocker.code is Code.REPLACEMENT_FAILED


def once_detached(plan, *objects):
    """Return the pod as it is after its drain has detached it."""
    (detach,) = steps(plan, *objects).actions
    return detached(detach.pod, detach.mark.headcount)


SIBLINGS = {
    "absent": None,
    "pending": {"node": "", "ready_since": None},
    "starting": {"ready_since": None},
    "ready": {},
}


@pytest.mark.parametrize(
    ("when_planned", "when_detached"),
    [pair for pair in combinations_with_replacement(SIBLINGS, 2) if pair[1] != "absent"],
)
@pytest.mark.parametrize("serving", [True, False])
def test_a_sibling_that_catches_up_is_not_taken_for_the_replacement(when_planned, when_detached, serving):
    *owners, old, sibling = workload_with_pods("Deployment", "llm", ["source", "spare"], created=1)
    old = old if serving else replace(old, ready_since=None)

    def scene(state):
        return [SPARE, *owners, *([] if SIBLINGS[state] is None else [replace(sibling, **SIBLINGS[state])])]

    plan = drain_plan(*scene(when_planned), old)
    old = once_detached(plan, *scene(when_detached), old)
    new = replace(sibling, name="new", uid="new", created=1)

    assert actions(plan, *scene("ready"), old) == []
    assert actions(plan, *scene("ready"), old, replace(new, node="spare" if serving else "", ready_since=None)) == []
    assert actions(plan, *scene("ready"), old, new) == ["Stop ns/llm-0"]


def test_pods_that_a_scale_up_added_since_the_plan_are_not_taken_for_the_replacement():
    plan = drain_plan(SPARE, *workload_with_pods("Deployment", "llm"))
    *owners, old, second, third = workload_with_pods("Deployment", "llm", ["source", "spare", "spare"])
    scene = [SPARE, *owners, second, third, once_detached(plan, SPARE, *owners, old, second, third)]

    assert actions(plan, *scene) == []
    assert actions(plan, *scene, replace(second, name="new", uid="new")) == ["Stop ns/llm-0"]


def test_a_failing_pod_that_a_scale_up_added_since_the_plan_is_not_blamed_as_the_replacement():
    plan = drain_plan(SPARE, *workload_with_pods("Deployment", "llm", created=1))
    *owners, old, added = workload_with_pods("Deployment", "llm", ["source", "spare"], created=1)
    added = replace(added, created=2, ready_since=None, failing="it crashes")
    new = replace(added, name="new", uid="new", failing="")
    scene = [SPARE, *owners, added, once_detached(plan, SPARE, *owners, old, added)]

    assert steps(plan, *scene, new).waits[0].blocker is None
    assert steps(plan, *scene, replace(new, failing="it crashes")).waits[0].blocker.cause.startswith("ns/new, the")


def test_a_failing_replacement_that_another_drain_has_left_to_this_one_blocks_it():
    plan = drain_plan(SPARE, *workload_with_pods("Deployment", "llm", ["source", "spare"], created=1))
    *owners, old, their_new = workload_with_pods("Deployment", "llm", ["source", "spare"], created=1)
    new = replace(their_new, name="new", uid="new", created=3)
    their_new = replace(their_new, created=2, ready_since=None, failing="it crashes")
    scene = [SPARE, *owners, their_new, once_detached(plan, SPARE, *owners, old, their_new), new]

    assert steps(plan, *scene).waits[0].blocker.code is Code.REPLACEMENT_FAILED


def test_beside_a_broken_sibling_another_drains_replacement_is_not_awaited_twice():
    *owners, old, theirs, broken = workload_with_pods("Deployment", "llm", ["source", "other", "spare"])
    their_new, new = (replace(broken, name=name, uid=name) for name in ("their-new", "new"))
    theirs = detached(theirs, drain_plan(SPARE, *owners, old).moves[0].headcount)
    scene = [SPARE, node("other"), *owners, replace(broken, ready_since=None)]
    during = [*scene, old, theirs, replace(their_new, ready_since=None)]
    plan = drain_plan(*during)
    old = once_detached(plan, *during)

    assert actions(plan, *scene, old, their_new) == []
    assert actions(plan, *scene, old, their_new, new) == ["Stop ns/llm-0"]


@pytest.mark.parametrize(
    ("tolerations", "successor_on", "unplaced"), [(ALL, None, 1), (ALL, "", 1), (ALL, "spare", 0), ([], None, 0)]
)
def test_an_eviction_watches_for_a_replacement_that_could_return_to_the_node(tolerations, successor_on, unplaced):
    *owners, old = workload_with_pods("Deployment", "llm", needs={"tolerations": tolerations})
    plan = drain_plan(SPARE, *owners, old, policy=Policy.EVICT)
    new = [] if successor_on is None else [replace(old, name="new", uid="new", node=successor_on, created=NOW)]

    progress = steps(plan, SPARE, *owners, *new)

    assert (progress.is_idle, len(progress.unplaced)) == (True, unplaced)


@pytest.mark.parametrize(("deadline", "now", "waits"), [(600, 14, True), (600, 15, False), (5, 4.5, False)])
def test_the_watch_for_a_returning_replacement_ends_by_itself_before_the_deadline(deadline, now, waits):
    assert should_wait_for_placement(0, deadline, now) == waits


def test_a_pod_with_affinity_for_another_does_not_delay_that_pod():
    near = {"affinity": [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}]}
    scene = [SPARE, *workload_with_pods("Deployment", "web"), *workload_with_pods("StatefulSet", "db", needs=near)]
    assert actions(drain_plan(*scene), *scene) == ["Detach ns/web-0"]

    scene = [SPARE, *workload_with_pods("StatefulSet", "web"), *workload_with_pods("Deployment", "db", needs=near)]
    plan = drain_plan(*scene)
    assert actions(plan, *scene, placeholder(plan.moves[1])) == ["Detach ns/db-0", "Stop ns/web-0"]


def test_a_pod_that_goes_last_does_not_hold_the_quota_that_the_others_need():
    quota = ResourceQuota(name="gpus", namespace="ns", uid="q")
    scene = [
        SPARE,
        quota,
        *workload_with_pods("Deployment", "a", do_not_disrupt="x"),
        *workload_with_pods("Deployment", "b"),
    ]
    assert actions(drain_plan(*scene, allow=[Allow.DO_NOT_DISRUPT]), *scene) == ["Detach ns/b-0"]


def test_a_pod_stops_only_once_a_kubelet_has_admitted_its_placeholder():
    scene = [SPARE, *workload_with_pods("StatefulSet", "db")]
    plan = drain_plan(*scene)
    assert actions(plan, *scene, placeholder(plan.moves[0], admitted=False)) == []
    assert actions(plan, *scene, placeholder(plan.moves[0])) == ["Stop ns/db-0"]


def test_a_node_whose_kubelet_rejected_a_placeholder_is_not_tried_again():
    scene = [SPARE, *workload_with_pods("StatefulSet", "db")]
    plan = drain_plan(*scene)
    scene.append(placeholder(plan.moves[0], finished=True))

    assert "the kubelet of spare turned its placeholder down" in steps(plan, *scene).waits[0].blocker.cause
    assert [(action.mark.node, action.attempt) for action in steps(plan, *scene, node("other")).actions] == [
        ("other", 1)
    ]


def test_an_ordered_stateful_set_loses_no_pod_while_another_drain_has_one_down():
    *scene, elsewhere = [SPARE, *workload_with_pods("StatefulSet", "zk", ["source", "spare"], {"max_unavailable": 1})]
    plan = drain_plan(*scene, elsewhere)
    scene.append(placeholder(plan.moves[0]))

    assert actions(plan, *scene, replace(elsewhere, stop_by=NOW)) == []
    assert actions(plan, *scene, elsewhere) == ["Stop ns/zk-0"]


def test_a_daemon_sets_volumes_are_not_waited_for():
    agent = pod("agent", owner=OwnerRef("DaemonSet", "agent", "agent"), ephemeral_claims=["agent-cache"])
    claim = VolumeClaim(name="agent-cache", namespace="ns", uid="c", volume="kept")
    attached = [VolumeAttachment(name=name, uid=name, node="source", volume=name) for name in ("kept", "leaving")]
    assert [wait.message for wait in steps(drain_plan(agent), agent, claim, *attached).waits] == [
        "volume leaving is detaching"
    ]
