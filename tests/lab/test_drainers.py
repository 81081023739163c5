"""Tests the clients that drain as other tools do, against the real API server and with no Drover."""

import asyncio
from dataclasses import replace

from drover.lab.kube import objects
from drover.lab.manifests import workloads
from drover.lab.owners.drainers import CLUSTER_AUTOSCALER, KARPENTER, KURED


async def test_karpenter_names_each_pod_by_uid_and_takes_critical_pods_last(fleet):
    critical = workloads.pod("critical", pod_spec={"priorityClassName": "system-cluster-critical"})
    pods = await fleet.apply(critical, workloads.pod("plain"), on="gpu-0")
    webhook = await fleet.deny_evictions("Not yet.", 429)

    draining = asyncio.create_task(KARPENTER.drain(fleet.kube, "gpu-0"))
    await fleet.until(lambda: len(webhook.denied) >= 3)
    webhook.allow()

    assert (await draining).finished
    assert set(webhook.denied) == {"plain"}
    evicted = [eviction.required_uid for eviction in fleet.checker.evictions_by_others() if eviction.took_effect]
    assert evicted == [objects.uid(pod) for pod in reversed(pods)]
    node = await fleet.node("gpu-0")
    assert (objects.taint_keys(node), node.cordoned) == (["karpenter.sh/disrupted"], False)


async def test_a_tool_that_gives_up_reopens_its_node(fleet):
    await fleet.apply(workloads.pod("first"), on="gpu-0")
    await fleet.apply(workloads.pod("second"), on="gpu-1")
    await fleet.deny_evictions("Never.", 403)
    autoscaler = replace(CLUSTER_AUTOSCALER, delay=0, first_retry=0.1, longest_retry=0.1, gives_up_after=1)

    patient, strict = await asyncio.gather(autoscaler.drain(fleet.kube, "gpu-0"), KURED.drain(fleet.kube, "gpu-1"))

    assert (patient.finished, {refusal.status for refusal in patient.refusals}) == (False, {403})
    assert (strict.finished, len(strict.refusals), len(patient.refusals) > 1) == (False, 1, True)
    assert (objects.taint_keys(await fleet.node("gpu-0")), (await fleet.node("gpu-1")).cordoned) == ([], False)
