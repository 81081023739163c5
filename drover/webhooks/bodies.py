"""A message as each format has it."""

from html import escape
from typing import Any

from drover.model.common.notifications import OutgoingMessage
from drover.model.settings.webhooks import WebhookFormat

_SLACK_SECTION = 3000


def webhook_body(letter: OutgoingMessage, format: WebhookFormat) -> dict[str, Any]:
    if format is WebhookFormat.SLACK:
        return _for_slack(letter)
    fields = letter.message.model_dump(mode="json", exclude={"key"})
    return {"id": letter.id, **fields, "cluster": letter.cluster, "link": letter.link}


def _for_slack(letter: OutgoingMessage) -> dict[str, Any]:
    """Only our own link is markup. Everything else may be an alert's words, and goes as plain text."""
    message = letter.message
    blocks: list[dict[str, Any]] = [
        {"type": "section", "text": _plain(text)} for text in (message.title, message.cause, message.way_out) if text
    ]
    facts = {"topic": message.topic, "node": message.node, "group": message.group, "cluster": letter.cluster}
    footer = [_plain(", ".join(f"{name}: {value}" for name, value in facts.items() if value))]
    if letter.link:
        footer.append({"type": "mrkdwn", "text": f"<{_escaped(letter.link)}|Open in Temporal>", "verbatim": True})
    return {
        "text": _escaped(message.title),  # for a phone's notification
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [*blocks, {"type": "context", "elements": footer}],
    }


def _plain(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text)[:_SLACK_SECTION], "emoji": False}


def _escaped(text: str) -> str:
    return escape(text, quote=False)
