"""Which of the pods that another tool is evicting Drover moves, and how long it may take over them."""

from dataclasses import replace

from drover.model.assist.evictions import AskedPod
from drover.model.cluster.objects import Namespace, OwnerRef
from drover.model.common.marks import ASSIST_DRAINS
from drover.model.drain.plan import Blocker, Move
from drover.model.drain.pod_preferences import PodPreferences
from drover.model.nodes.record import NodeRecord
from drover.model.owners.kinds import OwnerKind, StopBehaviour
from drover.model.settings.drain import MoveSettings
from drover.plan.assist.eligibility import why_pod_passes
from drover.plan.assist.plan import moves_stopped_by, plan_assist, without_passed
from drover.plan.drain.checkpoints import PreStopLimits, wait_for_completion
from drover.plan.drain.plan_inputs import PlanInputs
from tests.support.fakes.fleet import NOW, fake_fleet, node, pod, workload_with_pods

CORDONED = node("source", cordoned=True)
HELPER = pod(
    "mount",
    gpus=0,
    owner=OwnerRef("Mount", "mount", "mount", "example.com"),
    owner_kind=OwnerKind(group="example.com", kind="Mount", departure=StopBehaviour.HELPER),
)


def plan(*objects, only, **inputs):
    return plan_assist(fake_fleet(CORDONED, *objects), PlanInputs(node="source", now=NOW, only=only, **inputs))


def methods(planned):
    return {move.uid: move.method for move in planned.moves}


def test_a_pod_that_cannot_move_is_left_and_blocks_no_other():
    large, small = workload_with_pods("Deployment", "large", gpus=4), workload_with_pods("Deployment", "small")
    unasked = workload_with_pods("Deployment", "unasked")

    planned = plan(node("spare", gpus=2), *large, *small, *unasked, pod("bare"), only=["large-0", "small-0", "bare"])

    assert (methods(planned), planned.blockers, planned.drains) == ({"small-0": "label"}, [], True)
    assert [warning.pod for warning in planned.warnings if "left to its eviction" in warning.message] == [
        "ns/bare",
        "ns/large-0",
    ]
    assert not any(warning.pod == "ns/unasked-0" for warning in planned.warnings)
    assert "has no controller" in planned.warnings[0].message


def test_a_pod_that_drover_would_only_evict_is_left():
    spare = workload_with_pods("Deployment", "spare", expendable=True)

    planned = plan(node("other"), *spare, only=["spare-0"])

    assert (methods(planned), planned.drains) == ({}, False)
    assert "expendable" in planned.warnings[0].message


def test_a_namespaces_opt_out_covers_its_pods_so_no_helper_pod_waits_for_them():
    opted_out = Namespace(name="ns", uid="ns", labels={ASSIST_DRAINS: "off"})
    helper, web = replace(HELPER, namespace="storage"), workload_with_pods("Deployment", "web")
    fleet = fake_fleet(CORDONED, opted_out, helper, *web)

    reasons = [why_pod_passes(fleet, CORDONED, asked, "") for asked in (fleet.pods.get("web-0"), helper)]

    assert reasons == ["opted-out", "cannot-help"]


def test_a_helper_pod_waits_only_for_pods_that_drover_moves():
    web = workload_with_pods("Deployment", "web")
    alone, serving = fake_fleet(CORDONED, HELPER), fake_fleet(CORDONED, HELPER, *web)

    assert [why_pod_passes(fleet, CORDONED, HELPER, "") for fleet in (alone, serving)] == ["cannot-help", None]
    assert methods(plan(node("spare"), HELPER, *web, only=["mount", "web-0"])) == {"mount": "evict", "web-0": "label"}
    assert methods(plan(HELPER, *web, only=["mount", "web-0"])) == {}


def test_a_blocker_stops_one_replica_but_all_the_ranks_of_a_job():
    kinds = {"web-0": "label", "web-1": "label", "job-0": "job", "job-1": "job"}
    moves = [Move(pod=name, uid=name, workload=name[:3], method=method) for name, method in kinds.items()]

    def stopped(**about):
        return [move.pod for move in moves_stopped_by(Blocker(code="NoRoom", cause="", **about), moves)]

    assert stopped(pod="web-0", workload="web") == ["web-0"]
    assert stopped(pod="job-1") == stopped(pod="elsewhere", workload="job") == ["job-0", "job-1"]
    assert stopped() == []
    passed = [AskedPod(pod=name, uid=name, state="passed", at=NOW, until=NOW) for name in ("web-0", "job-0")]
    assert [move.pod for move in without_passed(moves, NodeRecord(evictions=passed))] == ["web-1"]


def test_a_pod_is_left_to_finish_only_while_its_checkpoint_still_fits_in_the_limit():
    train = pod("train", preferences=PodPreferences(finish_seconds=3600, checkpoint_seconds=300))
    asked = AskedPod(pod=train.key, uid=train.uid, state="moving", at=NOW, until=NOW + 600)
    limits = PreStopLimits.for_nodes([node("source", record=NodeRecord(evictions=[asked]))], [train], MoveSettings())

    assert [bool(wait_for_completion("train", [train], NOW, NOW + after, limits)) for after in (239, 240)] == [
        True,
        False,
    ]
