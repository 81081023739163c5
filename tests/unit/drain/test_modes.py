"""Tests that a drain's mode means the same as the flags that release 0.1.0 used instead."""

from datetime import UTC, datetime

import pytest

from drover.model.common.payloads import NodeTarget
from drover.model.drain.payloads import DrainInput, DrainMode
from tests.support.fakes.fleet import OPERATION, node


@pytest.mark.parametrize(
    ("mode", "runbook", "flags"),
    [
        (DrainMode.PLAIN, "DrainNode", {}),
        (DrainMode.NOTICE, "DrainNode", {"notice": True}),
        (DrainMode.RECALL, "RecallNode", {"takes_hold": False}),
        (DrainMode.FAILED_GPUS, "RecallNode", {"takes_hold": False, "stricken_only": True}),
        (DrainMode.REBOOT, "RebootNode", {}),
        (DrainMode.RELEASE, "ReleaseNode", {}),
    ],
)
def test_an_input_means_the_same_with_a_mode_as_with_the_old_flags(mode, runbook, flags):
    target = NodeTarget(operation=OPERATION.model_copy(update={"type": runbook}), node=node("source").ref)
    common = {"target": target, "attempt": "a", "policy": "graceful", "deadline": datetime.now(UTC)}

    assert DrainInput(**common, **flags).model_dump() == DrainInput(**common, mode=mode).model_dump()
