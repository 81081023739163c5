"""Hands a message to the `Notify` workflow, so that a slow or dead webhook delays no operation."""

from datetime import timedelta
from hashlib import sha256

from temporalio.client import Client

from drover.model.common.notifications import Message, Notification, OutgoingMessage
from drover.model.common.temporal_names import NOTIFY
from drover.settings import Settings
from drover.temporal.connection import ui_link
from drover.temporal.starting import start_workflow

_TIMEOUT = timedelta(seconds=4)


class Notifier:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._settings = settings

    async def notify(self, message: Message) -> None:
        """Send the message once for each key. Return when Temporal has accepted it, or raise a retryable error."""
        settings = self._settings
        webhooks = {hook.name: hook.give_up_after for hook in settings.webhooks if hook.subscribes_to(message.topic)}
        if not webhooks:
            return
        digest = sha256(message.key.encode(errors="replace")).hexdigest()[:20]
        id = f"{settings.task_queue}-notify-{message.topic}-{digest}"
        link = ui_link(settings, self._client, message.workflow_id or id)
        outgoing = OutgoingMessage(id=id, message=message.sanitised(), cluster=settings.task_queue, link=link)
        notification, summary = Notification(letter=outgoing, webhooks=webhooks), f"Notify: {message.title}"
        await start_workflow(self._client, settings.task_queue, NOTIFY, id, notification, summary, within=_TIMEOUT)
