"""Tests invariant I11 on synthetic histories that satisfy it and on others that violate it."""

import pytest

from drover.lab.clouds.models import LedgerAction
from drover.lab.kube import objects
from drover.lab.manifests import volumes, workloads
from drover.model.common import marks
from tests.support.planted.history import START, FakeHistory, annotated, expected_violations, owned_by
from tests.support.planted.scenarios import DETACHED, IN_REPLICA_SET, database, group, job_move_history, release

either_way = pytest.mark.parametrize("kept", [True, False])
CACHE = annotated({marks.CACHE: "true"})


@pytest.fixture
def history():
    return FakeHistory()


def mounting(path="/data", kind="", **mount):
    container = {"name": "main", "volumeMounts": [{"name": "host", **mount}]}
    return {
        "spec": {"containers": [container], "volumes": [{"name": "host", "hostPath": {"path": path, "type": kind}}]}
    }


@pytest.mark.parametrize(
    ("patches", "is_data"),
    [
        ([mounting()], True),
        ([mounting("/var/lib/postgresql")], True),
        ([mounting("/devel")], True),
        ([mounting("/", subPath="data")], True),
        ([mounting(), IN_REPLICA_SET], True),
        ([mounting(), annotated({marks.CACHE: "/other, /data/part"})], True),
        ([mounting(), annotated({marks.CACHE: "/other, /data"})], False),
        ([mounting(), CACHE], False),
        ([mounting("/cache/models")], False),
        ([mounting(readOnly=True)], False),
        ([mounting(mountPropagation="Bidirectional")], False),
        ([mounting(kind="Socket")], False),
        ([mounting("/dev/infiniband")], False),
        ([mounting(), IN_REPLICA_SET, {"metadata": {"labels": {marks.TEMPLATE_HASH: "1"}}}], False),
        ([mounting(), DETACHED], False),
        ([mounting(), owned_by("DaemonSet", "plugin")], False),
        ([mounting(), {"status": {"phase": "Pending"}}], False),
    ],
)
def test_a_host_path_keeps_its_machine_after_its_pod_has_gone_if_it_is_data(history, patches, is_data):
    history.add(group(spec={"nodeSelector": {marks.HOSTNAME: "source"}, "cachePaths": ["/cache"]}))
    history.pod("writer", *patches)
    history.remove("writer")
    release(history)
    assert history.broken() == expected_violations(not is_data, "I11")


@pytest.mark.parametrize(
    ("node", "volume", "claim", "is_data"),
    [
        ("source", {}, {}, True),
        ("spare", {}, {}, False),
        ("source", CACHE, {}, False),
        ("source", {}, CACHE, False),
        ("source", {}, owned_by("Pod", "scratch"), False),
        ("source", {"status": {"phase": "Available"}}, None, False),
        ("source", {"status": {"phase": "Released"}, "spec": {"persistentVolumeReclaimPolicy": "Retain"}}, None, True),
    ],
)
def test_a_local_volume_keeps_its_machine_with_no_pod(history, node, volume, claim, is_data):
    its_volume, its_claim = volumes.local_disk("disk", node)
    history.add(its_volume, volume)
    if claim is not None:
        history.add(its_claim, claim)
    release(history)
    assert history.broken() == expected_violations(not is_data, "I11")


@either_way
def test_a_drains_permission_does_not_carry_over_to_a_release(history, kept):
    database(history, host_paths=["/data"])
    history.claim("evict", ["local-data"])
    history.evict("db-0")
    history.remove("db-0")
    assert history.broken() == []
    release(history, allow=["local-data"] if kept else [])
    history.remove("source")
    assert history.broken() == expected_violations(kept, "I11")


@either_way
def test_only_a_person_can_say_that_the_data_has_been_moved(history, kept):
    database(history, host_paths=["/data"])
    history.drover_edits("source", annotated({marks.LOCAL_DATA: []}))
    history.remove("db-0")
    (history.edit if kept else history.drover_edits)("source", annotated({marks.LOCAL_DATA: None}))
    release(history)
    assert history.broken() == expected_violations(kept, "I11")


@pytest.mark.parametrize("node_is_deleted", [True, False])
def test_a_machine_that_ends_with_no_release_is_judged_too(history, node_is_deleted):
    database(history, host_paths=["/data"])
    history.record_cloud_action(LedgerAction.CLOUD_SCALE_IN)
    if node_is_deleted:
        history.remove("source")
    assert history.broken() == ["I4", "I11"]


@either_way
def test_a_notice_separates_a_pod_from_its_data_only_at_its_deadline(history, kept):
    database(history, host_paths=["/data"])
    deadline = objects.timestamp(START + (30 if kept else 600))
    history.edit(
        "source",
        {"spec": {"unschedulable": True}},
        annotated({marks.HOLDS: [{"kind": "notice", "deadline": deadline}]}),
    )
    history.claim("evict", notice=True)
    history.evict("db-0")
    assert history.broken() == expected_violations(kept, "I11")


@either_way
def test_a_job_is_suspended_or_moved_away_from_its_data_only_with_permission(history, kept):
    allow = ["local-data"] if kept else []
    history.add(workloads.job("train"))
    history.pod("rank", owned_by("Job", "train"), host_paths=["/data"])
    history.claim("evict", allow)
    history.drover_edits("train", {"spec": {"suspend": True}})
    assert history.broken() == expected_violations(kept, "I11")
    assert job_move_history(allow=allow, pod_options={"host_paths": ["/data"]}).broken() == expected_violations(
        kept, "I11"
    )


@pytest.mark.parametrize("options", [{"host_paths": ["/data"]}, {"claims": ["disk"]}], ids=["inline", "volume"])
def test_a_pod_that_may_leave_its_host_path_still_needs_capacity_because_it_can_run_elsewhere(history, options):
    volume, claim = volumes.local_disk("disk", "source")
    history.add(volume, {"spec": {"local": None, "nodeAffinity": None, "hostPath": {"path": "/data"}}})
    history.add(claim)
    database(history, **options)
    history.claim(allow=["local-data"])
    history.evict("db-0")
    assert history.broken() == ["I1"]
