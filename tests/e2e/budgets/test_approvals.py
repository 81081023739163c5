"""Tests that an approval applies only to the plan that the approver was shown."""

from drover.lab.manifests import workloads
from tests.support.machines import add_cloud_group
from tests.support.operations import SOURCE, start, start_drain


async def waiting(operation):
    return await operation.until(lambda status: status.get("to_approve"))


async def test_an_approval_of_a_plan_that_has_changed_is_void(fleet):
    await fleet.apply(workloads.deployment("llm"), on=SOURCE)
    draining = await start_drain(fleet, require_approval=True, policy="evict", by="sam", reason="cable")
    first = await waiting(draining)
    assert first["to_approve"][-2:] == ['With policy: "evict"', "Asked for by sam: cable"]
    await fleet.apply(workloads.deployment("late"), on=SOURCE)

    refused = await fleet.drover("approve", draining.handle.id, status=3)
    assert "PlanChanged" in refused.output
    assert (await fleet.pod("late")).name in refused.stderr
    second = await waiting(draining)
    assert any("/late-" in line for line in second["to_approve"])
    await draining.refusal("approve", "PlanChanged", {"plan_id": first["plan_id"]})
    assert fleet.writes() == []

    await draining.ask("approve", plan_id=second["plan_id"])
    assert len((await draining.result())["moved"]) == 2


async def test_an_approved_scale_down_takes_no_other_machine_than_it_named(fleet):
    group = await add_cloud_group(fleet)
    await fleet.shared_worker()
    await fleet.drover("halt", status=0)
    scaling = await group.start_scale(2, require_approval=True)
    named = (await waiting(scaling))["to_approve"][1].partition(":")[0]
    await scaling.ask("approve")
    await scaling.until_waiting(named)
    await (await start(fleet, "ProtectNode", named)).result()
    await fleet.drover("unhalt", status=0)
    await scaling.failure("ScaleBlocked")
    assert group.released() == []


async def test_an_approved_resume_lifts_only_the_pause_that_it_was_asked_for(fleet):
    await (await start(fleet, "PauseNode")).result()
    resuming = await start(fleet, "ResumeNode", require_approval=True)
    await waiting(resuming)
    await (await start(fleet, "PauseNode", reason="its disk is being replaced")).result()
    await resuming.refusal("approve", "PlanChanged", {})
    await resuming.failure("PlanChanged")
    assert (await fleet.node(SOURCE)).holds == ["pause"]

    asked_again = await start(fleet, "ResumeNode", require_approval=True)
    await waiting(asked_again)
    await asked_again.ask("approve")
    assert (await asked_again.result())["holds"] == []
