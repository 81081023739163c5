"""Keeps the eviction webhook's certificate and secret valid, and learns whether the API server gets its answers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime

import structlog
from prometheus_client import Metric

from drover.kube.client import KubeClient
from drover.kube.eviction_webhook.configuration import CONFIGURATION_PATH, probe
from drover.kube.eviction_webhook.renewal import renew_credentials
from drover.metrics.exposition import unlabelled_gauge
from drover.model.common.errors import DroverError
from drover.settings import Settings

_RENEW_SECONDS = 15
_PROBE_SECONDS = 60  # The API server logs each probe.
log = structlog.get_logger()


class EvictionWebhookLoop:
    def __init__(self, client: KubeClient, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._probed = False
        self._valid_until: datetime | None = None

    async def run(self) -> None:
        next_probe = 0.0
        while self._settings.assist_drains.enabled:
            await _attempt(self._renew, "the eviction webhook's certificate cannot be renewed")
            if time.monotonic() >= next_probe:
                self._probed = await _attempt(self._probe, "the eviction webhook cannot be probed")
                next_probe = time.monotonic() + _PROBE_SECONDS
            await asyncio.sleep(_RENEW_SECONDS)

    def gauges(self) -> Iterator[Metric]:
        if not self._probed:
            return
        answers = self._valid_until is not None
        yield unlabelled_gauge("eviction_webhook_up", "1 while the API server gets the webhook's answers.", answers)
        if self._valid_until:
            end = self._valid_until.timestamp()
            yield unlabelled_gauge("eviction_webhook_expiry_timestamp_seconds", "When its certificate expires.", end)

    async def _renew(self) -> None:
        await renew_credentials(self._client, self._settings.namespace, datetime.now(UTC))

    async def _probe(self) -> None:
        configuration = await self._client.find(CONFIGURATION_PATH)
        self._valid_until = await probe(self._client, configuration) if configuration else None


async def _attempt(step: Callable[[], Awaitable[None]], failure: str) -> bool:
    try:
        await step()
    except DroverError as error:
        log.warning(failure, cause=error.cause)
    except Exception:  # A bug must not end the loop.
        log.exception(failure)
    else:
        return True
    return False
