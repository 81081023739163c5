"""Sends notifications: `send_message` starts a `Notify` workflow, which runs `deliver` for each webhook."""

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.common.dependencies import Dependencies
from drover.model.common.notifications import DeliveryInput, Message
from drover.webhooks.delivery import DeliveryFailed, WebhookEndpoint

log = structlog.get_logger()


class NotificationActivities:
    def __init__(self, deps: Dependencies) -> None:
        self._notifier = deps.notifier
        # Secrets are read now, so that a missing one stops the worker from starting instead of failing a message.
        self._endpoints = {webhook.name: WebhookEndpoint.of(webhook) for webhook in deps.settings.webhooks}

    @activity.defn(name="tell")
    async def send_message(self, message: Message) -> None:
        """Send the message. It links to the calling workflow, unless it names another."""
        message.workflow_id = message.workflow_id or activity.info().workflow_id or ""
        await self._notifier.notify(message)

    @activity.defn(name="deliver")
    async def deliver(self, delivery: DeliveryInput) -> None:
        try:
            if not (endpoint := self._endpoints.get(delivery.webhook)):
                raise DeliveryFailed("is not in this worker's settings")  # during a rollout, another worker may have it
            await endpoint.post(delivery.letter)
        except DeliveryFailed as failure:
            cause = f"Webhook {delivery.webhook} {failure}."
            log.warning("message not delivered", cause=cause, will_retry=failure.retryable)
            raise ApplicationError(
                cause,
                non_retryable=not failure.retryable,
                next_retry_delay=failure.retry_after,
                category=ApplicationErrorCategory.BENIGN,
            ) from None
