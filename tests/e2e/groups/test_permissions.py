"""Tests which runbooks each kind of group allows, however they are started, and operations that need approval."""

import asyncio

from drover.lab.manifests import workloads
from tests.support.groups import (
    apply,
    assert_apply_refused,
    group_actions,
    on_node,
)
from tests.support.operations import SOURCE, OperationHandle, blockers, drain, start, start_recall


async def request(fleet, group="theirs", **fields):
    return OperationHandle(
        fleet, await fleet.start("RequestCapacity", {"group": group, "comment": "For March", **fields})
    )


async def plan_of(operation):
    return (await operation.until(lambda status: status.get("to_approve")))["to_approve"]


async def test_each_kind_allows_only_its_own_runbooks(fleet):
    for node, kind in {"gpu-1": "managed", "gpu-2": "monitoring-only", "gpu-3": "customer"}.items():
        await apply(fleet, kind, on_node(node, kind=kind))
    forbidden = [("gpu-1", "DrainNode"), ("gpu-1", "RecallNode")]
    forbidden += [("gpu-2", runbook) for runbook in ("PauseNode", "ResumeNode", "DrainNode", "RecallNode")]
    for node, runbook in forbidden:
        for given in (node, {"node": node, "dry_run": True}):
            failure = await OperationHandle(fleet, await fleet.start(runbook, given)).failure("KindForbids")
            assert failure["cause"].startswith(f"{node} is in group ")
            assert failure["cause"].endswith(f"does not allow {runbook}.")
    assert "drover scale customer" in (await (await request(fleet, "customer")).failure("KindForbids"))["way_out"]
    await (await request(fleet, "monitoring-only")).failure("KindForbids")
    assert fleet.writes("nodes") == []

    for node, runbook, holds in [
        ("gpu-1", "PauseNode", ["pause"]),
        ("gpu-1", "ResumeNode", []),
        ("gpu-3", "DrainNode", ["drain"]),
        ("gpu-3", "ResumeNode", []),
    ]:
        await (await start(fleet, runbook, node)).result()
        assert (await fleet.node(node)).holds == holds
    await (await start_recall(fleet, "gpu-3")).until_stage("ready-to-repair")
    words = await assert_apply_refused(fleet, "customer", on_node("gpu-3", kind="managed"), "NodeBusy")
    assert "gpu-3 is held by RecallNode" in words


async def test_a_monitoring_only_node_is_never_a_destination(fleet):
    await fleet.keep_nodes(SOURCE, "gpu-1", "gpu-2")
    await fleet.apply(workloads.stateful_set("db"), on=SOURCE)
    await apply(fleet, "watched", on_node("gpu-1", kind="monitoring-only"))
    await fleet.until(lambda: fleet.writes("events"))
    await fleet.cordon("gpu-2")
    assert "monitoring-only" in (await blockers(fleet))["NoRoom"]
    await fleet.cordon("gpu-2", False)
    assert "on gpu-1, which Drover only monitors" in (await blockers(fleet))["MonitoringOnlyRoom"]
    await fleet.patch("gpu-1", {"spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}]}})
    assert [move["destination"] for move in (await drain(fleet))["moved"]] == ["gpu-2"]
    assert [write for write in fleet.writes("nodes") if "gpu-1" in str(write)] == []


async def test_a_request_carries_its_attachments_to_whoever_approves_it(fleet, tmp_path):
    await apply(fleet, "theirs", on_node("gpu-1", kind="managed"))
    (tmp_path / "forecast.bin").write_bytes(data := bytes(range(256)) * 4096)
    words = ("group", "request", "theirs", "--nodes", "4", "--comment", "For March", "--attach", "forecast.bin")
    id = (await fleet.drover(*words, "--json", status=0)).json["operations"][0]["workflow_id"]
    operation = OperationHandle(fleet, fleet.temporal.get_workflow_handle(id))
    asking, *rest = await plan_of(operation)
    assert asking.endswith("asks for 4 nodes in group theirs.")
    assert rest == ["Attached: forecast.bin (1,048,576 bytes)", "For March"]

    await fleet.drover("group", "attachments", id, "saved", status=0)
    assert (tmp_path / "saved" / "forecast.bin").read_bytes() == data
    await fleet.drover("approve", id, "--reason", "ordered", status=0)
    result = await operation.result()
    assert (result["size"], "ordered" in result["message"], bool(result["approved_by"])) == (4, True, True)

    denied = await request(fleet)
    await plan_of(denied)
    await fleet.drover("deny", denied.handle.id, "--reason", "no budget", status=0)
    assert "no budget" in (await denied.failure("Denied"))["cause"]
    steps = ["selected", "capacity-requested", "capacity-approved", "capacity-requested", "capacity-denied"]
    assert await group_actions(fleet, "theirs") == steps
    assert fleet.writes("nodes") == []


async def test_the_commands_take_require_approval(fleet):
    manifest = "kind: NodeGroup\nmetadata: {name: rack}\nspec: {nodeSelector: {rack: a}}"
    commands = (("pause", "gpu-1"), ("drain", "gpu-2"), ("recall", "gpu-3"), ("apply", "-f", "-"))
    flags = ("--require-approval", "--no-wait", "--json")
    for outcome in await asyncio.gather(
        *(fleet.drover(*command, *flags, stdin=manifest, status=0) for command in commands)
    ):
        await plan_of(
            OperationHandle(fleet, fleet.temporal.get_workflow_handle(outcome.json["operations"][0]["workflow_id"]))
        )
    assert fleet.writes() == []
