"""A real MCP client's proposal changes nothing until it is approved."""

import asyncio
import getpass

from drover.control.proposals import MAX_WAITING_PROPOSALS, PROPOSABLE
from drover.lab.manifests import workloads
from drover.model.common.enums import Cloud
from tests.support.clients.mcp_client import mcp_client, mcp_command
from tests.support.clients.web import web_client
from tests.support.groups import assert_made_once, cloud_writes, node_groups, speed_up_clouds
from tests.support.machines import add_cloud_group
from tests.support.operations import OperationHandle, start_recall
from tests.support.processes.server import serving

ONE_L4 = {"accelerator": {"gpu": {"model": "L4", "countPerNode": 1}}, "minNodes": 1, "maxNodes": 2}


def operation(fleet, proposal):
    return OperationHandle(fleet, fleet.temporal.get_workflow_handle(proposal["workflow_id"]))


async def approvals(caller):
    return (await caller.get("/api/approvals")).json["operations"]


async def test_a_proposed_group_is_made_only_once_a_person_approves_it(fleet):
    speed_up_clouds(fleet)
    await fleet.shared_worker()
    async with mcp_client(mcp_command(fleet), name="helper, approved by kim") as assistant:
        sold = (await assistant.call("list_accelerators", model="L4"))["accelerators"]
        assert any(1 in accelerator["counts"] and accelerator["machine_types"] for accelerator in sold)
        assert "aws" in [row["account"] for row in (await assistant.call("list_accounts"))["accounts"]]
        unsold = {"accelerator": {"gpu": {"model": "L44"}}}
        await assistant.refusal("propose_apply", "UnknownAccelerator", group="l4", spec=unsold, reason="typo")
        preview = await assistant.call("propose_apply", group="l4", spec=ONE_L4, dry_run=True)
        proposal = await assistant.call("propose_apply", group="l4", spec=ONE_L4, reason="For <b>inference</b>")
        id, plan = proposal["workflow_id"], proposal["plan"]
        assert (preview["workflow_id"], preview["plan"]) == (None, plan[: len(preview["plan"])])
        assert "would be created with 1 node" in plan[0]
        assert "With spec.maxNodes: 2" in plan
        by = f"assistant helper-approved-by-kim of {getpass.getuser()}"
        assert plan[-1] == f"Asked for by {by}: For <b>inference</b>"
        assert (await assistant.call("propose_apply", group="l4", spec=ONE_L4, reason="again"))["workflow_id"] == id

        listed = await fleet.until(lambda: fleet.drover("ops", status=0), lambda it: id in it.stdout)
        assert all(line in listed.output for line in plan)
        async with serving(fleet.lab, fleet.task_queue) as web, web_client(web.url, fleet.lab.viewer_token) as viewer:
            [waiting] = await fleet.until(lambda: approvals(viewer))
            page = await viewer.get("/operations")
        assert (waiting["workflow_id"], waiting["status"]["to_approve"]) == (id, plan)
        assert (plan[1] in page.words, "&lt;b&gt;inference" in page.text) == (True, True)
        assert (fleet.writes(), cloud_writes(fleet), await node_groups(fleet)) == ([], [], {})

        await fleet.drover("approve", id, status=0)
        await operation(fleet, proposal).result()
        await assert_made_once(fleet, Cloud.AWS, "l4", 1)
        assert (await assistant.call("get_operation", workflow_id=id))["result"]["size"] == 1
        group = await assistant.call("get_group", group="l4")
        assert group["history"][0]["by"] == f"{by}, approved by {getpass.getuser()}"
        change = await assistant.call("propose_apply", group="l4", spec=group["spec"] | {"maxNodes": 3}, reason="more")
        assert "would be updated" in change["plan"][0]
        await fleet.drover("deny", change["workflow_id"], "--reason", "too dear", status=0)
        await operation(fleet, change).failure("Denied")
        assert (
            "too dear" in (await assistant.call("get_operation", workflow_id=change["workflow_id"]))["error"]["cause"]
        )
        assert [row["max_nodes"] for row in (await assistant.call("list_groups"))["groups"]] == [2]


async def test_no_tool_writes_or_touches_a_running_operation_and_proposals_are_limited(fleet):
    group = await add_cloud_group(fleet, size=4)
    await fleet.apply(workloads.deployment("llm"), on="gpu-0")
    recall = await start_recall(fleet, "gpu-3", id="recall-gpu-3")
    await recall.until_stage("ready-to-repair")
    await recall.until(lambda status: "Waiting for a person" in status["step"])
    before = len(fleet.writes())
    spec = (await group.read())["spec"] | {"maxNodes": 9}
    wanted = {"apply": {"group": "gpu", "spec": spec}, "scale": {"group": "gpu", "count": 5}}
    wanted["defrag"] = {"free": 1}

    async with mcp_client(mcp_command(fleet), mode="legacy") as assistant:
        page = await assistant.call("list_nodes", group="gpu", stage="production", limit=2)
        assert (page["total"], page["next_offset"], page["nodes"][0]["gpus_used"]) == (3, 2, 1)
        assert (await assistant.call("get_node", node="gpu-3"))["history"][0]["action"] == "recalled"
        await assistant.refusal("list_nodes", "UnknownGroup", group="gpus")
        await assistant.refusal("propose_recall", "AlreadyRecalled", node="gpu-3", auto=True, reason="take over")

        proposals = {
            runbook.name: await assistant.call(
                f"propose_{runbook.name}", reason="why", **wanted.get(runbook.name, {"node": "gpu-0"})
            )
            for runbook in PROPOSABLE
        }
        assert all(proposal["plan"] and proposal["approve_by"] for proposal in proposals.values())
        flood = [
            {"node": "gpu-1", "reason": "more", "timeout": f"{n + 1}m"}
            for n in range(MAX_WAITING_PROPOSALS - len(proposals) + 1)
        ]
        answers = await asyncio.gather(*(assistant.client.call_tool("propose_drain", arguments) for arguments in flood))
        assert [answer.structured_content["error"]["code"] for answer in answers if answer.is_error] == [
            "TooManyProposals"
        ]
        listed = await assistant.call("list_operations")
        assert proposals["drain"]["plan"] in [row["status"].get("to_approve") for row in listed["operations"]]
    assert (fleet.writes()[before:], group.cloud_writes()) == ([], [])

    await fleet.drover("pause", "gpu-0", status=0)
    assert (await operation(fleet, proposals["pause"]).status())["to_approve"]
