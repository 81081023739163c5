"""Tests how the move of a multi-node job is planned, and the waits that a workload can request."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.cluster.objects import JobFacts, OwnerRef
from drover.model.common import marks
from drover.model.common.enums import Allow, GroupKind, Policy
from drover.model.common.errors import Code
from drover.model.drain.plan import Method
from drover.model.drain.pod_preferences import PodPreferences, parse_preferences
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group
from drover.model.nodes.record import Claim, Hold, HoldKind, NodeRecord, Recall
from drover.model.owners.known import DEFAULT_OWNERS, KUEUE_POD_GROUP, LWS_GROUP, LWS_NAME
from drover.model.settings.drain import MoveSettings
from drover.plan.drain.actions import WriteJobMove
from drover.plan.drain.checkpoints import CheckpointStatus, PreStopLimits, wait_for_completion
from drover.plan.drain.context import RunningDrain
from drover.plan.drain.downtime import outages_from_gauges, update_outage_gauges
from drover.plan.drain.reconcile import reconcile_drain
from drover.plan.jobs.discovery import job_of, pods_of_job
from tests.support.fakes.fleet import (
    NOW,
    OPERATION,
    blocker_codes,
    drain_plan,
    fake_fleet,
    node,
    pod,
    warning_text,
    workload_with_pods,
)

PEER, SPARE = node("peer"), node("spare")
MOMENT = datetime.fromtimestamp(NOW, UTC)


def indexed(on=("source", "peer"), **fields):
    facts = JobFacts(indexed=True, evictions_survived=0)
    return workload_with_pods("Job", "train", on, workload={"job": facts}, **{"gpus": 8} | fields)


def group(index, on, **fields):
    labels = {LWS_NAME: "serve", LWS_GROUP: str(index)}
    return workload_with_pods(
        "StatefulSet", f"serve-{index}", on, labels=labels, gang="serve", gang_size=len(on), **fields
    )


@pytest.mark.parametrize(
    ("objects", "name"),
    [
        ([pod("rank", owner=OwnerRef("PyTorchJob", "llama", "llama", "kubeflow.org"))], "PyTorchJob ns/llama"),
        ([pod("rank", owner=OwnerRef("Job", "llama", "llama", "batch.volcano.sh"))], "Volcano job ns/llama"),
        (
            workload_with_pods("Job", "w", workload={"owner": OwnerRef("JobSet", "llama", "l", "jobset.x-k8s.io")}),
            "JobSet ns/llama",
        ),
        (group(3, ["source"]), "LeaderWorkerSet ns/serve group 3"),
        (workload_with_pods("StatefulSet", "a", labels={marks.JOB: "llama"}, gang="x"), "job ns/llama"),
        (
            workload_with_pods("StatefulSet", "a", labels={"kueue.x-k8s.io/pod-group-name": "g"}, gang="x"),
            "pod group ns/g",
        ),
        (indexed(), "Job ns/train"),
        (indexed(["source", "source"]), None),
        (indexed(independent=True), None),
        ([pod("rank", owner=OwnerRef("PyTorchJob", "llama", "llama", "example.org"))], None),
    ],
)
def test_a_job_is_known_by_its_owner_or_its_labels(objects, name):
    fleet = fake_fleet(*objects)
    job = job_of(fleet, fleet.pods_to_drain("source")[0])
    assert (job and job.name) == name


@pytest.mark.parametrize(("index", "blockers"), [(3, []), ("b6fc5a92" * 5, [Code.MULTI_NODE_JOB])])
def test_a_group_whose_replacement_would_have_another_index_does_not_move(index, blockers):
    assert blocker_codes(drain_plan(PEER, SPARE, *group(index, ["source", "peer"]))) == blockers


def test_a_group_that_kueue_names_by_annotation_has_all_its_pods():
    ranks = workload_with_pods("StatefulSet", "a", ["source", "peer"], tags={KUEUE_POD_GROUP: "g"}, gang="x")
    fleet = fake_fleet(
        PEER, *ranks, *workload_with_pods("StatefulSet", "b", ["peer"], tags={KUEUE_POD_GROUP: "other"}, gang="y")
    )
    job = job_of(fleet, fleet.pods_to_drain("source")[0])
    assert (job.name, [member.name for member in pods_of_job(fleet, job)]) == ("pod group ns/g", ["a-0", "a-1"])


def test_the_plan_names_the_job_its_nodes_and_the_gpus_that_pause():
    plan = drain_plan(PEER, SPARE, *indexed())
    [job], [move] = plan.jobs, plan.pods
    assert (job.nodes, job.leaves, job.gpus, move.method, move.destination) == (
        ["peer", "source"],
        ["source"],
        16,
        Method.JOB,
        "spare",
    )


@pytest.mark.parametrize("terms", [{"alongside": ["source", "peer"]}, {"ahead": ["peer"]}])
@pytest.mark.parametrize(("spares", "blocked"), [(1, [Code.NO_ROOM]), (2, [])])
def test_capacity_is_counted_once_for_every_rank_whose_node_goes_too(terms, spares, blocked):
    assert blocker_codes(drain_plan(PEER, *(node(f"spare-{n}") for n in range(spares)), *indexed(), **terms)) == blocked


def test_a_rank_on_a_node_that_someone_has_cordoned_needs_capacity_elsewhere_too():
    assert blocker_codes(drain_plan(node("peer", cordoned=True), SPARE, *indexed())) == [Code.NO_ROOM]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"do_not_disrupt": "x"}, Code.DO_NOT_DISRUPT),
        ({"preferences": PodPreferences(parse_error="a typo")}, Code.BAD_ANNOTATION),
    ],
)
def test_a_preference_of_a_rank_on_another_node_applies_to_its_whole_job(fields, code):
    job, here, there = indexed()
    assert blocker_codes(drain_plan(PEER, SPARE, job, here, replace(there, **fields))) == [code]


def test_a_job_that_would_come_straight_back_is_not_restarted():
    everything = {"tolerations": [{"operator": "Exists"}]}
    assert blocker_codes(drain_plan(PEER, SPARE, *indexed(needs=everything))) == [Code.POD_RETURNED]


@pytest.mark.parametrize(("watched", "code"), [("peer", Code.KIND_FORBIDS), ("other", Code.MONITORING_ONLY_ROOM)])
def test_a_job_is_neither_stopped_nor_started_on_a_monitoring_only_node(watched, code):
    spec = GroupSpec(kind=GroupKind.MONITORING_ONLY, node_selector={marks.HOSTNAME: watched})
    assert blocker_codes(drain_plan(PEER, SPARE, node("other"), Group(name="g", uid="g", spec=spec), *indexed())) == [
        code
    ]


def test_a_group_of_bare_pods_ends_only_by_permission_and_needs_no_free_capacity():
    ranks = [pod(name, name, 8, labels={marks.JOB: "g"}, gang="g") for name in ("source", "peer")]
    assert blocker_codes(drain_plan(PEER, *ranks)) == [Code.BARE_POD]
    assert "ends for good" in warning_text(drain_plan(PEER, *ranks, allow=[Allow.BARE_PODS]))


def test_a_job_with_a_failed_gpu_stops_as_a_whole_without_capacity_while_other_pods_are_blocked():
    plan = drain_plan(PEER, *indexed(gpus=7), pod("bare"), failed_gpu_pods=["ns/train-0"], failed_gpu_only=True)
    assert [(move.method, move.may_stop_unplaced) for move in plan.moves] == [(Method.JOB, True)]


def test_a_rank_is_not_taken_from_its_host_path_even_for_a_failed_gpu():
    objects = [PEER, node("spare"), *indexed(host_paths=["/mnt/checkpoints"])]
    assert blocker_codes(drain_plan(*objects)) == [Code.LOCAL_DATA]
    assert drain_plan(*objects, failed_gpu_pods=["ns/train-0"], failed_gpu_only=True).moves == []
    [move] = drain_plan(*objects, allow=[Allow.LOCAL_DATA]).moves
    assert (move.method, move.destination, move.may_stop_unplaced) == (Method.JOB, "spare", False)


def test_the_evict_policy_warns_of_the_job_and_of_the_checkpoint_that_it_skips():
    said = warning_text(
        drain_plan(PEER, *indexed(preferences=PodPreferences(checkpoint_seconds=60)), policy=Policy.EVICT)
    )
    assert "is one rank of Job ns/train" in said
    assert "which --policy evict does not give" in said


@given(st.lists(st.integers(0, 8), max_size=5), st.lists(st.sampled_from([1, 2, 4]), min_size=1, max_size=2))
def test_no_node_is_given_more_ranks_than_it_has_capacity_for(free, sizes):
    job, *ranks = indexed(["peer", *["source"] * len(sizes)])
    ranks[1:] = [replace(rank, needs=pod("it", gpus=size).needs) for rank, size in zip(ranks[1:], sizes, strict=True)]
    plan = drain_plan(PEER, *(node(f"n{at}", gpus) for at, gpus in enumerate(free)), job, *ranks)
    given_out = Counter()
    for move in plan.moves:
        given_out[move.destination] += move.gpus
    assert plan.blockers or all(gpus <= free[int(name[1:])] for name, gpus in given_out.items())
    assert not plan.blockers or sum(sizes) > max(free, default=0)


def test_a_group_that_is_down_moves_first_and_a_healthy_one_does_not_delay_it():
    objects = [SPARE, *group(0, ["source"] * 2), *group(1, ["source"] * 2, ready_since=None)]
    plan, serve = drain_plan(*objects), "LeaderWorkerSet ns/serve"
    drain = RunningDrain(operation=OPERATION, node="source", moves=plan.moves, jobs=plan.jobs, started=NOW)

    progress = reconcile_drain(fake_fleet(*objects), drain, {}, NOW)

    assert [action.move.job.name for action in progress.actions if isinstance(action, WriteJobMove)] == [
        f"{serve} group 1"
    ]
    assert [wait.message for wait in progress.waits] == [f"{serve} group 0 waits until group 1 is wholly Ready"]


@pytest.mark.parametrize(
    ("spec", "retries", "fatal"),
    [
        ({}, 0, None),
        ({"policies": [{"event": "TaskCompleted", "action": "CompleteJob"}]}, 0, True),
        ({"policies": [{"event": "PodEvicted", "action": "RestartJob"}]}, 1, False),
        ({"policies": [{"event": "PodEvicted", "action": "RestartJob"}]}, 2, True),
        ({"tasks": [{"policies": [{"events": ["*"], "action": "AbortJob"}]}], "maxRetry": 9}, 0, True),
    ],
)
def test_what_an_eviction_costs_a_volcano_job_is_read_from_its_policies(spec, retries, fatal):
    cost = DEFAULT_OWNERS.kind_for_job("batch.volcano.sh", "Job").cost(
        {"spec": spec, "status": {"retryCount": retries}}
    )
    assert (cost and cost.fatal) == fatal


@pytest.mark.parametrize("spec", [{}, {"shutdownAfterJobFinishes": True, "clusterSelector": {"a": "b"}}])
def test_a_ray_job_that_a_suspension_would_make_invalid_is_not_suspended(spec):
    assert DEFAULT_OWNERS.kind_for_job("ray.io", "RayJob").cost({"spec": spec}).fatal


HTTP = {marks.CHECKPOINT: "http", marks.CHECKPOINT_PORT: "admin"}


@pytest.mark.parametrize(
    ("annotations", "preferences"),
    [
        ({"other": "x"}, PodPreferences()),
        (
            {marks.CHECKPOINT: " Annotation\r\n", marks.LET_FINISH: "1H30m"},
            PodPreferences(checkpoint_seconds=300, finish_seconds=5400),
        ),
        (HTTP | {marks.CHECKPOINT_TIMEOUT: "90s"}, PodPreferences(checkpoint_seconds=90, port=81)),
        (
            {"gpu-drover.io/Checkpoint": "http", marks.CHECKPOINT_PORT: "81"},
            PodPreferences(checkpoint_seconds=300, port=81),
        ),
    ],
)
def test_pod_disruption_preferences_are_read_as_people_type_them(annotations, preferences):
    assert parse_preferences(annotations, [("", 80), ("admin", 81)]) == preferences


@pytest.mark.parametrize(
    ("annotations", "said"),
    [
        ({"gpu-drover.io/checkpoint-timout": "5m"}, "Did you mean gpu-drover.io/checkpoint-timeout?"),
        ({marks.CHECKPOINT_TIMEOUT: "5m"}, "needs gpu-drover.io/checkpoint"),
        ({marks.LET_FINISH: "30"}, "is not a duration"),
        ({marks.LET_FINISH: "31d"}, "at most 30d"),
        ({marks.CHECKPOINT: "http"}, "not a port that a container declares"),
        (HTTP | {marks.CHECKPOINT_PORT: "22"}, "not a port that a container declares"),
        *(
            (HTTP | {marks.CHECKPOINT_PATH: path}, "not a path")
            for path in ("@other/", "//other", "http://other", "/a\nb")
        ),
    ],
)
def test_pod_disruption_preferences_that_cannot_be_followed_give_the_reason(annotations, said):
    assert said in parse_preferences(annotations, [("", 80), ("admin", 81)]).parse_error


@given(st.dictionaries(st.sampled_from([*HTTP, marks.CHECKPOINT_PATH, marks.LET_FINISH]), st.text(max_size=12)))
def test_no_annotation_crashes_the_reader_or_names_an_undeclared_port(annotations):
    preferences = parse_preferences(HTTP | annotations, [("admin", 81)])
    assert preferences.port in (0, 81)
    assert preferences.parse_error.isprintable() or not preferences.parse_error.isascii()


def claimed(deadline=None, recalled=False):
    claim = Claim(operation=OPERATION, since=MOMENT, policy=Policy.GRACEFUL, notice=bool(deadline))
    holds = [Hold(kind=HoldKind.NOTICE, operation=OPERATION, since=MOMENT, deadline=deadline)] if deadline else []
    recall = Recall(operation=OPERATION, since=MOMENT, stage_since=MOMENT) if recalled else None
    return node("source", record=NodeRecord(claim=claim, holds=holds, recall=recall))


@pytest.mark.parametrize(
    ("source", "finish", "checkpoint"),
    [
        (claimed(), 6 * 3600, 600),
        (claimed(recalled=True), 120, 120),
        (claimed(NOW + 1000), 1000 - 32 - 600 - 60, 600),
        (claimed(NOW + 120), 0, 120 - 32),
    ],
    ids=["capped", "fault", "far-deadline", "near-deadline"],
)
def test_a_fault_or_a_deadline_shortens_both_waits(source, finish, checkpoint):
    pods = [pod("it", running=True, preferences=PodPreferences(checkpoint_seconds=600, finish_seconds=86400))]
    limits = PreStopLimits.for_nodes([source], pods, MoveSettings())

    assert not wait_for_completion("it", pods, NOW, NOW + finish, limits)
    assert not finish or wait_for_completion("it", pods, NOW, NOW + finish - 1, limits)
    [ask] = CheckpointStatus(pods, OPERATION, NOW, limits).to_request
    assert ask.request.deadline.timestamp() == NOW + checkpoint


def test_only_the_confirmation_of_this_very_request_counts():
    asking, limits = pod("it", running=True, preferences=PodPreferences(checkpoint_seconds=60)), PreStopLimits(3600)
    [ask] = CheckpointStatus([asking], OPERATION, NOW, limits).to_request

    def after(seconds, confirmed):
        asked = replace(asking, checkpoint_request=ask.request, checkpoint_confirmed=confirmed)
        found = CheckpointStatus([asked], OPERATION, NOW + seconds, limits)
        return found.is_pending, bool(found.warnings)

    assert [after(1, "older"), after(1, ask.request.id), after(60, "")] == [(True, True), (False, False), (False, True)]


def measured(*looks):
    """Measure the outage from polls, each of which is a time and the pods of a one-replica StatefulSet."""
    owner, old = workload_with_pods("StatefulSet", "db", gpus=4)
    moves, gauges = drain_plan(SPARE, owner, old).moves, {}
    for seconds, changes in ((0, {}), *looks):
        pods = [] if changes is None else [replace(old, **changes)]
        gauges = update_outage_gauges(fake_fleet(owner, *pods), moves, gauges, NOW + seconds)
    [outage] = outages_from_gauges(gauges)
    return outage.seconds, outage.gpu_seconds, outage.ongoing


STOPPING = {"stop_by": NOW + 31}


def back(created, ready):
    return {"uid": "new", "node": "spare", "created": NOW + created, "ready_since": NOW + ready}


@pytest.mark.parametrize(
    ("looks", "outage"),
    [
        ([(1, STOPPING), (2, None), (3.5, back(2, 3))], (2.5, 10, False)),
        ([(1, STOPPING), (2, None)], (1, 4, True)),
        ([(1, STOPPING), (60, back(2, 6))], (5, 20, False)),
        ([(20, STOPPING), (21, back(20, 21))], (20, 80, False)),
        ([(60, back(2, 6))], (4, 16, False)),
        ([(1, {"finished": True, "succeeded": True}), (2, {"finished": True, "succeeded": True})], (0, 0, False)),
    ],
    ids=["watched", "not-back", "came-back-unseen", "stopped-unseen", "all-unseen", "ran-to-its-end"],
)
def test_an_outage_is_measured_even_across_a_time_with_no_worker(looks, outage):
    assert measured(*looks) == outage
