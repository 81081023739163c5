"""Tests how alert senders are authenticated.

No request leaves the machine: a test function supplies the SNS certificate.
"""

import base64
import hmac
import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from drover.alerts import sns
from drover.alerts.request import AlertRequest, Unauthenticated
from drover.alerts.sources import build_receivers
from drover.alerts.tokens import read_alert_token
from drover.model.common.errors import DroverError
from drover.settings import Settings
from tests.support.clients.alert_senders import alertmanager_alert, alertmanager_group, json_bytes, spot_warning

TOKEN, AGENTS_TOKEN = "the-senders-dummy-token", "the-agents-dummy-token"
TOPIC = "arn:aws:sns:us-east-1:111122223333:gpu"
SNS = "https://sns.us-east-1.amazonaws.com/"
CERTIFICATE = f"{SNS}SimpleNotificationService-0a.pem"
KEY = rsa.generate_private_key(65537, 2048)
BODIES = {
    "alertmanager": alertmanager_group(alertmanager_alert()),
    "grafana": alertmanager_group(alertmanager_alert()),
    "aws": spot_warning(),
    "generic": {"node": "gpu-7"},
}


class Door:
    def __init__(self, settings):
        self.fetched, self.bodies_read = [], 0
        self._receivers = build_receivers(settings, self._review, self._fetch)

    async def _review(self, token, audience):
        """None of these tests' tokens is a service account's."""

    async def knock(self, source, body, headers):
        async def read():
            self.bodies_read += 1
            return json_bytes(body)

        return await self._receivers[source](
            AlertRequest({name.lower(): value for name, value in headers.items()}, read)
        )

    async def from_sns(self, message):
        return await self.knock("aws", message, {"x-amz-sns-message-type": "Notification"})

    async def _fetch(self, url):
        self.fetched.append(url)
        name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.now(UTC)
        builder = x509.CertificateBuilder(name, name, KEY.public_key(), 1, now, now + timedelta(days=1))
        return builder.sign(KEY, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


@pytest.fixture
def door(environment, tmp_path):
    environment(DROVER_ALERT_TOKEN=TOKEN)
    (tmp_path / "agents").write_text(AGENTS_TOKEN)
    return Door(Settings(server={"sns_topics": TOPIC}, agent={"token_file": tmp_path / "agents"}))


def basic(text):
    return {"Authorization": f"Basic {base64.b64encode(text.encode()).decode()}"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("source", BODIES)
async def test_the_token_is_accepted_as_a_bearer_token_a_password_or_an_api_key(door, source):
    for headers in (bearer(TOKEN), basic(f"anyone:{TOKEN}"), {"X-Drover-Token": TOKEN}):
        [alert] = await door.knock(source, BODIES[source], headers)
        assert (alert.source, alert.unusable) == (source, "")


@pytest.mark.parametrize("source", BODIES)
async def test_without_the_token_the_body_is_not_read(door, source):
    wrong = [bearer(token) for token in ("", TOKEN[:-1], TOKEN + "é", AGENTS_TOKEN)]
    for headers in ({}, *wrong, basic(f"{TOKEN}:"), {"Authorization": "Basic é"}, {"Authorization": TOKEN}):
        with pytest.raises(Unauthenticated, match=r"token is (wrong|missing)"):
            await door.knock(source, BODIES[source], headers)
    assert door.bodies_read == 0


async def test_only_the_agents_token_reports_as_an_agent(door):
    assert (await door.knock("agent", {"node": "gpu-7"}, bearer(AGENTS_TOKEN)))[0].source == "agent"
    for receiver in (door, Door(Settings())):
        with pytest.raises(Unauthenticated):
            await receiver.knock("agent", {"node": "gpu-7"}, bearer(TOKEN))


def test_a_token_file_is_reread_and_a_bad_one_is_named_but_not_shown(environment, tmp_path):
    file = tmp_path / "pasted-secret"
    with pytest.raises(DroverError, match="Cannot read") as raised:
        read_alert_token(file)
    assert file.name not in str(raised.value)
    for text in ("one", "two"):
        file.write_text(f"\ufeff{text}\r\n")
        assert read_alert_token(file) == text
    for text, cause in {" \n": "no token", "one\ntwo": "not one line"}.items():
        file.write_text(text)
        with pytest.raises(DroverError, match=cause):
            read_alert_token(file)


def signed_by_grafana(body, age=0, key=TOKEN):
    stamp = str(int(time.time()) - age)
    signature = hmac.new(key.encode(), stamp.encode() + b":" + json_bytes(body), "sha256").hexdigest()
    return {"X-Grafana-Alerting-Signature": signature, "X-Grafana-Alerting-Timestamp": stamp}


async def test_grafanas_signature_covers_the_body_and_a_recent_time(door):
    body = BODIES["grafana"]
    assert len(await door.knock("grafana", body, signed_by_grafana(body, age=60))) == 1
    for headers, cause in (
        (signed_by_grafana(alertmanager_group()), "is wrong"),
        (signed_by_grafana(body, key="another"), "is wrong"),
        (signed_by_grafana(body, age=400), "300 s from now"),
        (signed_by_grafana(body, age=-400), "300 s from now"),
        (signed_by_grafana(body, age=400) | {"X-Grafana-Alerting-Timestamp": str(int(time.time()))}, "is wrong"),
        (signed_by_grafana(body) | {"X-Grafana-Alerting-Timestamp": ""}, "no timestamp"),
    ):
        with pytest.raises(Unauthenticated, match=cause):
            await door.knock("grafana", body, headers)


def signed_by_sns(version="2", url=CERTIFICATE, **fields):
    usual = {"Type": "Notification", "MessageId": "m-1", "TopicArn": TOPIC, "Message": json.dumps(spot_warning())}
    fields = usual | {"Timestamp": datetime.now(UTC).isoformat()} | fields
    text = "".join(f"{name}\n{value}\n" for name, value in sorted(fields.items()))
    signature = KEY.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256() if version == "2" else hashes.SHA1())
    proof = {"SignatureVersion": version, "Signature": base64.b64encode(signature).decode(), "SigningCertURL": url}
    return fields | proof


async def test_a_signed_sns_message_needs_no_token_and_its_certificate_is_fetched_once(door):
    for message in (signed_by_sns("1"), signed_by_sns("2", Subject="é"), signed_by_sns() | {"Subject": None}):
        assert (await door.from_sns(message))[0].label("notice") == "spot"
    assert "no EventBridge event" in (await door.from_sns(signed_by_sns(Message="hello")))[0].unusable
    assert door.fetched == [CERTIFICATE]
    with pytest.raises(Unauthenticated, match="signature is wrong"):
        await door.from_sns(signed_by_sns() | {"Message": json.dumps(spot_warning("i-other"))})


async def test_nothing_is_fetched_for_another_topic_or_from_anywhere_but_sns(door):
    elsewhere = (
        "http://sns.us-east-1.amazonaws.com/a.pem",
        "https://sns.us-east-1.amazonaws.com.example.invalid/a.pem",
        "https://sns.us-east-1.amazonaws.com@example.invalid/a.pem",
        "https://sns.us-east-1.amazonaws.com:8443/a.pem",
        "https://sns.s3-us-west-2.amazonaws.com/a.pem",
        f"{SNS}?Action=Other&x=.pem",
    )
    for message, cause in (
        *((signed_by_sns(url=url), "not SNS's own") for url in elsewhere),
        (signed_by_sns(TopicArn=TOPIC.replace("1111", "9999")), "topic is not allowed"),
        (signed_by_sns(Timestamp="2020-01-01T00:00:00.000Z"), "stale"),
        (signed_by_sns(version="3"), "not a signed SNS message"),
        (spot_warning(), "not a signed SNS message"),
    ):
        with pytest.raises(Unauthenticated, match=cause):
            await door.from_sns(message)
    assert door.fetched == []


async def test_a_subscription_is_confirmed_only_at_sns(door):
    def confirmation(url):
        return signed_by_sns(Type="SubscriptionConfirmation", Token="t", SubscribeURL=url)

    url = f"{SNS}?Action=ConfirmSubscription&TopicArn={TOPIC}&Token=t"
    with pytest.raises(Unauthenticated, match="not SNS's own"):
        await door.from_sns(confirmation("https://example.invalid/?Token=t"))
    assert await door.from_sns(confirmation(url)) == []
    assert door.fetched == [CERTIFICATE, url]


async def test_the_fetcher_follows_no_redirect_and_reads_no_endless_answer(environment):
    async def answer(request):
        if request.path == "/moved":
            raise web.HTTPFound("/long")
        return web.Response(body=b"x" * 1_000_000)

    app = web.Application()
    app.router.add_get("/{any}", answer)
    async with TestServer(app) as server:
        assert len(await sns.fetch(str(server.make_url("/long")))) == 64 * 1024
        with pytest.raises(DroverError, match="answered 302"):
            await sns.fetch(str(server.make_url("/moved")))
