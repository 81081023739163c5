"""Tests that a GPU reset pauses the DaemonSets that hold the GPU, and that they return however the reset ends."""

from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.alerts import attempted_remedies, enable_auto_repair, send_alerts, until_returned, until_started, xid
from tests.support.health import fault

SICK, BYSTANDER = "gpu-0", "gpu-1"
EXPORTER, PLUGIN, DRIVER = (f"nvidia.com/gpu.deploy.{name}" for name in ("dcgm-exporter", "device-plugin", "driver"))
LABELS = {EXPORTER: "true", PLUGIN: "false", DRIVER: "true"}
HOLDS = {lab_marks.HOLDS_GPUS: "true"}


async def with_holders(fleet, **plain):
    """Start the GPU clients and return their UIDs. The plain exporter tolerates every taint, so none keeps it away."""
    await enable_auto_repair(fleet)
    for name in (SICK, BYSTANDER):
        await fleet.patch(await fleet.node(name), {"metadata": {"labels": LABELS}})
    await fleet.apply(
        workloads.daemon_set("operand", annotations=HOLDS, pod_spec={"nodeSelector": {EXPORTER: "true"}}),
        workloads.daemon_set("plain", annotations=HOLDS, pod_spec={"tolerations": [{"operator": "Exists"}], **plain}),
        workloads.daemon_set("driver", pod_spec={"nodeSelector": {DRIVER: "true"}}),
        workloads.daemon_set("logs"),
    )
    return await running(fleet)


async def running(fleet):
    return {(objects.controller(pod)["name"], pod.node): pod.uid for pod in await fleet.pods() if pod.ready}


async def break_a_gpu(fleet):
    await fault(fleet, SICK, "xid-48", gpu=2)
    await send_alerts(fleet, xid(SICK, 48, gpu=2))


async def until_only_the_holders_were_replaced(fleet, before):
    def replaced(now):
        return now.keys() == before.keys() and {key for key in now if now[key] != before[key]}

    await fleet.until(lambda: running(fleet), lambda now: replaced(now) == {("operand", SICK), ("plain", SICK)})
    node = await fleet.node(SICK)
    assert LABELS.items() <= objects.labels(node).items()
    assert marks.RESET_PAUSE not in objects.annotations(node)


async def interrupt_a_reset(fleet, interrupt=lambda worker: worker.kill(), **plain):
    """The plain exporter is slow to stop, which keeps the reset waiting until it has been interrupted."""
    before = await with_holders(fleet, **plain)
    [slow] = [pod for pod in await fleet.pods() if pod.uid == before["plain", SICK]]
    await fleet.patch(slow, {"metadata": {"annotations": {lab_marks.STOP_SECONDS: "1000"}}})
    worker = await fleet.start_worker()
    await break_a_gpu(fleet)
    path = await fleet.path(slow)
    await fleet.until(lambda: fleet.kube.get(path), objects.terminating, timeout=60)
    assert objects.labels(await fleet.node(SICK))[EXPORTER] == marks.PAUSED_FOR_RESET
    await interrupt(worker)
    await fleet.patch(slow, {"metadata": {"annotations": {lab_marks.STOP_SECONDS: "0"}}})
    return before


async def until_a_successor_is_kept_away(fleet):
    async def refusals():
        return [objects.condition(pod, "PodScheduled").get("message", "") for pod in await fleet.pods()]

    await fleet.until(refusals, lambda messages: any("anti-affinity" in message for message in messages))


async def test_the_gpu_clients_are_paused_and_the_reset_goes_on_after_its_worker_is_killed(fleet):
    before = await interrupt_a_reset(fleet, priorityClassName="system-node-critical")
    await until_a_successor_is_kept_away(fleet)
    await fleet.start_worker()
    node = await until_returned(fleet, SICK)
    assert (attempted_remedies(node), "reset-gpu-failed" in node.actions) == (["reset-gpu"], False)
    await until_only_the_holders_were_replaced(fleet, before)


async def test_the_gpu_clients_come_back_after_a_reset_that_is_terminated(fleet):
    before = await interrupt_a_reset(fleet)
    await until_a_successor_is_kept_away(fleet)
    await (await until_started(fleet, f"recall-{SICK}")).handle.terminate()
    await fleet.drover("halt", status=0)  # so that no new repair starts
    await fleet.start_worker()
    await until_only_the_holders_were_replaced(fleet, before)


async def test_the_gpu_clients_come_back_when_a_person_takes_the_repair_over(fleet):
    before = await interrupt_a_reset(fleet, lambda _: fleet.drover("recall", SICK, status=0))
    await until_only_the_holders_were_replaced(fleet, before)
    assert "xid-48" in objects.annotations(await fleet.node(SICK))[lab_marks.FAULTS]


async def test_a_gpu_client_that_cannot_be_paused_is_named_and_the_node_rebooted(fleet):
    before = await with_holders(fleet)
    static = HOLDS | {"kubernetes.io/config.mirror": "hash"}
    pod = workloads.pod("static", gpus=0, annotations=static, pod_spec={"nodeName": SICK})
    await fleet.apply(pod)
    await break_a_gpu(fleet)
    node = await until_returned(fleet, SICK)
    assert attempted_remedies(node) == ["reset-gpu", "reboot"]
    assert f"held by pod {fleet.namespace}/static" in objects.annotations(node)[marks.HISTORY]
    await fleet.delete(await fleet.pod("static"), grace=0)
    await until_only_the_holders_were_replaced(fleet, before)
