"""A request for capacity in a managed group waits for the owner's answer, and records it."""

from tests.support.runbooks.groups import GROUP, GROUP_LOOKUP, history

FAKES = GROUP_LOOKUP
REQUEST = GROUP | {
    "by": "ann",
    "count": 4,
    "comment": "For March",
    "attachments": [{"name": "plan.txt", "content": "aGk="}],
}


async def waiting_request(runbooks):
    request = await runbooks.start("RequestCapacity", REQUEST)
    shown = "\n".join((await request.until_asks_for_approval())["to_approve"])
    assert ("For March" in shown, "plan.txt" in shown) == (True, True)
    return request


async def test_an_approval_is_recorded_with_the_approver(runbooks):
    request = await waiting_request(runbooks)

    await request.signal("approve", {"by": "bob"})

    result = await request.result()
    assert (result["size"], result["approved_by"]) == (4, "bob")
    assert history(runbooks) == ["capacity-requested", "capacity-approved"]
    assert runbooks.inputs("note_on_group")[-1].by == "bob"


async def test_a_denial_is_recorded_with_its_reason(runbooks):
    request = await waiting_request(runbooks)

    await request.update("deny", {"by": "bob", "reason": "no money"})

    assert (await request.failure())["code"] == "Denied"
    denial = runbooks.inputs("note_on_group")[-1]
    assert (denial.action, denial.by, denial.detail) == ("capacity-denied", "bob", "no money")


async def test_a_cancel_is_recorded_as_a_withdrawal(runbooks):
    await (await waiting_request(runbooks)).cancel()

    assert history(runbooks) == ["capacity-requested", "capacity-withdrawn"]
    withdrawal = runbooks.inputs("note_on_group")[-1]
    assert (withdrawal.by, withdrawal.target.by) == (None, "ann")


async def test_a_dry_run_asks_nobody(runbooks):
    assert (await runbooks.result("RequestCapacity", REQUEST | {"dry_run": True}))["dry_run"]
    assert runbooks.names() == ["find_group"]
