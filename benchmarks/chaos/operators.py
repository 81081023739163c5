"""Simulates the operators and the alerting system, which reach Drover through Temporal and the alert receiver."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

import aiohttp
from temporalio.client import WithStartWorkflowOperation, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from benchmarks.chaos import scenario
from benchmarks.chaos.chaos_lab import ChaosLab
from benchmarks.chaos.fragmentation import defrag_goal
from benchmarks.chaos.other_tools import drain_with_another_tool, evictable_pods
from benchmarks.chaos.outcomes import DONE, LOST, OperationOutcome, outcome_of, retry_temporal_call
from benchmarks.chaos.plan import OTHER_DRAIN, TRIAL, EarlyStop, PlannedOperation
from drover.kube.client import Json
from drover.lab.agents.fault_injection import inject_fault
from drover.lab.invariants.cluster_state import read_mark
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common import temporal_names as types
from drover.model.common.enums import Stage as NodeStage
from drover.model.common.errors import DroverError
from drover.temporal.starting import TASK_TIMEOUT

Handle = WorkflowHandle[Any, Any]

NODE_WORKFLOWS = {
    "pause": types.PAUSE_NODE,
    "resume": types.RESUME_NODE,
    "drain": types.DRAIN_NODE,
    "evict": types.DRAIN_NODE,
    "reboot": types.REBOOT_NODE,
    "power-cycle": types.REBOOT_NODE,
    "release": types.RELEASE_NODE,
    "check": types.CHECK_NODE,
    "protect": types.PROTECT_NODE,
    "unprotect": types.UNPROTECT_NODE,
    "recall": types.RECALL_NODE,
    "auto-recall": types.RECALL_NODE,
}
GROUP_WORKFLOWS = {
    "scale": types.SCALE_GROUP,
    "apply": types.APPLY_GROUP,
    "replace": types.APPLY_GROUP,
    "hibernate": types.HIBERNATE_GROUPS,
    "wake": types.WAKE_GROUPS,
    "group-reboot": types.REBOOT_GROUP,
    "defrag": types.DEFRAG_GROUP,
    "sweep": types.HEALTH_SWEEP,
}
_WORKFLOWS = NODE_WORKFLOWS | GROUP_WORKFLOWS | {TRIAL: types.TRY_ACCOUNT}
NOTICE = timedelta(seconds=45)
_ALERT_LABELS: dict[str, Json] = {
    **{kind: {"alertname": "GpuXid", "xid": "79"} for kind in ("xid", "lasting-xid", "false-xid")},
    "critical": {"alertname": "FanFailure", "severity": "critical"},
    "notice": {"alertname": "Maintenance", "notice": "maintenance"},
    "harmless": {"alertname": "GpuXid", "xid": "31"},
}


def stage_of(node: Json) -> str:
    return objects.labels(node).get(marks.STAGE, NodeStage.PRODUCTION)


def holds_on(node: Json) -> list[Json]:
    return read_mark(node, marks.HOLDS) or []


# An operation that undoes or continues another searches the whole fleet for a suitable node.
_SUITABLE_NODE: dict[str, Callable[[Json], bool]] = {
    "resume": lambda node: any(hold["kind"] != "recall" and not hold.get("provisional") for hold in holds_on(node)),
    "unprotect": lambda node: marks.PROTECTION in objects.annotations(node),
    "repair": lambda node: stage_of(node) == NodeStage.READY_TO_REPAIR,
    "production": lambda node: stage_of(node) == NodeStage.REPAIRING,
    "undo": lambda node: stage_of(node) in (NodeStage.RECALLED, NodeStage.READY_TO_REPAIR),
}


class Operators:
    def __init__(self, chaos: ChaosLab) -> None:
        self.started: dict[str, str] = {}  # The kind of each planned operation, by workflow id.
        # The kind, name and outcome of each planned operation that is not a workflow.
        self.answers: list[tuple[str, str, OperationOutcome]] = []
        self.alerts: dict[str, str] = {}  # The node's UID for each alert that the receiver accepted, by alert id.
        self._chaos = chaos
        self._accepted: dict[str, Json] = {}
        self._changes: Counter[tuple[str, str]] = Counter()
        self._request_ids = count()

    def current_spec(self, group: str) -> Json:
        """Return the group's spec as it would now be in the operators' repository."""
        return scenario.group_spec(group, self._changes[group, "apply"], self._changes[group, "replace"])

    async def perform(self, operation: PlannedOperation) -> None:
        """Run the operation and return when it has ended. For a recall, return once it has started."""
        kind, name = operation.kind, f"{operation.number}-{operation.kind}"
        if kind == TRIAL:
            return await self._run(operation, name, {})
        if kind == "defrag":
            async with defrag_goal(self._chaos, operation) as goal:
                return await self._run(operation, f"{name}-{operation.group}", {"group": operation.group, **goal})
        if kind in GROUP_WORKFLOWS:
            group = self._group_for(operation)
            self._changes[group, kind] += 1
            spec = {"spec": self.current_spec(group)} if GROUP_WORKFLOWS[kind] == types.APPLY_GROUP else {}
            return await self._run(operation, f"{name}-{group}", {"group": group, **spec})
        node = await self._node_for(operation)
        name += f"-{objects.name(node)}"
        if kind in NODE_WORKFLOWS:
            return await self._run(operation, name, {"node": objects.name(node)})
        self._chaos.journal.note(f"requested {name} {operation.fields}")
        if kind == OTHER_DRAIN:
            outcome = await drain_with_another_tool(self._chaos, node, operation)
        else:
            outcome = await (self._alert(name, node, operation) if kind == "alert" else self.move_stage(node, kind))
        self._chaos.journal.note(f"ended {name}: {outcome.code} {outcome.cause}")
        self.answers.append((kind, name, outcome))
        return None

    async def run_setup_operation(self, workflow_type: str, request: Json) -> OperationOutcome:
        """Run an operation that sets the fleet up or restores it, and does not count as part of the plan."""
        name = f"setup-{next(self._request_ids)}-{workflow_type}-{request.get('node') or request['group']}"
        outcome = await outcome_of((await self._start(workflow_type, name, request)).result)
        self._chaos.journal.note(f"ended {name}: {outcome.code} {outcome.cause}")
        return outcome

    async def repeat_alerts(self) -> None:
        """Resend the alerts, as Alertmanager does while they fire.

        Any that were not yet routed were lost with the database.
        """
        for alert in list(self._accepted.values()):
            await self._post(alert)

    async def move_stage(self, node: Json, move: str) -> OperationOutcome:
        """Send an update to the node's recall as the commands do, restarting its workflow if none is running."""
        name, update_id = objects.name(node), f"{move}-{next(self._request_ids)}"
        run = (read_mark(node, marks.RECALL) or {}).get("operation", {}).get("workflow_id", f"recall-{name}")

        async def ask() -> object:
            restart: WithStartWorkflowOperation[Any, Any] = WithStartWorkflowOperation(
                types.RECALL_NODE,
                {"node": name, "policy": "wait", "adopt_only": True},
                id=run,
                task_queue=types.DEFAULT_TASK_QUEUE,
                task_timeout=TASK_TIMEOUT,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            )
            try:
                return await self._chaos.temporal.execute_update_with_start_workflow(
                    move, {}, start_workflow_operation=restart, id=update_id
                )
            except RPCError:
                # The handle has the same error, which asyncio would log if it were never retrieved.
                await restart.workflow_handle()
                raise

        try:
            return await outcome_of(ask)
        except RPCError:  # The run ended before it accepted the update.
            return OperationOutcome("no recall")

    async def _run(self, operation: PlannedOperation, name: str, subject: Json) -> None:
        workflow_type, journal = _WORKFLOWS[operation.kind], self._chaos.journal
        handle = await self._start(workflow_type, name, subject | operation.fields)
        self.started[name] = operation.kind
        journal.note(f"started {name} {operation.fields}")
        async with asyncio.TaskGroup() as tasks:
            ending = tasks.create_task(self._end_early(handle, operation))
            if workflow_type != types.RECALL_NODE:
                outcome = await self._outcome(handle)
                ending.cancel()
                journal.note(f"ended {name}: {outcome.code} {outcome.cause}")

    async def _outcome(self, handle: Handle) -> OperationOutcome:
        try:
            return await outcome_of(handle.result)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            return OperationOutcome(LOST)

    async def _start(self, workflow_type: str, name: str, request: Json) -> Handle:
        temporal = self._chaos.temporal
        with suppress(WorkflowAlreadyStartedError):  # This means that the reply to an earlier attempt was lost.
            await retry_temporal_call(
                lambda: temporal.start_workflow(
                    workflow_type,
                    request,
                    id=name,
                    task_queue=types.DEFAULT_TASK_QUEUE,
                    task_timeout=TASK_TIMEOUT,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )
            )
        return temporal.get_workflow_handle(name)

    async def _end_early(self, handle: Handle, operation: PlannedOperation) -> None:
        if operation.ending:
            await asyncio.sleep(operation.ends_after)
            self._chaos.journal.note(f"{operation.ending}s {handle.id}")
            with suppress(RPCError):  # The workflow has already ended.
                await retry_temporal_call(handle.cancel if operation.ending is EarlyStop.CANCEL else handle.terminate)

    async def _alert(self, name: str, node: Json, operation: PlannedOperation) -> OperationOutcome:
        lab, about, now = self._chaos.lab, operation.fields["about"], datetime.now(UTC)
        if about in ("xid", "lasting-xid"):
            with suppress(DroverError):  # The node no longer exists.
                await inject_fault(lab, self._chaos.cluster.kube, objects.name(node), "xid-79", lasting=about != "xid")
        alert = {"node": objects.name(node), "id": name, "starts_at": now.isoformat(), "labels": _ALERT_LABELS[about]}
        alert |= {"deadline": (now + NOTICE).isoformat()} if about == "notice" else {}
        outcome = await self._post(alert)
        if outcome.code == DONE:
            self.alerts[name], self._accepted[name] = objects.uid(node), alert
        return outcome

    async def _post(self, alert: Json) -> OperationOutcome:
        lab = self._chaos.lab
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {lab.alert_token}"}) as session:
            while True:
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with session.post(f"{lab.server_url}/alerts/generic", json=alert) as response:
                        if response.status == 200:
                            return OperationOutcome(DONE)
                        if response.status != 503:
                            return OperationOutcome(f"HTTP {response.status}", await response.text())
                await asyncio.sleep(0.5)

    def _group_for(self, operation: PlannedOperation) -> str:
        hibernated = [group for group in self._chaos.items("nodegroups") if group.get("status", {}).get("hibernation")]
        return (
            objects.name(_pick(hibernated, operation)) if operation.kind == "wake" and hibernated else operation.group
        )

    async def _node_for(self, operation: PlannedOperation) -> Json:
        while not (nodes := [node for node in self._chaos.items("nodes") if not _is_a_trials(node)]):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        if operation.kind == OTHER_DRAIN:
            nodes = [node for node in nodes if evictable_pods(self._chaos, node)] or nodes
        suited = list(filter(_SUITABLE_NODE[operation.kind], nodes)) if operation.kind in _SUITABLE_NODE else []
        selector = {"matchLabels": self._chaos.selector_of(operation.group)}
        members = [node for node in nodes if objects.selects(selector, node)]
        return _pick(suited or members or nodes, operation)


def _is_a_trials(node: Json) -> bool:
    """Operators leave such a node alone. One that they protected would rightly outlast its trial."""
    return any(taint["key"] == marks.TRIAL_TAINT["key"] for taint in node["spec"].get("taints", ()))


def _pick(items: list[Json], operation: PlannedOperation) -> Json:
    return items[min(int(operation.pick * len(items)), len(items) - 1)]
