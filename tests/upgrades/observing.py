"""The part of the public surface that only a running Drover shows: its metrics, and what commands print as JSON."""

import asyncio

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from drover.servers.ports import LOOPBACK
from tests.support.clients import alert_senders
from tests.support.clients.probes import ANY_PORT, worker_port
from tests.support.machines import add_cloud_group, expect_failure
from tests.support.operations import model_server, start
from tests.support.processes.server import serving

# Deeper fields are those of the models that the API shares, and are in its description.
COMMANDS = (
    "nodes",
    "groups",
    "ops",
    "doctor",
    "accelerators --account aws",
    "history gpu-0",
    "pause gpu-1 --dry-run",
    "approve waits --dry-run",
    "cancel waits --dry-run",
    "halt --dry-run",
    "breaker show",
    "breaker reset gpu --dry-run",
    "drain --no-such-flag",
)
# The worker learns of these from lists that it fetches now and then, and Temporal's lists lag behind its workflows.
_LATE = {
    "metric drover_operations_running{type}",
    "metric drover_oldest_approval_timestamp_seconds",
    "metric drover_alert_router_up",
    "metric drover_alerts_waiting",
    "metric drover_budget_queued",
}


async def observed_surface(fleet):
    await add_cloud_group(fleet, size=2)
    await fleet.apply(*model_server(), on="gpu-0")
    worker = await fleet.start_worker(worker=ANY_PORT)
    await (await start(fleet, "DrainNode")).result()
    await expect_failure(fleet, "PauseNode", "UnknownNode", "nowhere")
    waiting = await start(fleet, "PauseNode", id="waits", require_approval=True)
    await waiting.until(lambda status: status.get("to_approve"))
    ran = await asyncio.gather(*(fleet.drover(*args.split(), "--json") for args in COMMANDS))
    names = {
        f"printed by drover {args}: {field}"
        for args, command in zip(COMMANDS, ran, strict=True)
        for field in _fields(command.json)
    }
    async with serving(fleet.lab, fleet.task_queue) as server:
        await server.post("alertmanager", alert_senders.alertmanager_group(alert_senders.alertmanager_alert("nowhere")))
        names |= await _metrics(server.port, {"Authorization": f"Bearer {fleet.lab.viewer_token}"})
    names |= await fleet.until(lambda: _metrics(worker_port(worker)), _LATE.issubset)
    await waiting.cancel()
    return sorted(names)


def _fields(printed):
    for name, value in printed.items():
        yield name
        for item in value if isinstance(value, list) else [value] if name == "error" else []:
            yield from (f"{name}.{field}" for field in item) if isinstance(item, dict) else ()


async def _metrics(port, headers=None):
    url = f"http://{LOOPBACK}:{port}/metrics"
    async with aiohttp.request("GET", url, headers=headers, raise_for_status=True) as response:
        families = [
            family
            for family in text_string_to_metric_families(await response.text())
            if family.name.startswith("drover_")
        ]
    names = {f"metric {family.name}{ending}" for family in families for ending in ("", f" is a {family.type}")}
    return names | {
        f"metric {family.name}{{{label}}}"
        for family in families
        for sample in family.samples
        for label in sample.labels
    }
