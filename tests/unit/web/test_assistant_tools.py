"""Tests which tools the MCP server offers, and which calls it refuses before it connects to anything."""

import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import jsonschema
import pytest
from mcp import MCPError

from drover.control.proposals import PROPOSABLE, Proposer
from drover.settings import Settings
from tests.support.clients.mcp_client import mcp_client
from workers.assistant.server import MAX_ARGUMENT_BYTES, mcp_server


@pytest.fixture
def server(monkeypatch, tmp_path):
    async def connect(*_):
        raise AssertionError("It went on to Temporal.")

    monkeypatch.setattr("drover.control.temporal_connection.connect", connect)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    return mcp_server(Settings(), timedelta(hours=1), "sam")


async def test_every_tool_reads_or_proposes_and_is_documented_with_a_valid_schema(server):
    async with mcp_client(server) as assistant:
        tools = (await assistant.client.list_tools()).tools
        with pytest.raises(MCPError, match="There is no tool approve"):
            await assistant.client.call_tool("approve", {"workflow_id": "x"})
    docs = (Path(__file__).parents[3] / "docs" / "guides/assistants.md").read_text()
    assert {tool.name for tool in tools} == set(re.findall(r"`((?:list|get|propose)_\w+)`", docs))
    for tool in tools:
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        assert tool.annotations.read_only_hint != tool.name.startswith("propose_")
        assert tool.description
        assert not {"require_approval", "approve_within", "by", "automatic"} & set(tool.input_schema["properties"])
        assert "PT30M" not in str(tool.input_schema)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        *(
            ({name: False}, f"no field `{name}`")
            for name in ("require_approval", "requireApproval", " Require-Approval")
        ),
        *(({name: "1h"}, f"no field `{name}`") for name in ("approve_within", "by", "automatic", "adopt_only", "Node")),
        ({"dry_run": "false"}, "`dry_run` should be"),
        ({"node": ["gpu-0", "gpu-1"]}, "one node"),
        ({"node": "../gpu"}, "not a node's name"),
        ({"reason": " "}, "`reason` is missing"),
        ({"policy": "gently"}, "`policy`"),
        ({"reason": "x" * MAX_ARGUMENT_BYTES}, "over 64 KiB"),
    ],
)
async def test_no_argument_bypasses_the_wait_for_approval(server, arguments, words):
    async with mcp_client(server) as assistant:
        error = await assistant.refusal("propose_recall", "BadInput", **{"node": "gpu-0", "reason": "why"} | arguments)
    assert words in error["cause"]


@pytest.mark.parametrize("runbook", PROPOSABLE, ids=lambda each: each.name)
def test_a_proposal_sent_to_temporal_waits_for_approval_and_expires(runbook):
    options = {"apply": {"spec": {}}, "scale": {"count": 1}}.get(runbook.name, {})
    sent = Proposer(timedelta(hours=1)).parse_request(runbook, "gpu", options, "sam").model_dump(mode="json")
    received = runbook.request.parse(sent)
    assert (received.require_approval, received.approve_within) == (True, timedelta(hours=1))


async def test_a_tool_says_which_connection_is_missing(server):
    async with mcp_client(server) as assistant:
        await assistant.refusal("list_nodes", "BadKubeconfig")


def test_no_other_command_imports_the_sdk():
    code = "import sys, starters.cli, workers.runbook_worker, workers.server; sys.exit('mcp' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
