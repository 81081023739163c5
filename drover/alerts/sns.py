"""Receives EventBridge's events through SNS, which puts a signature inside the body of each message."""

import base64
import re
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

import aiohttp
import structlog
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from pydantic import AwareDatetime, BaseModel, TypeAdapter

from drover.alerts import aws
from drover.alerts.parsing import parse_json, parse_model, unusable_alert
from drover.alerts.request import AlertRequest, Unauthenticated
from drover.model.alerts.alert import Alert, AlertSource
from drover.model.common.errors import Code, DroverError

Fetch = Callable[[str], Awaitable[bytes]]

_NOTIFICATION_FIELDS = ("Message", "MessageId", "Subject", "Timestamp", "TopicArn", "Type")
_CONFIRMATION_FIELDS = ("Message", "MessageId", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type")
_MAX_AGE = timedelta(hours=2)  # SNS retries for one hour at most
_MAX_CACHED_KEYS = 32
_MAX_RESPONSE_BYTES = 64 * 1024
_TIMESTAMP: TypeAdapter[datetime] = TypeAdapter(AwareDatetime)
log = structlog.get_logger()


class _Envelope(BaseModel):
    Type: Literal["Notification", "SubscriptionConfirmation", "UnsubscribeConfirmation"]
    TopicArn: str
    MessageId: str
    Message: str
    Timestamp: str
    SignatureVersion: Literal["1", "2"]
    Signature: str
    SigningCertURL: str
    Subject: str | None = None
    SubscribeURL: str | None = None
    Token: str | None = None

    def signed_text(self) -> bytes:
        fields = self.model_dump(exclude_none=True)
        names = _NOTIFICATION_FIELDS if self.Type == "Notification" else _CONFIRMATION_FIELDS
        return "".join(f"{name}\n{fields[name]}\n" for name in names if name in fields).encode(errors="replace")


def is_signed(request: AlertRequest) -> bool:
    """Return whether SNS signed the request. A raw delivery is the bare event, and needs the token instead."""
    return bool(request.header("x-amz-sns-message-type")) and request.header("x-amz-sns-rawdelivery") != "true"


async def fetch(url: str) -> bytes:
    """GET the URL without following redirects. Errors omit the URL, because a confirmation URL holds a token."""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=3), trust_env=True) as session,
            session.get(url, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise DroverError(Code.CLOUD_UNAVAILABLE, f"SNS answered {response.status}.")
            body = b""
            while chunk := await response.content.read(_MAX_RESPONSE_BYTES - len(body)):
                body += chunk
            return body
    except (aiohttp.ClientError, TimeoutError) as error:
        raise DroverError(Code.CLOUD_UNAVAILABLE, f"SNS cannot be reached: {type(error).__name__}.") from None


class SnsReceiver:
    def __init__(self, topics: Sequence[str], fetch: Fetch) -> None:
        self._topics = topics
        self._fetch = fetch
        self._keys: dict[str, rsa.RSAPublicKey] = {}

    async def receive(self, request: AlertRequest) -> list[Alert]:
        if not self._topics:
            raise Unauthenticated("No SNS topic is allowed.", "List it in `server.sns_topics`.")
        envelope = await self._verify(await request.body())
        if envelope.Type == "SubscriptionConfirmation":
            await self._fetch(_require_sns_url(envelope.SubscribeURL or "", envelope.TopicArn, r"\?[-\w.:%&=]+"))
            log.info("subscription confirmed", topic=envelope.TopicArn)
        if envelope.Type != "Notification":
            return []
        try:
            return aws.parse_alerts(envelope.Message)
        except DroverError as error:  # A topic may carry any message, so this is not an error of SNS's.
            cause = f"An SNS message is no EventBridge event. {error.cause}"
            return [unusable_alert(AlertSource.AWS, cause, envelope.MessageId)]

    async def _verify(self, body: bytes) -> _Envelope:
        try:
            envelope = parse_model(_Envelope, parse_json(body))
            signature, sent = base64.b64decode(envelope.Signature), _TIMESTAMP.validate_python(envelope.Timestamp)
        except (DroverError, ValueError):
            raise Unauthenticated("The body is not a signed SNS message.") from None
        if envelope.TopicArn not in self._topics:
            raise Unauthenticated("That SNS topic is not allowed.", "List it in `server.sns_topics`.")
        if abs(datetime.now(UTC) - sent) > _MAX_AGE:
            raise Unauthenticated("The SNS message is stale.", "Check this machine's clock.")
        key = await self._public_key(_require_sns_url(envelope.SigningCertURL, envelope.TopicArn, r"[-\w]{1,200}\.pem"))
        digest = hashes.SHA1() if envelope.SignatureVersion == "1" else hashes.SHA256()
        try:
            key.verify(signature, envelope.signed_text(), padding.PKCS1v15(), digest)
        except InvalidSignature:
            raise Unauthenticated("The SNS signature is wrong.") from None
        return envelope

    async def _public_key(self, url: str) -> rsa.RSAPublicKey:
        """Return the signing key. The certificate is trusted because it comes from SNS's own host over TLS."""
        if known := self._keys.get(url):
            return known
        try:
            key = x509.load_pem_x509_certificate(await self._fetch(url)).public_key()
        except ValueError:
            key = None
        if not isinstance(key, rsa.RSAPublicKey):
            raise Unauthenticated("SigningCertURL holds no RSA certificate.")
        if len(self._keys) >= _MAX_CACHED_KEYS:
            self._keys.clear()
        self._keys[url] = key
        return key


def _require_sns_url(url: str, topic: str, rest: str) -> str:
    """Raise unless the URL is SNS's in the topic's region. A pattern for any region would match an S3 bucket `sns`."""
    root = f"https://sns.{topic.split(':')[3]}.amazonaws.com/"
    if not re.fullmatch(re.escape(root) + rest, url, re.ASCII):
        raise Unauthenticated(f"The SNS message names an address that is not SNS's own, under {root}.")
    return url
