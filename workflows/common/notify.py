"""Delivers one notification. Each webhook is retried separately, so one that is down delays no other."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

from activities.common.notify import NotificationActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import DeliveryInput, Notification, OutgoingMessage
from drover.model.common.results import Result
from drover.model.common.temporal_names import NOTIFY
from drover.model.common.text import as_summary
from workflows.common.calls import HEARTBEAT_TIMEOUT
from workflows.common.status import StatusWorkflow

_ATTEMPT_TIMEOUT = timedelta(seconds=30)
_BACKOFF = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(minutes=5))


@workflow.defn(name=NOTIFY)
class Notify(StatusWorkflow):
    @workflow.run
    async def run(self, *arguments: Any) -> Result:
        with self.report_failures():
            notification = Notification.parse(*arguments)
            outgoing, webhooks = notification.letter, notification.webhooks
            self.state.summary, names = outgoing.message.title, ", ".join(webhooks)
            self.set_status(f"Delivering to {names}")
            failures = await asyncio.gather(*(_deliver(outgoing, name, timeout) for name, timeout in webhooks.items()))
            if any(failures):
                way_out = "Check `webhooks` in the workers' settings."
                raise DroverError(Code.NOT_DELIVERED, " ".join(filter(None, failures)), way_out)
            self.set_status(f"Delivered to {names}")
            return Result(message=f"Delivered to {names}.")


async def _deliver(outgoing: OutgoingMessage, webhook: str, timeout: timedelta) -> str:
    """Return why the message could not be delivered, or an empty string if it was."""
    try:
        await workflow.execute_activity_method(
            NotificationActivities.deliver,
            DeliveryInput(letter=outgoing, webhook=webhook),
            summary=as_summary(f"Deliver to {webhook}"),
            schedule_to_close_timeout=timeout,
            start_to_close_timeout=_ATTEMPT_TIMEOUT,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=_BACKOFF,
        )
    except ActivityError as error:
        if is_cancelled_exception(error):
            raise asyncio.CancelledError from None
        last = error.cause if isinstance(error.cause, ApplicationError) else getattr(error.cause, "cause", None)
        return last.message if isinstance(last, ApplicationError) else f"Webhook {webhook} was not reached in time."
    return ""
