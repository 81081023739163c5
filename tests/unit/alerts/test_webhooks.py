import hmac
import json
import socket
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from drover.model.common.errors import DroverError
from drover.model.common.notifications import Message, OutgoingMessage
from drover.model.settings.webhooks import Webhook, WebhookFormat
from drover.settings import load_settings
from drover.webhooks.bodies import webhook_body
from drover.webhooks.delivery import DeliveryFailed, WebhookEndpoint, parse_retry_after
from tests.support.servers.webhook_listener import SECRET_PATH, WebhookListener

HOSTILE = "<!channel> <https://example.com|*click*> & \x1b[2J"
URL = f"https://example.com{SECRET_PATH}"


def letter(text="Xid 79"):
    words = dict.fromkeys(("title", "cause", "way_out", "node", "group"), text)
    message = Message(key="k", topic="alert", at=datetime(2027, 1, 1, tzinfo=UTC), **words)
    return OutgoingMessage(id="one", message=message.sanitised(), cluster="drover", link="http://127.0.0.1:8233/w")


def test_alert_text_is_escaped_and_truncated_for_slack():
    body = webhook_body(letter(HOSTILE * 200), WebhookFormat.SLACK)
    *sections, footer = body["blocks"]
    *texts, link = [*(section["text"] for section in sections), *footer["elements"]]
    assert link["text"] == "<http://127.0.0.1:8233/w|Open in Temporal>"
    assert ({text["type"] for text in texts}, body["mrkdwn"]) == ({"plain_text"}, False)
    for text in (body["text"], *(text_object["text"] for text_object in texts)):
        assert ("&lt;!channel&gt;" in text, {"<", "\x1b"} & set(text), len(text) <= 3000) == (True, set(), True)


async def test_a_body_carries_its_token_and_a_signature_of_its_time_and_bytes(environment):
    async with WebhookListener() as listener:
        environment(HOOK=f" {listener.url}\n", TOKEN="dummy-token", KEY="dummy-key")
        await WebhookEndpoint.of(Webhook(name="a", urlEnv="HOOK", tokenEnv="TOKEN", secretEnv="KEY")).post(letter())
    [call] = listener.calls
    signed = hmac.new(b"dummy-key", call.headers["X-Drover-Timestamp"].encode() + b"." + call.body, "sha256")
    assert call.headers["X-Drover-Signature"] == f"sha256={signed.hexdigest()}"
    assert call.headers["Authorization"] == "Bearer dummy-token"
    assert listener.received[0].items() >= {"id": "one", "topic": "alert", "cause": "Xid 79"}.items()


@pytest.mark.parametrize(
    ("status", "again"), [(307, False), (401, False), (404, False), (408, True), (429, True), (503, True)]
)
async def test_only_a_transient_error_is_retried_and_no_redirect_is_followed(status, again):
    async with WebhookListener((status, {"Location": "/elsewhere"})) as listener:
        with pytest.raises(DeliveryFailed, match=f"^answered with status {status}") as raised:
            await WebhookEndpoint.of(Webhook(name="a", url=listener.url)).post(letter())
    assert (raised.value.retryable, len(listener.calls)) == (again, 1)


async def test_a_dead_webhooks_error_names_the_cause_and_not_the_url():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        recipient = WebhookEndpoint.of(Webhook(name="a", url=f"http://127.0.0.1:{deaf.getsockname()[1]}{SECRET_PATH}"))
        with pytest.raises(DeliveryFailed, match=r"^cannot be reached: connection refused$"):
            await recipient.post(letter())
    assert SECRET_PATH not in repr(recipient)


def test_retry_after_is_seconds_or_a_date_and_has_a_ceiling():
    assert [parse_retry_after(text) for text in ("7", "999999")] == [timedelta(seconds=7), timedelta(hours=1)]
    soon = format_datetime(datetime.now(UTC) + timedelta(minutes=2), usegmt=True)
    assert timedelta(minutes=1) < parse_retry_after(soon) <= timedelta(minutes=2)
    assert {parse_retry_after(text) for text in ("", "-1", "soon", "9" * 400, "Mon, 01 Jan 2001 00:00:00 GMT")} == {
        None
    }


@pytest.mark.parametrize(
    ("webhooks", "words"),
    [
        ([URL], r"`webhooks\[0\]`"),
        (URL, "`webhooks`"),
        ([{"name": "a"}], "needs either `url` or `url_env`"),
        ([{"name": URL, "url": URL}], "letters, digits"),
        ([{"name": "a", "url": URL.removeprefix("https://")}], "begins with http"),
        ([{"name": "a", "url_env": URL}], "not its value"),
        ([{"name": "a", "uri": URL}], "Did you mean url"),
        ([{"name": "a", "url": URL, "topics": "repairs"}], "repair-started"),
        ([{"name": "a", "url": URL}] * 2, "two are named a"),
        ([{"name": "a", "url_env": "UNSET"}], "Webhook a: the variable that `url_env` names is not set"),
        ([{"name": "a", "url_env": "NO_SCHEME"}], "does not hold an address"),
    ],
)
def test_a_mistake_in_the_settings_is_named_without_the_url(environment, webhooks, words):
    environment(DROVER_WEBHOOKS=json.dumps(webhooks), NO_SCHEME=SECRET_PATH)
    with pytest.raises(DroverError, match=words) as raised:
        list(map(WebhookEndpoint.of, load_settings().webhooks))
    assert SECRET_PATH not in str(raised.value)
