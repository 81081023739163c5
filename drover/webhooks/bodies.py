"""Builds a notification's body in each webhook format."""

from html import escape
from typing import Any

from drover.model.common.notifications import OutgoingMessage
from drover.model.settings.webhooks import WebhookFormat

_MAX_SLACK_SECTION = 3000


def webhook_body(outgoing: OutgoingMessage, format: WebhookFormat) -> dict[str, Any]:
    if format is WebhookFormat.SLACK:
        return _slack_body(outgoing)
    fields = outgoing.message.model_dump(mode="json", exclude={"key"})
    return {"id": outgoing.id, **fields, "cluster": outgoing.cluster, "link": outgoing.link}


def _slack_body(outgoing: OutgoingMessage) -> dict[str, Any]:
    """Only Drover's own link is markup. Everything else may come from an alert, so it is sent as plain text."""
    message = outgoing.message
    texts = filter(None, (message.title, message.cause, message.way_out))
    blocks = [{"type": "section", "text": _plain_text(text)} for text in texts]
    facts = {"topic": message.topic, "node": message.node, "group": message.group, "cluster": outgoing.cluster}
    footer = [_plain_text(", ".join(f"{name}: {value}" for name, value in facts.items() if value))]
    if outgoing.link:
        footer.append({"type": "mrkdwn", "text": f"<{_escaped(outgoing.link)}|Open in Temporal>", "verbatim": True})
    return {
        "text": _escaped(message.title),  # for a phone's notification
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [*blocks, {"type": "context", "elements": footer}],
    }


def _plain_text(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text)[:_MAX_SLACK_SECTION], "emoji": False}


def _escaped(text: str) -> str:
    return escape(text, quote=False)
