"""The alert router loses no alert, and routes them in the order of their arrival."""

from tests.support.runbooks.harness import refusal
from tests.support.runbooks.nodes import node_ref

START = {"type": "RecallNode", "id": "recall-gpu-1", "node": node_ref("gpu-1"), "summary": "Recall", "input": {}}
RECALLS = {"fates": {"done": 1}, "errands": {"starts": [START]}}
FAKES = {"route_alerts": lambda batch: {"fates": {"done": len(batch.alerts)}}, "run_errands": None}


def alerts(count, first=0):
    return [{"node": f"gpu-{number}"} for number in range(first, first + count)]


async def test_alerts_are_routed_in_order_and_only_a_large_batch_leaves_the_workflow_task(runbooks):
    router = await runbooks.start("AlertRouter")
    await router.signal("alert", *alerts(1))
    await runbooks.until_called("route_alerts")

    await router.signal("alert", alerts(30, first=1))

    status = await router.until_status(lambda status: status["fates"] == {"done": 31})
    assert (status["received"], status["backlog"]) == (31, 0)
    assert [(call.input.first, call.info.is_local) for call in runbooks.calls] == [(0, True), (1, False)]
    assert [alert for batch in runbooks.inputs("route_alerts") for alert in batch.alerts] == alerts(31)


async def test_a_malformed_signal_is_routed_like_any_other_and_does_not_stop_the_router(runbooks):
    router = await runbooks.start("AlertRouter")

    await router.signal("alert")
    await router.signal("alert", 7, None)

    await router.until_status(lambda status: status["fates"] == {"done": 3})
    assert "unusable" in runbooks.inputs("route_alerts")[0].alerts[0]


async def test_a_batch_that_fails_is_routed_again_under_the_same_delivery_numbers(runbooks):
    runbooks.answer("route_alerts", refusal("Forbidden", "No access."))
    retry = runbooks.pause("route_alerts")
    router = await runbooks.start("AlertRouter")
    await router.signal("alert", alerts(30))
    await runbooks.until_called("route_alerts", times=2)
    status = await router.status()
    assert (status["backlog"], status["waiting_for"]) == (30, ["No access."])

    retry.resume()

    assert (await router.until_status(lambda status: not status["backlog"]))["waiting_for"] == []
    first, second = runbooks.inputs("route_alerts")
    assert first == second


async def test_routing_goes_on_while_follow_ups_run_and_each_follow_up_runs_once(runbooks):
    runbooks.answer("route_alerts", RECALLS, RECALLS | {"errands": {"starts": [START | {"id": "recall-gpu-2"}]}})
    starting = runbooks.pause("run_errands")
    router = await runbooks.start("AlertRouter")
    await router.signal("alert", *alerts(1))
    await runbooks.until_called("run_errands")
    await router.signal("alert", *alerts(1))
    await router.until_status(lambda status: status["fates"] == {"done": 2})

    starting.resume()

    await runbooks.until_called("run_errands", times=2)
    started = [[start.id for start in follow_ups.starts] for follow_ups in runbooks.inputs("run_errands")]
    assert started == [["recall-gpu-1"], ["recall-gpu-2"]]


async def test_a_follow_up_that_fails_shows_in_the_status(runbooks):
    runbooks.answer("route_alerts", RECALLS)
    runbooks.answer("run_errands", refusal("Forbidden", "No access."))
    router = await runbooks.start("AlertRouter")

    await router.signal("alert", *alerts(1))

    assert (await router.until_status(lambda status: status["waiting_for"]))["waiting_for"] == ["No access."]


async def test_a_long_run_hands_its_backlog_its_counts_and_its_follow_ups_to_the_next(runbooks):
    routing = runbooks.pause("route_alerts", RECALLS)
    router = await runbooks.start("AlertRouter")
    await router.signal("alert", alerts(30))
    await runbooks.until_called("route_alerts")
    await router.signal("alert", alerts(2, first=30))

    await router.lengthen_history()
    routing.resume()

    second = await runbooks.until_called("route_alerts", times=2)
    assert (second.first, second.alerts) == (30, alerts(2, first=30))
    assert second.router == runbooks.inputs("route_alerts")[0].router
    assert (await runbooks.until_called("run_errands")).starts[0].id == "recall-gpu-1"
    assert router.runs() == 2
