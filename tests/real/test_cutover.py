"""Tests cutover with requests that go through the real kube-proxy to pods that real kubelets stop."""

import asyncio

from drover.lab.invariants.cluster_state import is_out_of_traffic
from drover.lab.kube import objects
from drover.lab.manifests import workloads
from drover.lab.measuring.traffic_drill import DrillServer, under_traffic
from drover.lab.owners.drainers import CLUSTER_AUTOSCALER, KARPENTER
from drover.lab.waiting import until
from drover.model.common import marks
from tests.support.defrag import add_pending, defrag
from tests.support.operations import evictions, start_drain

SPARE = "real-2"
# Longer than the 10 s after which a kubelet would make the pod Ready again.
STREAM_SECONDS = 12
DEFAULT_WAITS = '{"join_window": "0s"}'
WITH_AGENTS = '{"sweep": false}'


def drill(fleet, *servers, stream_seconds=STREAM_SECONDS):
    return under_traffic(
        fleet.lab, fleet.kube, servers, SPARE, stream_seconds=stream_seconds, namespace=fleet.namespace
    )


async def test_no_request_fails_though_the_worker_is_killed_during_the_cutover(fleet):
    settings = {"moves": DEFAULT_WAITS, "health": WITH_AGENTS}
    worker = await fleet.start_worker(**settings)
    by_metric = {marks.CUTOVER_METRIC: "vllm:num_requests_running"}
    servers = [DrillServer(node="real-0"), DrillServer(node="real-1", kind="StatefulSet", annotations=by_metric)]
    nodes = [server.node for server in servers]

    async with drill(fleet, *servers) as traffic:
        drains = [await start_drain(fleet, node, alongside=nodes) for node in nodes]
        await traffic.until_out_of_traffic(2)
        await worker.kill()
        await fleet.start_worker(**settings)
        results = [await drain.result() for drain in drains]

    assert [(counts.failed, counts.streams > STREAM_SECONDS) for counts in traffic.counts] == [(0, True)] * 2
    assert [(cutover["outcome"], cutover["note"]) for result in results for cutover in result["cutovers"]] == [
        ("finished", "")
    ] * 2


async def test_with_no_worker_the_kubelet_puts_the_pod_back_and_a_cancel_then_fails_no_request(fleet):
    settings = {"moves": DEFAULT_WAITS, "health": WITH_AGENTS}
    worker = await fleet.start_worker(**settings)

    async def old_pod():
        return next(pod for pod in await traffic.pods() if objects.node_of(pod) == "real-0")

    async def serves_again():
        return objects.is_ready(await old_pod())

    # The second server is the control: the same client does count failures when its pod is simply evicted.
    control = DrillServer(node="real-1", has_budget=False)
    async with drill(fleet, DrillServer(node="real-0"), control, stream_seconds=4) as traffic:
        drain = await start_drain(fleet, "real-0", alongside=["real-1"])
        await traffic.until_out_of_traffic(1)
        await worker.kill()
        await fleet.kubectl("drain", "real-1", f"--pod-selector=app={control.name}")
        assert is_out_of_traffic(await old_pod())
        await until(serves_again, "the kubelet to make the pod Ready", 120)
        await drain.handle.cancel()
        await fleet.start_worker(**settings)
        await drain.cancelled()
        assert marks.OUT_OF_TRAFFIC not in objects.annotations(await old_pod())

    assert [counts.failed > 0 for counts in traffic.counts] == [False, True]


async def test_no_request_fails_when_kubectl_karpenter_or_cluster_autoscaler_drains(fleet):
    await fleet.start_worker(moves=DEFAULT_WAITS, health=WITH_AGENTS)
    await fleet.assist_drains()
    servers = [DrillServer(node="real-0", has_budget=True), DrillServer(node="real-1", has_budget=False)]
    nodes = {server.node for server in servers}

    async with drill(fleet, *servers, stream_seconds=3) as traffic:
        await fleet.kubectl("cordon", *nodes)
        await asyncio.gather(*(fleet.kubectl("drain", node) for node in nodes))
        assert [pod.node for pod in await fleet.pods()] == [SPARE] * 2
        for drainer, full, empty in ((KARPENTER, SPARE, "real-0"), (CLUSTER_AUTOSCALER, "real-0", "real-1")):
            await fleet.until_node(empty, lambda node: not node.claim)
            await fleet.set_cordons({empty}, False)
            assert (await drainer.drain(fleet.kube, full)).finished
            assert [pod.node for pod in await fleet.pods() if not objects.finished(pod)] == [empty] * 2

    assert [(counts.failed, counts.streams > 3) for counts in traffic.counts] == [(0, True)] * 2
    assert len(evictions(fleet)) == 6


async def test_a_defragmentation_makes_room_for_pending_pods_and_fails_no_request(fleet):
    await fleet.start_worker(moves=DEFAULT_WAITS, health=WITH_AGENTS)

    async with drill(fleet, *(DrillServer(node=f"real-{n}") for n in range(3)), stream_seconds=3) as traffic:
        await add_pending(fleet, *(big := [workloads.pod(f"big-{n}", gpus=8) for n in range(2)]))
        result = await defrag(fleet)
        await asyncio.gather(*(fleet.delete(pod, grace=1) for pod in big))

    print(result["message"], traffic.counts)
    assert (result["moves_made"], len(result["placed"])) == (2, 2)
    assert [(counts.failed, counts.streams > 0) for counts in traffic.counts] == [(0, True)] * 3
