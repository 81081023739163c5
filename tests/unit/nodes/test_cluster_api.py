"""Tests the mark that stops Cluster API from remediating a node's Machine."""

from types import SimpleNamespace

import pytest

from drover.kube.cluster_api import sync_remediation_veto
from drover.kube.decode.nodes import decode_node
from drover.model.cluster.fleet import Fleet
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from workers.loops.remediation_vetoes import RemediationVetoes

MACHINE = "/apis/cluster.x-k8s.io/v1beta2/namespaces/fleet/machines/m"


class ManagementCluster:
    def __init__(self, annotations=None, provider_id="cloud://1"):
        self.annotations, self.is_down = dict(annotations or {}), False
        machine = {"metadata": {"uid": "m", "annotations": self.annotations}, "spec": {"providerID": provider_id}}
        self.objects = {"/apis/cluster.x-k8s.io": {"preferredVersion": {"version": "v1beta2"}}, MACHINE: machine}

    async def find(self, path):
        if self.is_down:
            raise DroverError(Code.CLUSTER_UNREACHABLE, "It is down.")
        return self.objects.get(path)

    async def patch(self, path, body):
        assert path == MACHINE
        for key, value in body["metadata"]["annotations"].items():
            self.annotations[key] = value
            if value is None:
                del self.annotations[key]


def its_node(*, protected):
    annotations = {marks.CLUSTER_API_MACHINE: "m", marks.CLUSTER_API_NAMESPACE: "fleet"}
    annotations[marks.PROTECTION] = str(protected).lower()
    annotations[marks.HISTORY] = '[{"key": "k", "at": "2027-01-01T00:00:00Z", "action": "protected"}]'
    meta = {"name": "n", "uid": "n", "annotations": annotations}
    return decode_node({"metadata": meta, "spec": {"providerID": "cloud://1"}})


async def test_only_a_skip_remediation_annotation_that_drover_set_is_removed():
    ours, theirs = ManagementCluster(), ManagementCluster({marks.SKIP_REMEDIATION: ""})
    for cluster in (ours, theirs):
        assert await sync_remediation_veto(cluster, its_node(protected=True))
        assert marks.SKIP_REMEDIATION in cluster.annotations
        await sync_remediation_veto(cluster, its_node(protected=False))
    assert (ours.annotations, theirs.annotations) == ({}, {marks.SKIP_REMEDIATION: ""})


async def test_a_machine_of_another_cluster_is_left_alone():
    namesake, elsewhere = ManagementCluster(provider_id="cloud://2"), ManagementCluster()
    elsewhere.objects.clear()
    for cluster in (namesake, elsewhere):
        assert (await sync_remediation_veto(cluster, its_node(protected=True)), cluster.annotations) == (False, {})


async def test_the_clean_up_makes_up_for_a_write_that_failed():
    cluster, fleet = ManagementCluster(), Fleet([its_node(protected=True)])
    vetoes = RemediationVetoes(SimpleNamespace(fleet=fleet, cache=SimpleNamespace(client=cluster)))
    cluster.is_down = True
    with pytest.raises(DroverError):
        await vetoes.reconcile()
    cluster.is_down = False
    await vetoes.reconcile()
    assert marks.SKIP_REMEDIATION in cluster.annotations
    fleet.nodes.put(its_node(protected=False))
    await vetoes.reconcile()
    assert cluster.annotations == {}
