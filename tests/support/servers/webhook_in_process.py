"""Runs the real listener of the eviction webhook in the test's process, with a verdict that the test chooses."""

import socket
import ssl
from contextlib import asynccontextmanager

from drover.control.evictions import Verdict
from drover.lab.runtime.eviction_webhook import prepare_webhook
from drover.servers.ports import LOOPBACK
from workers.web.evictions import answering_evictions
from workers.web.webhook_credentials import WebhookCredentials


class InProcessWebhook:
    def __init__(self, webhook):
        self.lab_webhook, self.settings, self.url = webhook, webhook.settings, webhook.url
        self.trust = ssl.create_default_context(cadata=webhook.certificate)
        self.verdict = Verdict()
        self.reviewed = []
        self.credentials = None

    async def review(self, eviction):
        self.reviewed.append(eviction)
        return await self.verdict() if callable(self.verdict) else self.verdict


@asynccontextmanager
async def webhook_in_process(folder, before=lambda webhook: None):
    """`before` may change the webhook's settings and files before it starts."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        webhook = InProcessWebhook(prepare_webhook(folder, listener.getsockname()[1]))
        before(webhook)
        webhook.credentials = WebhookCredentials(webhook.settings)
        async with answering_evictions(listener, webhook.credentials, webhook.review):
            yield webhook
