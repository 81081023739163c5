"""What every runbook does with its request before it acts."""

import asyncio

import pytest

from drover.control.runbooks import RUNBOOKS
from tests.support.runbooks.groups import GROUP, GROUP_LOOKUP
from tests.support.runbooks.nodes import DRAIN, NODE

FAKES = DRAIN | GROUP_LOOKUP


async def test_every_runbook_fails_on_malformed_input_before_any_activity(runbooks):
    types = sorted({runbook.workflow_type for runbook in RUNBOOKS})

    errors = await asyncio.gather(*(runbooks.failure(name, {"nonsense": 1}) for name in types))

    assert {name: error["code"] for name, error in zip(types, errors, strict=True)} == dict.fromkeys(types, "BadInput")
    assert runbooks.names() == []


@pytest.mark.parametrize("arguments", [[], [7], [NODE, NODE]])
async def test_a_runbook_takes_exactly_one_object(runbooks, arguments):
    assert (await runbooks.failure("DrainNode", *arguments))["code"] == "BadInput"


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
