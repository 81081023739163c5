"""A cancel that arrives just as a workflow starts a child is not lost, and leaves no child behind or unstarted."""

import pytest
from temporalio.api.enums.v1 import EventType

from drover.model.common.text import fingerprint
from tests.support.runbooks.groups import GROUP, GROUP_LOOKUP, history
from tests.support.runbooks.harness import DEFAULT, refusal
from tests.support.runbooks.nodes import NODE, REBOOT, SURGE, admitted, node_ref
from tests.upgrades.replaying import faults_in
from tests.upgrades.saved import Run

FAKES = GROUP_LOOKUP | REBOOT | SURGE


@pytest.fixture(autouse=True)
def one_node_to_reboot(runbooks):
    plan = {"count": 1, "nodes": ["gpu-1"], "at_once": 1}
    runbooks.fakes["list_nodes_to_reboot"] = {"plan": plan, "waiting": [fingerprint("uid-gpu-1")]}
    runbooks.fakes["choose_nodes_to_reboot"] = {"nodes": [node_ref("gpu-1")]}


async def test_a_cancel_during_the_start_cancels_the_child_and_waits_for_its_end(runbooks):
    runbooks.pause("move_pods")
    runbooks.cancel_parent_at_start_of("RebootNode")

    reboot = await runbooks.start("RebootGroup", GROUP)
    await reboot.until_cancelled()

    recorded = await reboot.handle.fetch_history()
    expected = [
        EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED,
        EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED,
        EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_CANCELED,
    ]
    assert [event.event_type for event in recorded.events if event.event_type in expected] == expected
    assert history(runbooks) == ["reboot-stopped"]
    assert await faults_in([Run.of("", recorded)]) == []


async def test_no_child_starts_after_an_activity_that_succeeded_despite_a_cancel(runbooks):
    async def cancel_and_succeed(wave):
        await (parent := runbooks.operation(wave.target.operation.workflow_id)).handle.cancel()
        await parent.status()
        return DEFAULT

    runbooks.answer("choose_nodes_to_reboot", cancel_and_succeed)

    reboot = await runbooks.start("RebootGroup", GROUP)
    await reboot.until_cancelled()

    assert (await reboot.children_started(), history(runbooks)) == (0, ["reboot-stopped"])


async def test_a_cancel_during_the_start_of_a_surge_nodes_release_does_not_interrupt_the_rollback(runbooks, pool):
    runbooks.answer("admit_drain", admitted(buys_a_node=True))
    runbooks.answer("move_pods", refusal("ReplacementFailed"))
    runbooks.cancel_parent_at_start_of("ReleaseNode")

    await (await runbooks.start("DrainNode", NODE)).until_cancelled()

    assert runbooks.names("DrainNode")[-1] == "forget_surge"
    await (await runbooks.child("ReleaseNode")).result()
    assert pool.nodes == ["gpu-1", "gpu-2", "gpu-3"]
