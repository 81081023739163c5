import pytest

from drover.kube.decode.nodes import decode_node
from drover.kube.decode.pods import decode_pod
from drover.kube.decode.volumes import decode_volume
from drover.kube.decode.workloads import decode_deployment, decode_job
from drover.lab.manifests import nodes, volumes, workloads
from drover.model.common import marks
from drover.model.common.enums import Stage
from drover.model.drain.plan import Headcount
from drover.model.owners.known import KUEUE_POD_GROUP
from tests.support.fakes.fleet import detached, workload_with_pods

ON_EVICTION = {"onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
ON_EXIT = {"onExitCodes": {"operator": "NotIn", "values": [0]}}


def pod_with(**options):
    manifest = workloads.pod("p", **options)
    return decode_pod({**manifest, "metadata": {**manifest["metadata"], "namespace": "ns"}})


@pytest.mark.parametrize(
    ("rules", "survived"),
    [
        ([], 4),
        ([{"action": "Ignore", **ON_EVICTION}, {"action": "FailJob", **ON_EXIT}], None),
        ([{"action": "FailJob", **ON_EXIT}, {"action": "Ignore", **ON_EVICTION}], 0),
        ([{"action": "FailJob", **ON_EVICTION}], 0),
        ([{"action": "Count", **ON_EVICTION}, {"action": "FailJob", **ON_EXIT}], 4),
    ],
)
def test_the_first_failure_rule_that_may_match_decides_what_an_eviction_costs_a_job(rules, survived):
    job = workloads.job("j", {"podFailurePolicy": {"rules": rules}}) | {
        "status": {"failed": 1, "uncountedTerminatedPods": {"failed": ["x"]}}
    }
    assert decode_job(job).job.evictions_survived == survived


@pytest.mark.parametrize(
    ("surge", "unavailable", "max_unavailable"), [(0, 2, 2), ("0%", "25%", 2), (0, "1%", 1), ("25%", 0, None)]
)
def test_a_deployment_without_surge_limits_how_many_pods_are_down(surge, unavailable, max_unavailable):
    strategy = {"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}
    found = decode_deployment(workloads.deployment("d", 10, strategy))
    assert (found.max_unavailable, bool(found.no_surge)) == (max_unavailable, max_unavailable is not None)


@pytest.mark.parametrize(("key", "value"), marks.DO_NOT_DISRUPT.items())
def test_each_do_not_disrupt_mark_is_read_in_any_letter_case(key, value):
    assert pod_with(annotations={key: value.title()}).do_not_disrupt == f"{key}={value}"
    assert not pod_with(annotations={key: "false" if value == "true" else "true"}).do_not_disrupt


@pytest.mark.parametrize(("value", "keeps"), [("30m", True), ("1.5h30s", True), ("0s", False), ("30", False)])
def test_karpenters_mark_may_be_a_duration(value, keeps):
    assert bool(pod_with(annotations={"karpenter.sh/do-not-disrupt": value}).do_not_disrupt) is keeps


def test_kueue_names_a_pod_group_by_a_label_or_an_annotation():
    labelled, annotated = pod_with(labels={KUEUE_POD_GROUP: "g"}), pod_with(annotations={KUEUE_POD_GROUP: "g"})
    assert (annotated.gang, annotated.job_labels) == (labelled.gang, labelled.job_labels)
    assert annotated.gang == "pod group ns/g"
    assert KUEUE_POD_GROUP not in annotated.labels


def test_a_mark_that_does_not_parse_is_not_treated_as_a_drover_mark():
    assert pod_with(annotations={marks.DETACHED: "{", marks.HANDOVER: '{"node": 1}'}).marks == []


def test_a_copy_of_a_detached_pod_is_not_detached():
    headcount = Headcount(workload_uid="app", kind="Deployment", available=1, bound=1)
    mark = detached(workload_with_pods("Deployment", "app")[-1], headcount).detached
    assert pod_with(annotations={marks.DETACHED: mark.model_dump_json()}).detached is None


def test_a_leader_worker_set_of_single_pods_is_no_multi_node_job():
    label = {"leaderworkerset.sigs.k8s.io/name": "llm"}
    sizes = [pod_with(labels=label, annotations={"leaderworkerset.sigs.k8s.io/size": size}).gang for size in "12"]
    assert sizes == ["", "LeaderWorkerSet ns/llm"]


def test_only_a_volume_tied_to_one_node_is_local():
    found = [
        decode_volume(pair[0]).local
        for pair in (volumes.local_disk("v", "n"), volumes.disk("v", zone="a"), volumes.disk("v"))
    ]
    assert found == [True, False, False]


@pytest.mark.parametrize("text", ["[{", "3", '[{"kind": "nap"}]'])
def test_a_damaged_annotation_is_named(text):
    assert decode_node(nodes.node("n", annotations={marks.HOLDS: text})).unreadable == marks.HOLDS


def test_a_stage_label_alone_recalls_nothing():
    assert decode_node(nodes.node("n", labels={marks.STAGE: "repairing"})).record.stage is Stage.PRODUCTION


@pytest.mark.parametrize(("ends", "grace"), [("00:00:30", 30), ("00:00:05", 5), ("00:00:00", 0)])
def test_when_a_pod_began_to_stop_is_known_after_its_kubelet_has_cut_the_grace_period_short(ends, grace):
    manifest = workloads.pod("p", pod_spec={"terminationGracePeriodSeconds": 30})
    manifest["metadata"]["namespace"] = "ns"
    manifest["metadata"] |= {"deletionTimestamp": f"1970-01-02T{ends}Z", "deletionGracePeriodSeconds": grace}
    pod = decode_pod(manifest)
    assert pod.stop_by - pod.grace == 24 * 3600
