"""Tests how a plan reads owners and queues that are not watched. The objects match what their controllers write."""

from types import SimpleNamespace

import pytest

from drover.kube.drain.replacement_checks import why_create_is_refused
from drover.kube.jobs.owners import JobOwnerReader
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import OwnerRef, Workload
from drover.model.common import marks
from drover.model.jobs.job import Stopping
from drover.model.owners.known import KUEUE_POD_GROUP, NATIVE_POD_GROUP, PLACED_BY_KUEUE
from drover.plan.jobs.discovery import job_of
from tests.support.fakes.fleet import GPU, pod

KUEUE = "/apis/kueue.x-k8s.io"


def serving(objects):
    async def find(path):
        return objects.get(path)

    async def accept(*_, **__):
        return {"spec": {"active": False}}

    return SimpleNamespace(find=find, create=accept, request=accept)


async def examined(objects, tags):
    owner = Workload(kind="StatefulSet", name="set", namespace="ns", uid="set", replicas=1)
    rank = pod("rank", owner=OwnerRef("StatefulSet", "set", "set"), tags=tags, gang="x")
    fleet = Fleet([owner, rank])
    return await JobOwnerReader(serving(objects), fleet).inspect(job_of(fleet, rank))


@pytest.mark.parametrize(("policy", "is_job"), [({"gang": {"minCount": 2}}, True), ({"basic": {}}, False)])
async def test_a_native_pod_group_is_a_job_only_if_it_is_a_gang(policy, is_job):
    group = {"/apis/scheduling.k8s.io/v1alpha2/namespaces/ns/podgroups/g": {"spec": {"schedulingPolicy": policy}}}
    assert bool(await examined(group, {NATIVE_POD_GROUP: "g"})) == is_job


@pytest.mark.parametrize(("placed", "stops_by"), [({PLACED_BY_KUEUE: "true"}, Stopping.REQUEUE), ({}, Stopping.EVICT)])
async def test_a_pod_group_that_kueue_placed_by_topology_stops_through_its_workload(placed, stops_by):
    workload = {"metadata": {"name": "g", "namespace": "ns", "uid": "w"}}
    objects = {KUEUE: {"versions": [{"version": "v1beta2"}]}, f"{KUEUE}/v1beta2/namespaces/ns/workloads/g": workload}
    assert (await examined(objects, {KUEUE_POD_GROUP: "g", **placed})).stops_by is stops_by


@pytest.mark.parametrize(
    ("used", "more", "refused"), [("4", {}, False), ("5", {}, True), ("5", {"cohortName": "c"}, False)]
)
async def test_a_replacement_needs_its_queues_quota_unless_that_can_borrow(used, more, refused):
    flavors = [{"name": "gpus", "resources": [{"name": GPU, "nominalQuota": "5"}]}]
    status = {"flavorsReservation": [{"name": "gpus", "resources": [{"name": GPU, "total": used}]}]}
    meta = {"name": "set", "uid": "set"}
    replica_set = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": meta, "spec": {"template": {"spec": {}}}}
    objects = {
        "/apis/apps/v1/namespaces/ns/replicasets/set": replica_set,
        f"{KUEUE}/v1beta2/clusterqueues/main": {
            "spec": {"resourceGroups": [{"flavors": flavors}], **more},
            "status": status,
        },
    }
    labels = {"kueue.x-k8s.io/cluster-queue-name": "main", marks.TEMPLATE_HASH: "h"}
    replica = pod("llm", owner=OwnerRef("ReplicaSet", "set", "set"), labels=labels)
    assert bool(await why_create_is_refused(serving(objects), replica)) == refused
