"""Gives nodes agents, and injects faults for the agents to find."""

import asyncio
import json
from pathlib import Path

from drover.lab.agents.fault_injection import inject_fault
from drover.model.common import marks
from tests.support.groups import manifest
from tests.support.operations import OperationHandle
from tests.support.shared_lab import AGENT_GROUP, DROVER_NAMESPACE, HEALTH

VALIDATION_POD = Path(__file__).parents[2] / "examples" / "more" / "validation-pod.yaml"


async def with_agents(fleet, kind="customer"):
    """Put the fleet's nodes in the group whose settings turn agents on."""
    spec = {"kind": kind, "nodeSelector": {"kubernetes.io/os": "linux"}}
    await fleet.create(manifest(AGENT_GROUP, spec))


async def worker_with(fleet, group=(), **health):
    settings = HEALTH | {"groups": {AGENT_GROUP: {"agent": True, **dict(group)}}} | health
    return await fleet.start_worker(health=json.dumps(settings, default=str))


async def validation_pod(fleet):
    found = await fleet.until(
        lambda: fleet.pods(namespace=DROVER_NAMESPACE), lambda pods: len(pods) == 1 and pods[0].ready
    )
    return found[0]


async def fault(fleet, node, kind, **options):
    """Inject the fault, and return once the node's agent has it."""
    await inject_fault(fleet.lab, fleet.kube, node, kind, **options)
    await fleet.checker.mirrors["nodes"].catch_up()
    await asyncio.sleep(0.1)


async def sweep(fleet, *arguments):
    return await OperationHandle(fleet, await fleet.start("HealthSweep", *arguments)).result()


async def health_of(fleet, node):
    """Return the reason of each of the node's health conditions, by dimension."""
    conditions = {condition["type"]: condition for condition in (await fleet.node(node))["status"]["conditions"]}
    return {key: conditions[name]["reason"] for key, name in marks.HEALTH_CONDITIONS.items() if name in conditions}


def unhealthy_checks(result):
    bad = (check for check in result["results"] if check["state"] not in ("healthy", "skipped"))
    return {check["check"]: (check["state"], check["remedy"]) for check in bad}
