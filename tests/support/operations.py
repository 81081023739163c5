"""Starts runbooks as any Temporal client would, and sets up situations that many tests share."""

import asyncio

import pytest
from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.exceptions import CancelledError
from temporalio.service import RPCError

from drover.lab import lab_marks
from drover.lab.kube.objects import ZONE
from drover.lab.manifests import workloads
from drover.model.common.temporal_names import operation_id

SOURCE = "gpu-0"
RESULT_SECONDS = 90


class OperationHandle:
    def __init__(self, fleet, handle):
        self.fleet = fleet
        self.handle = fleet.temporal.get_workflow_handle(handle.id)

    async def result(self):
        async with asyncio.timeout(RESULT_SECONDS):
            return await self.handle.result()

    async def failure(self, code):
        """Wait for the workflow to fail with `code`, and return the failure's JSON."""
        with pytest.raises(WorkflowFailureError) as raised:
            await self.result()
        return _detail(raised.value, code)

    async def cancel(self):
        await self.handle.cancel()
        await self.cancelled()

    async def cancelled(self):
        with pytest.raises(WorkflowFailureError) as raised:
            await self.result()
        assert isinstance(raised.value.cause, CancelledError), raised.value.cause

    async def status(self):
        try:
            return await self.handle.query("status")
        except RPCError:  # One worker is taking over from another.
            return {"waiting_for": [], "blockers": [], "stage": None, "step": "", "refused_requests": 0}

    async def until(self, test):
        return await self.fleet.until(self.status, test)

    async def until_waiting(self, words):
        return await self.until(lambda status: any(words in line for line in status["waiting_for"]))

    async def until_stage(self, stage):
        return await self.until(lambda status: status["stage"] == stage)

    async def until_blocked(self, code):
        return await self.until(lambda status: code in [blocker["code"] for blocker in status["blockers"]])

    async def ask(self, update, **fields):
        return await self.handle.execute_update(update, fields)

    async def refusal(self, update, code, *arguments):
        with pytest.raises(WorkflowUpdateFailedError) as raised:
            await self.handle.execute_update(update, args=arguments)
        return _detail(raised.value, code)


def _detail(error, code):
    assert getattr(error.cause, "type", None) == code, error.cause
    assert not error.cause.failure.stack_trace
    return error.cause.details[0]


async def start(fleet, workflow, node=SOURCE, id=None, **fields):
    return OperationHandle(fleet, await fleet.start(workflow, {"node": node, **fields}, id=id))


async def start_drain(fleet, node=SOURCE, **fields):
    return await start(fleet, "DrainNode", node, **fields)


async def start_recall(fleet, node=SOURCE, **fields):
    return await start(fleet, "RecallNode", node, **fields)


def assist_of(fleet, node=SOURCE):
    return OperationHandle(fleet, fleet.temporal.get_workflow_handle(operation_id(fleet.task_queue, "assist", node)))


async def drain(fleet, node=SOURCE, **fields):
    return await (await start_drain(fleet, node, **fields)).result()


async def failed_drain(fleet, code, node=SOURCE, **fields):
    return await (await start_drain(fleet, node, **fields)).failure(code)


async def plan(fleet, node=SOURCE, **fields):
    return (await drain(fleet, node, dry_run=True, **fields))["plan"]


async def blockers(fleet, node=SOURCE, **fields):
    """Run a real drain, which must be refused and write nothing. Return its blockers' messages by code."""
    before = len(fleet.writes())
    found = (await failed_drain(fleet, "DrainBlocked", node, **fields))["blockers"]
    assert fleet.writes()[before:] == []
    return {blocker["code"]: f"{blocker['cause']} {blocker['way_out']}" for blocker in found}


def methods(moves):
    """Return each move's method by workload name, or by pod name for a bare pod."""
    return {(move["workload"] or move["pod"]).rpartition("/")[2]: move["method"] for move in moves}


def evictions(fleet):
    return [write for write in fleet.writes("pods") if write.evicts]


def warnings(planned):
    return " | ".join(warning["message"] for warning in planned["warnings"])


def model_server(name="llm", replicas=1, **options):
    """Return a Deployment, its Service, and a PDB that allows no eviction."""
    server = workloads.deployment(name, replicas, **options)
    return server, workloads.service(name), workloads.pdb(name, minAvailable=replicas)


def anti_affinity(app, key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def zone_spread(app, **more):
    constraint = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", **more}
    return {"topologySpreadConstraints": [{**constraint, "labelSelector": {"matchLabels": {"app": app}}}]}


def quota(gpus):
    spec = {"hard": {"requests.nvidia.com/gpu": str(gpus)}}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": spec}


async def hold_new_pods(fleet, knob=lab_marks.NEVER_READY):
    """Keep new pods from becoming Ready until the returned function is awaited."""
    nodes = await fleet.nodes()
    await asyncio.gather(*(fleet.annotate(node.name, knob) for node in nodes))

    async def let_go():
        await asyncio.gather(*(fleet.annotate(node.name, knob, None) for node in nodes))

    return let_go


async def spread_over(fleet, manifest, *nodes):
    """Scale the workload up one pod at a time, so that one pod lands on each of the nodes."""
    field = "parallelism" if manifest["kind"] == "Job" else "replicas"
    for count, node in enumerate(nodes, start=1):
        await fleet.apply({**manifest, "spec": {**manifest["spec"], field: count}}, on=node)


async def add_backlog(fleet, pods=3, **options):
    """Add bare pods that wait for GPUs."""
    await fleet.apply(
        *(workloads.pod(f"waiting-{n}", labels={"app": "waiting"}, **options) for n in range(pods)), ready=False
    )
    await fleet.until_pods("waiting", lambda found: all(pod.condition("PodScheduled") == "False" for pod in found))


async def assert_untouched(fleet, pod, node=SOURCE):
    """Assert that the same pod is still serving, with its metadata unchanged, and that the node accepts pods again."""
    now = await fleet.get(pod)
    assert (now.uid, now.ready, now.labels, now.annotations) == (pod.uid, True, pod.labels, pod.annotations)
    assert now["metadata"].get("ownerReferences") == pod["metadata"].get("ownerReferences")
    after = await fleet.node(node)
    assert (after.cordoned, after.holds, after.claim) == (False, [], None)
