"""Makes one attempt to post to a webhook. Library errors and responses may quote the URL, so their text is dropped."""

import hmac
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import aiohttp

from drover.kube.auth.proxy import proxy_from_environment
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import OutgoingMessage
from drover.model.settings.webhooks import Webhook, is_http_url
from drover.webhooks.bodies import webhook_body

ATTEMPT_SECONDS = 10
_RETRYABLE_STATUSES = (408, 425, 429)
_MAX_RETRY_AFTER = timedelta(hours=1)


class DeliveryFailed(Exception):
    def __init__(self, cause: str, *, retryable: bool = True, retry_after: timedelta | None = None) -> None:
        super().__init__(cause)
        self.retryable = retryable
        self.retry_after = retry_after


@dataclass(frozen=True)
class WebhookEndpoint:
    """A webhook with its URL and its secrets, which may come from the environment."""

    webhook: Webhook
    url: str = field(repr=False)
    token: str = field(repr=False)
    secret: str = field(repr=False)

    @classmethod
    def of(cls, webhook: Webhook) -> "WebhookEndpoint":
        url = webhook.url.get_secret_value().strip() if webhook.url else _read_variable(webhook, "url_env")
        if not is_http_url(url):
            raise _variable_error(webhook, "url_env", "does not hold an address that begins with http:// or https://")
        return cls(webhook, url, _read_variable(webhook, "token_env"), _read_variable(webhook, "secret_env"))

    async def post(self, message: OutgoingMessage) -> None:
        body = json.dumps(webhook_body(message, self.webhook.format)).encode()
        timeout, proxy = aiohttp.ClientTimeout(total=ATTEMPT_SECONDS), proxy_from_environment(self.url)
        headers = self._headers(body)
        try:
            async with aiohttp.request(
                "POST", self.url, data=body, headers=headers, allow_redirects=False, timeout=timeout, proxy=proxy
            ) as response:
                status, retry_after = response.status, response.headers.get("Retry-After", "")
        except TimeoutError:
            raise DeliveryFailed(f"did not answer within {ATTEMPT_SECONDS} s") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise DeliveryFailed(f"cannot be reached: {_describe_error(error)}") from None
        if status >= 500 or status in _RETRYABLE_STATUSES:
            raise DeliveryFailed(f"answered with status {status}", retry_after=parse_retry_after(retry_after))
        if status >= 300:
            note = ", and no redirect is followed" if status < 400 else ""
            raise DeliveryFailed(f"answered with status {status}{note}", retryable=False)

    def _headers(self, body: bytes) -> dict[str, str]:
        headers = {"Content-Type": "application/json", "User-Agent": "gpu-drover"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        if self.secret:
            timestamp = str(int(time.time()))
            signature = hmac.new(self.secret.encode(), f"{timestamp}.".encode() + body, "sha256").hexdigest()
            headers |= {"X-Drover-Timestamp": timestamp, "X-Drover-Signature": f"sha256={signature}"}
        return headers


def parse_retry_after(retry_after: str) -> timedelta | None:
    """Parse a Retry-After header, which holds a number of seconds or a date."""
    with suppress(ValueError, TypeError, OverflowError):
        if retry_after.strip().isdecimal():
            pause = timedelta(seconds=int(retry_after))
        else:
            pause = parsedate_to_datetime(retry_after) - datetime.now(UTC)
        return min(pause, _MAX_RETRY_AFTER) if pause > timedelta(0) else None
    return None


def _describe_error(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "its TLS certificate or handshake was refused"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "there is no such host"
    if isinstance(error, OSError) and (error.errno or 0) > 0:
        return os.strerror(error.errno or 0).lower()
    return type(error).__name__


def _read_variable(webhook: Webhook, setting: str) -> str:
    if (name := getattr(webhook, setting)) is None:
        return ""
    if not (value := os.environ.get(name, "").strip()):
        raise _variable_error(webhook, setting, "is not set")
    if not value.isprintable():
        raise _variable_error(webhook, setting, "holds a line break or another control character")
    return value


def _variable_error(webhook: Webhook, setting: str, problem: str) -> DroverError:
    """Return an error that omits the variable's name, because a token may have been pasted in its place."""
    return DroverError(Code.BAD_SETTINGS, f"Webhook {webhook.name}: the variable that `{setting}` names {problem}.")
