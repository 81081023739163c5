"""Pause, resume, protect and unprotect: the runbooks that are one write to a Node."""

import pytest

from tests.support.runbooks.nodes import LOOKUP, NODE, SURGE, node_result, surge

ACTIVITIES = {"PauseNode": "pause", "ResumeNode": "resume", "ProtectNode": "protect", "UnprotectNode": "unprotect"}
FAKES = LOOKUP | dict.fromkeys(ACTIVITIES.values(), lambda change: node_result(change, dry_run=change.dry_run))


@pytest.mark.parametrize(("runbook", "write"), ACTIVITIES.items())
async def test_a_runbook_writes_its_mark_once_and_a_dry_run_only_plans_it(runbooks, runbook, write):
    assert (await runbooks.result(runbook, NODE | {"dry_run": True}))["revision"] == "r1"
    assert (await runbooks.result(runbook, "gpu-1"))["revision"] == ""

    assert runbooks.names() == ["find_node", write] * 2
    assert [(change.dry_run, change.target.revision) for change in runbooks.inputs(write)] == [(True, ""), (False, "")]


async def test_an_approved_resume_lifts_only_the_holds_that_the_approver_saw(runbooks):
    resume = await runbooks.start("ResumeNode", NODE | {"require_approval": True})
    await resume.until_asks_for_approval()

    await resume.update("approve", {})

    await resume.result()
    write = runbooks.inputs("resume")[-1]
    assert (write.dry_run, write.target.revision) == (False, "r1")


async def test_a_resume_releases_the_surge_node_of_the_drain_that_it_ends(runbooks, pool):
    pool.nodes.append("new-1")
    runbooks.fakes |= SURGE | {"resume": lambda change: node_result(change, surge=surge())}
    await runbooks.result("ResumeNode", NODE | {"dry_run": True})
    assert "is_surplus" not in runbooks.names()

    await runbooks.result("ResumeNode", NODE)

    assert (await (await runbooks.child("ReleaseNode")).result())["node"] == "new-1"
