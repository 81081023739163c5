"""What each kind of group allows, however a runbook is started; and operations that wait for a person."""

import asyncio
from base64 import b64encode

from drover.lab.manifests import workloads
from drover.model.common.enums import Cloud
from tests.support.groups import (
    apply,
    assert_apply_refused,
    assert_made_once,
    cloud_writes,
    gpus,
    group_actions,
    node_groups,
    on_node,
    spec_on,
    speed_up_clouds,
    start_apply,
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


async def test_a_request_outlasts_bad_payloads_and_takes_its_verdict_by_signal(fleet):
    await apply(fleet, "theirs", on_node("gpu-1", kind="managed"))
    approved, denied, withdrawn = [await request(fleet, by="ann") for _ in range(3)]
    await asyncio.gather(*map(plan_of, (approved, denied, withdrawn)))
    for payload in (5, {"reasn": "typo"}, ["yes"]):
        await approved.handle.signal("approve", payload)
        await approved.refusal("deny", "BadInput", payload)
    status = await approved.until(lambda status: status["refused_requests"] == 3)
    assert status["step"] == "Waiting for approval"

    await approved.handle.signal("approve", {"by": "bob"})
    assert (await approved.result())["approved_by"] == "bob"
    await denied.handle.signal("deny", "too dear")
    assert (await denied.failure("Denied"))["cause"] == "The operation was denied: too dear."
    await withdrawn.cancel()
    history = (await node_groups(fleet))["theirs"]["status"]["history"]
    assert [(entry["action"], entry.get("by", "")) for entry in history[-3:]] == [
        ("capacity-approved", "bob"),
        ("capacity-denied", ""),
        ("capacity-withdrawn", "ann"),
    ]


async def test_a_bad_request_or_apply_fails_at_once_and_names_the_field(fleet):
    file = {"name": "a.txt", "content": b64encode(b"text").decode()}
    for fields, words in [
        ({"comment": "  "}, "`comment`"),
        ({"count": -1}, "`count`"),
        ({"count": True}, "`count`: should be a whole number"),
        ({"attachments": [{**file, "name": "../a.txt"}]}, "`attachments[0].name`"),
        ({"attachments": [{**file, "content": "not base64"}]}, "is not base64"),
        ({"attachments": [file, file]}, "the same name"),
    ]:
        assert words in (await (await request(fleet, **fields)).failure("BadInput"))["cause"]
    await (await request(fleet, "absent")).failure("UnknownGroup")
    for given, words in [("h100", "`spec` is missing"), ({"group": "h100", "spec": {"minNode": 1}}, "minNodes?")]:
        assert (
            words in (await OperationHandle(fleet, await fleet.start("ApplyGroup", given)).failure("BadInput"))["cause"]
        )


async def test_what_needs_approval_shows_its_plan_and_changes_nothing_until_it_has_it(fleet):
    speed_up_clouds(fleet)
    await fleet.apply(workloads.deployment("llm"), on=SOURCE)
    spec = spec_on(Cloud.LAMBDA, minNodes=1)

    async def waiting():
        runbooks = {"DrainNode": SOURCE, "PauseNode": "gpu-1", "RecallNode": "gpu-2"}
        operations = [await start(fleet, *each, require_approval=True) for each in runbooks.items()]
        operations.append(await start_apply(fleet, "new", spec, require_approval=True))
        return operations, [" ".join(plan) for plan in await asyncio.gather(*map(plan_of, operations))]

    operations, plans = await waiting()
    for plan, words in zip(plans, (": label", "gpu-1", "gpu-2", "gpu_8x_h100_sxm5: 8 x H100"), strict=True):
        assert words in plan
    for operation in operations:
        await operation.ask("deny", reason="not now")
        await operation.failure("Denied")
    hopeless = await start_apply(fleet, "new", {**spec, "accelerator": gpus("H1000")}, require_approval=True)
    await hopeless.failure("UnknownAccelerator")
    assert (fleet.writes(), cloud_writes(fleet)) == ([], [])

    (draining, pausing, recalling, applying), _ = await waiting()
    for operation in (pausing, recalling, applying):
        await operation.ask("approve", by="bob")
    await asyncio.gather(pausing.result(), applying.result(), recalling.until_stage("ready-to-repair"))
    await recalling.refusal("approve", "NotAwaitingApproval", {})
    await draining.ask("approve", by="bob")
    await draining.result()
    await assert_made_once(fleet, Cloud.LAMBDA, "new", 1)
    nodes = [await fleet.node(name) for name in (SOURCE, "gpu-1", "gpu-2")]
    assert [node.holds for node in nodes] == [["drain"], ["pause"], ["recall"]]
    assert {node.history[0]["by"] for node in nodes} == {"someone, approved by bob"}


async def test_the_commands_take_require_approval(fleet):
    manifest = "kind: NodeGroup\nmetadata: {name: rack}\nspec: {nodeSelector: {rack: a}}"
    commands = (("pause", "gpu-1"), ("drain", "gpu-2"), ("recall", "gpu-3"), ("apply", "-f", "-"))
    flags = ("--require-approval", "--no-wait", "--json")
    for outcome in await asyncio.gather(*(fleet.drover(*it, *flags, stdin=manifest, status=0) for it in commands)):
        await plan_of(
            OperationHandle(fleet, fleet.temporal.get_workflow_handle(outcome.json["operations"][0]["workflow_id"]))
        )
    assert fleet.writes() == []
