"""Tests the protobuf field numbers with which the node list decodes pods, against the real API server."""

from drover.kube import pod_summaries
from drover.kube.kinds import PODS
from drover.kube.snapshot import read_fleet
from drover.lab import lab_marks
from drover.lab.kube.objects import GPU
from drover.lab.manifests.workloads import daemon_set, deployment, pod, stateful_set
from drover.plan.views.nodes import describe_node
from tests.support.fleet import NODES
from tests.support.operations import start_drain


def container(name, gpus, **more):
    return {"name": name, "image": "x", "resources": {"limits": {GPU: str(gpus)}}, **more}


def essence(each):
    needs = each.needs
    takes = (needs.requests, needs.device_claims, needs.runtime_class, each.gated, bool(each.node or each.live))
    return each.key, each.uid, each.owner, each.node, each.stay_reason, each.detached, each.reservation, takes


async def test_pod_summaries_from_protobuf_match_those_from_json(fleet, monkeypatch):
    on, runtime = {"nodeName": "gpu-3"}, {"handler": "nvidia", "overhead": {"podFixed": {"cpu": "250m"}}}
    await fleet.create(
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, **runtime}
    )
    await fleet.apply(deployment("llm", gpus=2), stateful_set("db"), daemon_set("logs"), on="gpu-0")
    await fleet.create(
        pod("staged", pod_spec=on | {"initContainers": [container("a", 2, restartPolicy="Always"), container("b", 3)]}),
        pod("whole", gpus=0, pod_spec=on | {"resources": {"requests": {"cpu": "3"}}}),
        pod("by-runtime", gpus=0, pod_spec=on | {"runtimeClassName": "nvidia"}),
        pod("by-claim", gpus=0, pod_spec={"resourceClaims": [{"name": "gpu", "resourceClaimName": "none"}]}),
        pod("gated", pod_spec={"schedulingGates": [{"name": "example.com/quota"}]}),
        pod("mirror", annotations={"kubernetes.io/config.mirror": "é"}, pod_spec=on),
        pod("done", annotations={lab_marks.FINISH_SECONDS: "0"}, pod_spec=on | {"restartPolicy": "Never"}),
    )
    deleted = pod("deleted", gpus=99)
    deleted["metadata"]["finalizers"] = ["example.com/kept"]
    await fleet.create(deleted)
    await fleet.kube.request("DELETE", deleted_path := PODS.path(fleet.namespace, "deleted"))
    await fleet.until_pods("done", lambda pods: pods[0]["status"]["phase"] == "Succeeded")
    for node in NODES[1:]:
        await fleet.annotate(node, lab_marks.NEVER_READY)
    await fleet.annotate((await fleet.pod("db")), lab_marks.STOP_SECONDS, 30)
    await start_drain(fleet, "gpu-0")
    monkeypatch.setattr("drover.kube.client._PAGE_SIZE", 3)

    async def both():
        whole = [PODS.decode(item) for item in await fleet.kube.items(PODS.path(), limit="2000")]
        return list(map(essence, whole)), list(map(essence, await pod_summaries.read_pod_summaries(fleet.kube))), whole

    def agree_in_mid_drain(seen):
        return (
            seen[0] == seen[1]
            and any(summary.detached for summary in seen[2])
            and any(summary.reservation for summary in seen[2])
        )

    await fleet.until(both, agree_in_mid_drain)

    async def rows():
        fleets = [await read_fleet(fleet.kube, None, "", brief=brief) for brief in (False, True)]
        return [[describe_node(snapshot, node) for node in snapshot.nodes] for snapshot in fleets]

    await fleet.until(rows, lambda seen: seen[0] == seen[1])
    await fleet.kube.patch(deleted_path, {"metadata": {"finalizers": None}})
