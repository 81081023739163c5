"""Telling people."""

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.common.dependencies import Dependencies
from drover.model.common.notifications import DeliveryInput, Message
from drover.webhooks.delivery import DeliveryFailed, WebhookEndpoint

log = structlog.get_logger()


class NotificationActivities:
    def __init__(self, deps: Dependencies) -> None:
        self._teller = deps.notifier
        # Read now, so that a missing secret stops the worker's start and not the first message.
        self._recipients = {webhook.name: WebhookEndpoint.of(webhook) for webhook in deps.settings.webhooks}

    @activity.defn(name="tell")
    async def tell(self, message: Message) -> None:
        """Its link leads to the calling workflow, unless it names another."""
        message.workflow_id = message.workflow_id or activity.info().workflow_id or ""
        await self._teller.notify(message)

    @activity.defn(name="deliver")
    async def deliver(self, delivery: DeliveryInput) -> None:
        try:
            if not (recipient := self._recipients.get(delivery.webhook)):
                raise DeliveryFailed("is not in this worker's settings")  # during a rollout, another's may have it
            await recipient.post(delivery.letter)
        except DeliveryFailed as why:
            cause = f"Webhook {delivery.webhook} {why}."
            log.warning("message not delivered", cause=cause, will_retry=why.retryable)
            raise ApplicationError(
                cause,
                non_retryable=not why.retryable,
                next_retry_delay=why.retry_after,
                category=ApplicationErrorCategory.BENIGN,
            ) from None
