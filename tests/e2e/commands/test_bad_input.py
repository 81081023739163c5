"""Each mistake gets a prompt, clear error, and changes nothing."""

import asyncio

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from tests.support.operations import OperationHandle

FROM_THE_UI = [
    ((), "`node` is missing"),
    ((None,), "`node` is missing"),
    ((7,), "7, not an object"),
    ((["gpu-0"],), "not an object"),
    (("gpu-0", "gpu-1"), "2 values"),
    ((RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{node: gpu-0}")),), "not JSON"),
    (({"node": 7},), "`node`: should be a valid string"),
    (({"node": "gpu-0", "dry_run": "perhaps"},), "`dry_run`"),
    (({"node": "gpu-0", "reson": "x"},), "Did you mean reason?"),
]
FROM_THE_SHELL = [
    ("drain gpu0", "UnknownNode", "Did you mean gpu-0?"),
    ("pause gpu-0 gpu-1 gpu2", "UnknownNode", "Did you mean gpu-2?"),
    ("nodes gpu0", "UnknownNode", "Did you mean gpu-0?"),
    ("history ../pods", "BadInput", "not a node's name"),
    ("pause -l rack=none", "UnknownNode", "No node matches rack=none"),
    ("pause -l rack=(", "BadInput", "`selector`"),
    ("nodes -l rack=(", "BadInput", "`selector`"),
    ("nodes gpu-0 -l rack=7", "BadInput", "not both"),
    ("drain", "BadInput", "Name a node"),
    ("drain gpu-0 --timeout 30", "BadInput", "`timeout`: '30' is not a duration"),
    ("drain gpu-0 --policy wait", "BadInput", "'graceful' or 'evict'"),
    ("recall gpu-0 --allow everything", "BadInput", "'bare-pods'"),
    ("production gpu-0 --override", "BadInput", "needs a `reason`"),
    ("drain gpu-0 --dryrun", "BadInput", "--dry-run"),
    ("history", "BadInput", "Missing argument"),
]


@pytest.mark.parametrize("workflow", ["PauseNode", "ResumeNode", "DrainNode", "RecallNode"])
async def test_a_runbook_fails_at_once_on_wrong_input_and_takes_a_bare_string(fleet, workflow):
    for arguments, said in FROM_THE_UI:
        failure = await OperationHandle(fleet, await fleet.start(workflow, *arguments)).failure("BadInput")
        assert said in failure["cause"]
    unknown = await OperationHandle(fleet, await fleet.start(workflow, "gpu0")).failure("UnknownNode")
    assert unknown["way_out"] == "Did you mean gpu-0?"
    assert fleet.writes() == []

    operation = OperationHandle(fleet, await fleet.start(workflow, "gpu-0"))
    if workflow == "RecallNode":
        await operation.until_stage("ready-to-repair")
    else:
        assert (await operation.result())["node"] == "gpu-0"


async def test_the_commands_lookup_also_fails_at_once_on_wrong_input(fleet):
    for arguments in [(), (7,), ({"nodes": "gpu-0"},)]:
        await OperationHandle(fleet, await fleet.start("FindNodes", *arguments)).failure("BadInput")


async def test_a_mistake_on_the_command_line_exits_with_2_and_is_told_in_words_and_in_json(fleet):
    two_at_a_time = asyncio.Semaphore(2)

    async def check(line, code, said):
        async with two_at_a_time:
            outcome = await fleet.drover(*line.split(), "--json", status=2)
        [holder] = outcome.json.get("operations", [outcome.json])
        assert holder["error"]["code"] == code, outcome
        assert said in outcome.stderr, outcome
        assert "Traceback" not in outcome.stderr

    await asyncio.gather(*(check(*mistake) for mistake in FROM_THE_SHELL))
    assert fleet.writes() == []
