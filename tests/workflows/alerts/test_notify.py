"""A notification is delivered to each webhook independently of the others."""

from datetime import timedelta

from temporalio.exceptions import ApplicationError

from tests.support.runbooks.harness import Pause

FAKES = {"deliver": None}
MESSAGE = {"key": "k", "topic": "alert", "at": "2026-01-01T00:00:00Z", "title": "gpu-1 has failed"}


def notification(**seconds_by_webhook):
    return {"letter": {"id": "1", "message": MESSAGE, "cluster": "drover"}, "webhooks": seconds_by_webhook}


async def test_a_delivery_that_fails_is_retried(runbooks):
    runbooks.answer("deliver", ApplicationError("It answered 503.", next_retry_delay=timedelta(milliseconds=1)))

    await runbooks.result("Notify", notification(chat=60))

    assert [delivery.webhook for delivery in runbooks.inputs("deliver")] == ["chat", "chat"]


async def test_a_webhook_that_refuses_fails_the_notification_with_its_reason_and_the_other_is_served(runbooks):
    refused = ApplicationError("It answered 404.", non_retryable=True)
    runbooks.fakes["deliver"] = lambda delivery: refused if delivery.webhook == "pager" else None

    error = await runbooks.failure("Notify", notification(pager=60, chat=60))

    assert (error["code"], error["cause"]) == ("NotDelivered", "It answered 404.")
    assert sorted(delivery.webhook for delivery in runbooks.inputs("deliver")) == ["chat", "pager"]


async def test_a_webhook_that_hangs_is_given_up_at_its_own_timeout(runbooks):
    runbooks.fakes["deliver"] = lambda delivery: Pause() if delivery.webhook == "pager" else None

    error = await runbooks.failure("Notify", notification(pager=0.2, chat=60))

    assert (error["code"], "pager" in error["cause"], "chat" in error["cause"]) == ("NotDelivered", True, False)


async def test_a_cancel_ends_a_notification_as_cancelled(runbooks):
    runbooks.pause("deliver")
    notify = await runbooks.start("Notify", notification(chat=60))
    await runbooks.until_called("deliver")

    await notify.cancel()
