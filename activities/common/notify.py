"""Telling people."""

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.common.context import Tools
from drover.model.common.notifications import Delivery, Message
from drover.webhooks.posting import Recipient, Undelivered

log = structlog.get_logger()


class Telling:
    def __init__(self, tools: Tools) -> None:
        self._teller = tools.teller
        # Read now, so that a missing secret stops the worker's start and not the first message.
        self._recipients = {webhook.name: Recipient.of(webhook) for webhook in tools.settings.webhooks}

    @activity.defn(name="tell")
    async def tell(self, message: Message) -> None:
        """Its link leads to the calling workflow, unless it names another."""
        message.workflow_id = message.workflow_id or activity.info().workflow_id or ""
        await self._teller.tell(message)

    @activity.defn(name="deliver")
    async def deliver(self, delivery: Delivery) -> None:
        try:
            if not (recipient := self._recipients.get(delivery.webhook)):
                raise Undelivered("is not in this worker's settings")  # during a rollout, another's may have it
            await recipient.post(delivery.letter)
        except Undelivered as why:
            cause = f"Webhook {delivery.webhook} {why}."
            log.warning("message not delivered", cause=cause, will_retry=why.worth_retrying)
            raise ApplicationError(
                cause,
                non_retryable=not why.worth_retrying,
                next_retry_delay=why.retry_after,
                category=ApplicationErrorCategory.BENIGN,
            ) from None
