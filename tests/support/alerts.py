"""Sends alerts as any Temporal client would, and reads what became of them."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from temporalio.service import RPCError

from drover.lab.agents.gpu_readings import gpu_identity
from drover.lab.invariants.cluster_state import read_mark
from drover.model.common import marks
from tests.support.groups import manifest
from tests.support.operations import OperationHandle
from tests.support.shared_lab import AGENT_GROUP

EVERY_NODE = {"kubernetes.io/os": "linux"}


def automation(**more):
    """Return group fields that turn automation on, even for nodes that have only just booted."""
    return {"automation": {"enabled": True, "bootGrace": "0s", **more}, "budget": {"maxOutOfService": "100%"}}


async def enable_automation(fleet, name="plain", kind="customer", limit="100%", **more):
    """Put the fleet's nodes in a group with automation on. Only the group named `AGENT_GROUP` has agents."""
    spec = {"kind": kind, "nodeSelector": EVERY_NODE, **automation(**more), "budget": {"maxOutOfService": limit}}
    await fleet.create(manifest(name, spec))
    return manifest(name, spec)


async def enable_auto_repair(fleet, **options):
    return await enable_automation(fleet, AGENT_GROUP, **options)


def timestamp_in(seconds=0):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def alert(node, name="Trouble", status="firing", **labels):
    """Return a new occurrence of an alert."""
    labels = {"alertname": name, **labels}
    return {"node": node, "labels": labels, "status": status, "id": uuid4().hex, "starts_at": timestamp_in()}


def critical(node, **labels):
    return alert(node, severity="critical", **labels)


def xid(node, number, gpu=None, **labels):
    return alert(
        node, "GpuXid", xid=number, **({} if gpu is None else {"UUID": gpu_identity(node, gpu).uuid}), **labels
    )


def notice(node, seconds, kind="spot"):
    return alert(node, "Notice", notice=kind) | {"deadline": timestamp_in(seconds)}


def router(fleet):
    return OperationHandle(fleet, fleet.temporal.get_workflow_handle(f"{fleet.task_queue}-alerts"))


async def send_alerts(fleet, *alerts):
    """Send the alerts, wait until the router has handled them, and return its status."""
    await fleet.shared_worker()
    await fleet.temporal.start_workflow(
        "AlertRouter",
        id=router(fleet).handle.id,
        task_queue=fleet.task_queue,
        start_signal="alert",
        start_signal_args=[list(alerts)],
    )
    return await router(fleet).until(lambda status: status["step"].endswith(" 0 waiting"))


def alerts_seen_on(node):
    return (read_mark(node, marks.ALERTS) or {}).get("seen", [])


async def alert_outcomes(fleet, name):
    return [(entry["action"], entry["fate"]) for entry in alerts_seen_on(await fleet.node(name))]


async def cordoned_nodes(fleet):
    return [node.name for node in await fleet.nodes() if node.cordoned]


async def until_started(fleet, workflow_id, since=None):
    """Wait for the router to start the workflow."""
    workflow_id = workflow_id if fleet.task_queue == "drover" else f"{fleet.task_queue}-{workflow_id}"

    handle = fleet.temporal.get_workflow_handle(workflow_id)

    async def started():
        with suppress(RPCError):
            return (await handle.describe()).start_time >= (since or fleet.began)

    await fleet.until(started)
    return OperationHandle(fleet, handle)


async def until_returned(fleet, name, times=1):
    return await fleet.until_node(
        name, lambda node: node.actions.count("production") >= times and not node.cordoned, timeout=90
    )


async def until_needs_person(fleet, name):
    """Wait until the node's recall needs a person, and return the reason."""
    node = await fleet.until_node(
        name, lambda node: (read_mark(node, marks.RECALL) or {}).get("needs_person"), timeout=90
    )
    return read_mark(node, marks.RECALL)["needs_person"]


def attempted_remedies(node):
    return [entry["remedy"] for entry in read_mark(node, marks.REPAIRS) or []]


def rules_json(*written):
    return json.dumps(written)
