"""What every runbook does with its request before it acts."""

import asyncio

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from drover.control.runbooks import RUNBOOKS
from tests.support.runbooks.groups import GROUP, GROUP_LOOKUP
from tests.support.runbooks.harness import refusal
from tests.support.runbooks.nodes import DRAIN, NODE

FAKES = DRAIN | GROUP_LOOKUP
MISTAKES = [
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


async def test_every_runbook_fails_on_malformed_input_before_any_activity(runbooks):
    types = sorted({runbook.workflow_type for runbook in RUNBOOKS})

    errors = await asyncio.gather(*(runbooks.failure(name, {"nonsense": 1}) for name in types))

    assert {name: error["code"] for name, error in zip(types, errors, strict=True)} == dict.fromkeys(types, "BadInput")
    assert runbooks.names() == []


@pytest.mark.parametrize("runbook", ["PauseNode", "ResumeNode", "DrainNode", "RecallNode"])
async def test_a_runbook_names_the_mistake_in_its_input_and_takes_a_bare_string_as_its_node(runbooks, runbook):
    for arguments, explanation in MISTAKES:
        error = await runbooks.failure(runbook, *arguments)
        assert (error["code"], explanation in error["cause"]) == ("BadInput", True), error
    runbooks.answer("find_node", refusal("UnknownNode"))

    assert (await runbooks.failure(runbook, "gpu0"))["code"] == "UnknownNode"
    assert (runbooks.names(), runbooks.input("find_node").name) == (["find_node"], "gpu0")


async def test_a_node_that_is_now_another_machine_is_left_alone(runbooks):
    assert (await runbooks.failure("DrainNode", NODE | {"uid": "an-older-uid"}))["code"] == "NodeGone"
    assert runbooks.names() == ["find_node"]


@pytest.mark.parametrize(
    ("runbook", "subject"), [("DrainNode", NODE), ("ScaleGroup", GROUP | {"count": 1}), ("DeleteGroup", GROUP)]
)
async def test_a_subject_that_has_changed_since_its_dry_run_is_left_alone(runbooks, runbook, subject):
    assert (await runbooks.failure(runbook, subject | {"revision": "r0"}))["code"] == "PlanChanged"
    assert len(runbooks.names()) == 1


async def test_the_memo_names_the_node_and_who_asked_however_the_workflow_was_started(runbooks):
    drain = await runbooks.start("DrainNode", {"node": "node/GPU-1", "by": "ann", "dry-run": True})

    assert (await drain.result())["revision"] == "r1"
    assert await drain.memo() == {"node": "gpu-1", "by": "ann", "dry_run": True}
