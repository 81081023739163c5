"""The scenes that a recording runs. Together they take every workflow type down each of its main paths.

Temporal suggests a new run after a few events here, so each runbook that can continue as new does.
"""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import yaml

from drover.kube.budgets.halt import HaltStore
from drover.lab import lab_marks
from drover.lab.manifests import workloads
from drover.lab.owners.drainers import KURED
from drover.model.common import marks
from drover.model.common.enums import Cloud
from drover.model.common.temporal_names import WAKE_SIGNAL
from tests.support.alerts import (
    alert,
    automation,
    critical,
    enable_automation,
    notice,
    router,
    send_alerts,
    until_returned,
    until_started,
    xid,
)
from tests.support.bare_metal import add_bare_metal
from tests.support.defrag import add_pending, scatter
from tests.support.groups import apply, gpus, node_groups, spec_on, speed_up_clouds, start_apply, start_on_groups
from tests.support.health import VALIDATION_POD, fault, sweep, validation_pod, with_agents, worker_with
from tests.support.jobs import start_job_on
from tests.support.machines import add_cloud_group, expect_failure, make_unreachable, run_on_node
from tests.support.node_owners import node_owners
from tests.support.operations import (
    OperationHandle,
    assist_of,
    hold_new_pods,
    model_server,
    start,
    start_drain,
    start_recall,
)
from tests.support.servers.webhook_listener import WebhookListener
from tests.support.shared_lab import AGENT_GROUP, DROVER_NAMESPACE
from tests.upgrades.observing import observed_surface
from tests.upgrades.saved import ROOT

ONE_AT_A_TIME = {"maxDisrupted": 1}
SAVING = {marks.CHECKPOINT: "annotation"}
ANY_TAINT = {"tolerations": [{"operator": "Exists"}]}
SCENES = {}


def scene(act):
    SCENES[act.__name__] = act
    return act


async def begin(fleet, workflow, **fields):
    return OperationHandle(fleet, await fleet.start(workflow, fields))


async def complete(fleet, workflow, **fields):
    return await (await begin(fleet, workflow, **fields)).result()


async def at_step(operation, words):
    await operation.until(lambda status: status["step"].startswith(words))


async def awaiting_approval(operation):
    return await operation.until(lambda status: status.get("to_approve"))


async def all_ended(fleet):
    await fleet.until(fleet.open_workflows, lambda running: not running)


async def confirm_checkpoints(fleet, ranks, meanwhile):
    requested = await fleet.until_pods(
        "train", lambda pods: [marks.CHECKPOINT_REQUESTED in pod.annotations for pod in pods] == [True] * ranks
    )
    await meanwhile
    for pod in requested:
        request = json.loads(pod.annotations[marks.CHECKPOINT_REQUESTED])
        await fleet.annotate(pod, marks.CHECKPOINT_CONFIRMED, request["id"])


@scene
async def looking(fleet, take):
    take.more["observed"] = await observed_surface(fleet)


@scene
async def holds(fleet, _):
    await with_agents(fleet)
    await run_on_node(fleet, "PauseNode", dry_run=True)
    for workflow in ("PauseNode", "ResumeNode", "ProtectNode", "UnprotectNode", "CheckNode"):
        await run_on_node(fleet, workflow, reason="a loose cable", by="ada")
    await expect_failure(fleet, "PauseNode", "UnknownNode", "nowhere")
    await (await begin(fleet, "DrainNode", polciy="evict")).failure("BadInput")
    await sweep(fleet)
    await complete(fleet, "FindNodes", nodes=["gpu-0"])
    await complete(fleet, "ReadCatalog", account="aws")
    await asyncio.gather(complete(fleet, "ReadAccounts"), complete(fleet, "Diagnose"))


@scene
async def discovery(fleet, _):
    [found] = (await complete(fleet, "Discover", all=True))["groups"]
    await complete(fleet, "ApplyGroup", group=found["group"], spec=found["spec"])


@scene
async def approvals(fleet, take):
    await enable_automation(fleet, "theirs", kind="managed")
    async with WebhookListener(503) as listener:
        await fleet.start_worker(webhooks=listener.webhooks)
        request = await begin(fleet, "RequestCapacity", group="theirs", count=2, comment="For the launch")
        await awaiting_approval(request)
        await take.half_way("waiting for approval", request)
        await request.handle.signal("approve", {"by": "sam"})
        await request.result()
        await listener.until_received("approval-waits")
        await fleet.delete((await node_groups(fleet))["theirs"])

        draining = await start_drain(fleet, require_approval=True, approve_within="1h")
        await awaiting_approval(draining)
        await take.half_way("waiting for approval", draining)
        await fleet.apply(workloads.deployment("late"), on="gpu-0")
        await draining.refusal("approve", "PlanChanged", {})
        await draining.ask("approve", plan_id=(await awaiting_approval(draining))["plan_id"], by="sam")
        await draining.result()

        denied = await start(fleet, "ResumeNode", require_approval=True)
        await awaiting_approval(denied)
        await denied.ask("deny", reason="not yet")
        await denied.failure("Denied")
        await expect_failure(fleet, "PauseNode", "ApprovalExpired", require_approval=True, approve_within="1s")


@scene
async def assists(fleet, take):
    await fleet.apply(*model_server(), workloads.stateful_set("db"), on="gpu-0")
    await fleet.assist_drains()
    assisting = assist_of(fleet)
    let_go = await hold_new_pods(fleet)
    await fleet.cordon("gpu-0")

    async def begin_moving():
        evicting = asyncio.create_task(KURED.evict(fleet.kube, await fleet.pod("llm")))
        await fleet.until_pods("llm", lambda pods: len(pods) == 2)
        await assisting.until_waiting("is starting")
        return evicting

    (await begin_moving()).cancel()
    await fleet.cordon("gpu-0", False)
    await assisting.failure("Cancelled")
    await fleet.until_pods("llm", lambda pods: len(pods) == 1)

    await fleet.cordon("gpu-0")
    evictions = [await begin_moving(), asyncio.create_task(KURED.evict(fleet.kube, await fleet.pod("db")))]
    await assisting.until(lambda status: "2 pods" in status["step"])
    await take.half_way("moving pods", assisting)
    await let_go()
    await asyncio.gather(*evictions, assisting.result())

    pod = await fleet.pod("llm")
    for node in {"gpu-1", "gpu-2", "gpu-3"} - {pod.node}:
        await fleet.annotate(node, lab_marks.NEVER_READY)
    evicting = asyncio.create_task(KURED.evict(fleet.kube, pod))
    await fleet.until_pods("llm", lambda pods: len(pods) == 2)
    evicting.cancel()
    await assist_of(fleet, pod.node).cancel()
    take.while_pending("record_evictions", "finish_assist")


@scene
async def drains(fleet, take):
    group = await add_cloud_group(fleet, size=5, budget=ONE_AT_A_TIME)
    await fleet.apply(workloads.pod("notebook"), on="gpu-1")
    await fleet.cordon("gpu-1")
    await expect_failure(fleet, "DrainNode", "DrainBlocked", "gpu-1")
    await fleet.apply(*model_server(), on="gpu-0")
    let_go = await hold_new_pods(fleet)
    cancelled = await start_drain(fleet)
    await cancelled.until_waiting("is starting")
    await take.half_way("moving pods", cancelled)
    queued = await start_drain(fleet, "gpu-1", policy="evict")
    await at_step(queued, "Queued")
    await take.half_way("in the queue", queued)
    await cancelled.cancel()
    await queued.result()
    await let_go()

    image = "registry.example/model"
    for node in ("gpu-2", "gpu-3", "gpu-4"):
        await fleet.annotate(node, lab_marks.PULL_SECONDS, f"{image}=1")
    await fleet.apply(workloads.stateful_set("db", image=image), workloads.job("tune", {"backoffLimit": 0}), on="gpu-0")
    opens = datetime.now(UTC) + timedelta(hours=3)
    await group.change(budget={"windows": [{"start": f"{opens:%H}:00", "end": f"{opens:%H}:30"}]})
    draining = await start_drain(fleet, reason="a new cable", by="ada")
    await at_step(draining, "Waiting for a maintenance window")
    await take.half_way("waiting for a window", draining)
    halt = HaltStore(fleet.kube, DROVER_NAMESPACE)
    await halt.set("ada", "an audit")
    await group.change(budget={"windows": None})

    async def woken():  # the worker's cache may not have the change yet
        await draining.handle.signal(WAKE_SIGNAL)
        await asyncio.sleep(0.5)
        return (await draining.status())["step"]

    await fleet.until(woken, lambda step: step == "Halted")
    await take.half_way("halted", draining)
    await halt.lift()
    await draining.result()


@scene
async def jobs(fleet, take):
    await start_job_on(fleet, ["gpu-0", "gpu-1"], workloads.indexed_job("train", 2, annotations=SAVING))
    draining = await start_drain(fleet)
    await confirm_checkpoints(fleet, 2, take.half_way("waiting for checkpoints", draining))
    await draining.result()


@scene
async def recalls(fleet, take):
    await with_agents(fleet)
    await worker_with(fleet, {"validation_pod": VALIDATION_POD})
    await fleet.apply(workloads.pod("notebook"), *model_server(), on="gpu-0")
    recall = await start_recall(fleet, reason="Xid 79", by="ada")
    await recall.until_blocked("BarePod")
    await take.half_way("blocked", recall)
    await recall.ask("recall", node="gpu-0", allow=["bare-pods"])
    await recall.until(lambda status: status["stage"] == "ready-to-repair" and "a person" in status["step"])
    await take.half_way("waiting for repair", recall)
    await recall.refusal("production", "WrongStage", {})
    await recall.ask("repair", by="sam")
    await recall.handle.signal("production", {"reason": "GPU 3 replaced"})
    pod = await validation_pod(fleet)
    await take.half_way("at the gate", recall)
    await fleet.annotate(pod, lab_marks.FINISH_SECONDS, 0)
    await recall.result()

    undone = await start_recall(fleet, (await fleet.pod("llm")).node, policy="wait")
    await at_step(undone, "Waiting for the node to empty")
    await take.half_way("waiting for its pods to go", undone)
    await undone.ask("undo")
    await undone.result()


@scene
async def repairs(fleet, take):
    await add_cloud_group(fleet, size=4, name=AGENT_GROUP, **automation())
    rebooted, reset, replaced, taken = (f"{AGENT_GROUP}-{number}" for number in range(4))
    await fleet.apply(workloads.deployment("stricken"), on=rebooted)
    async with WebhookListener() as listener:
        await fleet.start_worker(webhooks=listener.webhooks)
        await fault(fleet, rebooted, "xid-79", gpu=0)
        await send_alerts(fleet, xid(rebooted, 79, gpu=0))
        await until_returned(fleet, rebooted)
        await fault(fleet, reset, "xid-48", gpu=2)
        await sweep(fleet)
        await until_returned(fleet, reset)
        await send_alerts(fleet, alert(replaced, remedy="replace"))
        await (await until_started(fleet, f"recall-{replaced}")).result()
        await send_alerts(fleet, notice(taken, 120))
        await (await until_started(fleet, f"notice-{taken}")).result()
        await all_ended(fleet)


@scene
async def alerts(fleet, take):
    await fleet.start_worker()
    await enable_automation(fleet, limit=1)
    await send_alerts(fleet, critical("gpu-0"))
    recall = await until_started(fleet, "recall-gpu-0")
    await recall.until_stage("ready-to-repair")
    await send_alerts(fleet, critical("gpu-1"))  # This opens the breaker.
    await take.half_way("waiting for alerts", router(fleet))
    await send_alerts(fleet, *(alert("gpu-2") for _ in range(25)))
    while (found := await router(fleet).handle.describe()).run_id == found.raw_info.first_run_id:
        await send_alerts(fleet, alert("nowhere"))
    await send_alerts(fleet, alert("gpu-3"))


@scene
async def machines(fleet, take):
    group = await add_cloud_group(fleet, size=3, budget=ONE_AT_A_TIME)
    pod = yaml.safe_load((ROOT / "examples" / "more" / "maintenance-pod.yaml").read_text())
    pod["metadata"] = {"annotations": {lab_marks.FINISH_SECONDS: "0"}}
    await complete(fleet, "RebootGroup", group="gpu", run=pod)
    await make_unreachable(group, "gpu-2")
    await run_on_node(fleet, "RebootNode", "gpu-2")

    group.conditions.boot_seconds = 3600
    growing = await group.start_scale(4)
    await growing.until_waiting("booting")
    await take.half_way("waiting for a machine", growing)
    group.model.finish_booting(group.machines["gpu-3"])
    await growing.result()
    await run_on_node(fleet, "ProtectNode")
    await expect_failure(fleet, "ReleaseNode", "ReleaseProtected")
    await group.scale(1)


@scene
async def power_cycles(fleet, take):
    take.while_pending("cut_power")
    await add_bare_metal(fleet)
    await run_on_node(fleet, "RebootNode", "metal-0", power_cycle=True)


@scene
async def power_cycles_that_lose_their_node(fleet, _):
    metal = await add_bare_metal(fleet)
    metal.conditions.power_off_seconds = 600
    reboot = await start(fleet, "RebootNode", "metal-0", power_cycle=True)
    await fleet.until(lambda: metal.calls_to("metal-0"))
    await fleet.delete("metal-0")
    assert "powered off" in (await reboot.failure("NodeGone"))["cause"]
    await all_ended(fleet)


@scene
async def surges(fleet, _):
    await add_cloud_group(fleet, Cloud.LAMBDA, size=1)
    await fleet.apply(*model_server(gpus=8), on="gpu-0")
    await run_on_node(fleet, "DrainNode", surge=True)
    await run_on_node(fleet, "ResumeNode")
    await fleet.until(fleet.nodes, lambda nodes: len(nodes) == 1)
    await all_ended(fleet)


@scene
async def groups(fleet, take):
    await fleet.keep_nodes()
    aws = speed_up_clouds(fleet)[Cloud.AWS].model
    marked = {"labels": {"team": "ml"}, "taints": ["ml=yes:NoSchedule"], "tags": {"owner": "ada"}, "minNodes": 1}
    await asyncio.gather(*(apply(fleet, cloud, spec_on(cloud, **marked)) for cloud in Cloud))
    await apply(fleet, "gcp", spec_on(Cloud.GCP, **marked | {"labels": {"team": "web"}}))
    await apply(fleet, "azure", spec_on(Cloud.AZURE, **marked | {"accelerator": gpus("A100-80GB")}))

    aws.conditions.limits["L-417A185B"] = 192  # what the old node uses
    changing = await start_apply(fleet, "aws", spec_on(Cloud.AWS, **marked | {"accelerator": gpus("A100-80GB")}))
    await awaiting_approval(changing)
    await take.half_way("asking to release first", changing)
    await changing.ask("approve", by="sam")
    await changing.result()
    await complete(fleet, "DeleteGroup", group="gcp")
    await complete(fleet, "DeleteGroup", group="azure", forget=True)


@scene
async def hibernation(fleet, take):
    await add_cloud_group(fleet, Cloud.AWS, 1, "east")
    await add_cloud_group(fleet, Cloud.GCP, 1, "west")
    await start_job_on(fleet, ["east-0", "west-0"], workloads.indexed_job("train", 2, annotations=SAVING))
    hibernating = await start_on_groups(fleet, "HibernateGroups", "east", "west")
    await confirm_checkpoints(fleet, 2, take.half_way("waiting for checkpoints", hibernating))
    await hibernating.result()
    await (await start_on_groups(fleet, "WakeGroups", "east", "west")).result()


@scene
async def recovery(fleet, _):
    lost = {"type": "DrainNode", "workflow_id": "drain-gpu-1", "run_id": "1", "temporal": "lost"}
    claim = {"operation": lost, "since": "2026-01-01T00:00:00Z", "policy": "evict"}
    await fleet.annotate("gpu-1", marks.CLAIM, json.dumps(claim))
    await complete(fleet, "Recover", dry_run=True)
    await complete(fleet, "Recover")

    await enable_automation(fleet, limit=1, enabled=True)
    await fleet.cordon("gpu-2")
    await send_alerts(fleet, critical("gpu-3"))
    await fleet.until(fleet.nodes, lambda nodes: any(marks.BREAKERS in node.annotations for node in nodes))

    speed_up_clouds(fleet)
    await fleet.kubectl("delete", "nodegroup", "plain")
    await apply(fleet, "east", spec_on(Cloud.AWS))
    await fleet.kubectl("delete", "nodegroup", "east")
    await apply(fleet, "east", spec_on(Cloud.AWS))


@scene
async def autoscaling(fleet, _):
    await fleet.keep_nodes()
    speed_up_clouds(fleet)
    pool = {
        "accelerator": None,
        "gpuPool": {"accelerators": ["H100"]},
        "autoscaling": {"idleAfter": "1s"},
        "gpuLimit": 8,
    }
    await apply(fleet, "research", spec_on(Cloud.AWS, **pool))
    wanted = ANY_TAINT | {"nodeSelector": {marks.GPU_POOL: "research"}}
    await fleet.clear(*await fleet.apply(workloads.deployment("llm", pod_spec=wanted)))
    await fleet.until(fleet.nodes, lambda nodes: not nodes)
    await all_ended(fleet)


@scene
async def consolidation(fleet, take):
    """A group that consolidates empties an underused node and releases it."""
    take.while_pending("decide_consolidation")
    group = await add_cloud_group(fleet, size=2, autoscaling={"consolidate": True, "idleAfter": "2s"})
    speed_up_clouds(fleet)
    for number in range(2):
        await fleet.apply(workloads.deployment(f"llm-{number}"), on=f"gpu-{number}")
    await fleet.shared_worker()
    await fleet.until(group.nodes, lambda nodes: len(nodes) == 1)
    await all_ended(fleet)


@scene
async def waiting(fleet, take):
    """A drain waits for another drain of its node, and a hibernation waits for a job to finish."""
    take.while_pending("await_turn", "await_finishing")
    await add_cloud_group(fleet, size=2)
    server = await fleet.apply(*model_server(), on="gpu-0")
    let_go = await hold_new_pods(fleet)
    first = await start_drain(fleet)
    await first.until_waiting("is starting")
    second = await start_drain(fleet, policy="evict")
    await second.until_waiting("is using gpu-0")
    await let_go()
    await asyncio.gather(first.result(), second.result())
    await fleet.clear(*server)

    await start_job_on(fleet, ["gpu-1"], workloads.job("train", annotations={marks.LET_FINISH: "1h"}))
    hibernating = await start_on_groups(fleet, "HibernateGroups", "gpu")
    await at_step(hibernating, "Leaving jobs to finish")
    await fleet.annotate(await fleet.pod("train"), lab_marks.FINISH_SECONDS, 0)
    await hibernating.result()


@scene
async def shortfalls(fleet, take):
    """The cloud does not deliver: a machine never joins the cluster, and new groups get no stock or no quota."""
    take.while_pending("stop_growing", "release_stray", "undo_group")
    group = await add_cloud_group(fleet, size=1)
    clouds = speed_up_clouds(fleet)
    await fleet.shared_worker()
    group.conditions.never_join = 1
    await group.failed_scale("MachinesNotReady", 2, timeout="10s")
    await group.scale(1)

    clouds[Cloud.GCP].model.conditions.stock[""] = 0
    cancelled = await start_apply(fleet, "nostock", spec_on(Cloud.GCP, minNodes=1))
    await cancelled.until(lambda status: "0 of 1" in status["step"])
    await cancelled.cancel()
    clouds[Cloud.LAMBDA].model.conditions.quota_left = 0
    await (await start_apply(fleet, "noquota", spec_on(Cloud.LAMBDA, minNodes=1))).failure("OutOfQuota")


@scene
async def replacements(fleet, take):
    """Automatic repair replaces a machine whose fault no reboot can cure."""
    take.while_pending("check_successor")
    await add_cloud_group(fleet, size=1, name=AGENT_GROUP, **automation())
    await fault(fleet, f"{AGENT_GROUP}-0", "remap-failed", lasting=True)
    await sweep(fleet)
    await (await until_started(fleet, f"recall-{AGENT_GROUP}-0")).result()
    await fleet.until(fleet.nodes, lambda nodes: [node.name for node in nodes] == [f"{AGENT_GROUP}-1"])


@scene
async def owner_replacements(fleet, take):
    """Automatic repair releases a Machine of a MachineDeployment that cluster-autoscaler sizes."""
    take.while_pending("check_release_first")
    owners = await fleet.enter(node_owners(fleet))
    bounds = {f"cluster.x-k8s.io/cluster-api-autoscaler-node-group-{bound}-size": "1" for bound in ("min", "max")}
    await owners.cluster_api.add_deployment(AGENT_GROUP, 1, annotations=bounds)
    await apply(fleet, AGENT_GROUP, {"adopt": f"cluster-api/default/{AGENT_GROUP}", **automation()})
    await fault(fleet, f"{AGENT_GROUP}-0", "remap-failed", lasting=True)
    await sweep(fleet)
    await (await until_started(fleet, f"recall-{AGENT_GROUP}-0")).result()


@scene
async def trials(fleet, take):
    """A trial of an account passes, another fails its DNS check, and a third is cancelled."""
    take.while_pending("check_trial_dns", "remove_pools")
    speed_up_clouds(fleet)
    await complete(fleet, "TryAccount", account="aws", dry_run=True)
    await complete(fleet, "TryAccount", account="aws")
    broken = await begin(fleet, "TryAccount", account="aws", manifest={"labels": {lab_marks.DNS: "broken"}})
    await broken.failure("TrialFailed")
    slow = await begin(fleet, "TryAccount", account="aws", manifest={"labels": {lab_marks.DNS: "slow"}})
    await slow.until(lambda status: "DNS" in status["step"])
    await slow.cancel()


@scene
async def rollbacks(fleet, take):
    """A change of hardware stops at a machine that never joins, and the old manifest then releases that machine."""
    take.while_pending("release_stray")
    await fleet.keep_nodes()
    aws, spec = speed_up_clouds(fleet)[Cloud.AWS].model, spec_on(Cloud.AWS, minNodes=1)
    await apply(fleet, "ml", spec)
    aws.conditions.never_join = 1
    changing = await start_apply(fleet, "ml", spec | {"accelerator": gpus("A100-80GB")}, timeout="10s")
    await changing.failure("MachinesNotReady")
    await apply(fleet, "ml", spec)


@scene
async def defragmentations(fleet, take):
    take.while_pending("prepare_defrag_step", "hand_over_room", "end_defrag")
    await add_cloud_group(fleet, size=3, budget=ONE_AT_A_TIME)
    await scatter(fleet, {"gpu-0": [1], "gpu-1": [1, 1], "gpu-2": [-4]})
    await add_pending(fleet, workloads.pod("big", gpus=8))
    await complete(fleet, "DefragGroup", dry_run=True)
    await (await begin(fleet, "DefragGroup", group="gpu", free=3)).failure("DefragBlocked")

    let_start = await hold_new_pods(fleet)
    await (await begin(fleet, "DefragGroup", group="gpu", timeout="2s")).failure("DefragIncomplete")
    moving = await begin(fleet, "DefragGroup", group="gpu")
    await fleet.until_pods("gpu-0-app0", lambda pods: len(pods) == 2)
    await take.half_way("moving pods", moving)
    await moving.cancel()
    await let_start()

    await complete(fleet, "DefragGroup", group="gpu")
    await complete(fleet, "DefragGroup", group="gpu", empty=["gpu-1"])
