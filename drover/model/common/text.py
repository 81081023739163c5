"""Formats text for people, and makes users' own text safe to show."""

import json
import re
from collections.abc import Sequence
from hashlib import sha256

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"([\\`*_\[\]<>#|~&!]|:(?=//)|(?<=www)\.|-(?=-)|(?<=-)-)")
# Temporal's UI would turn these into a link or a fraction, and shows a backslash before them. No escape
# keeps it from curling quotes.
_TYPESET = re.compile(r"@|(?<=\d)/(?=\d)")
_SUMMARY_BYTES = 350  # the server's 400 include the payload's header


def printable(text: str) -> str:
    """Return the text as one line, with the characters that a terminal would act on escaped."""
    return _CONTROL.sub(lambda found: " " if found[0] in "\t\r\n" else ascii(found[0])[1:-1], text)


def as_markdown(text: str) -> str:
    return _TYPESET.sub(lambda found: f"&#{ord(found[0])};", _MARKDOWN.sub(r"\\\1", printable(text)))


def as_summary(text: str) -> str:
    """Return the text as Markdown that is short enough for a Temporal summary."""
    while len(json.dumps(as_markdown(text))) > _SUMMARY_BYTES:
        text = shorten(text, min(len(text) - 10, _SUMMARY_BYTES))
    return as_markdown(text)


def pluralise(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def join_some(names: Sequence[str], most: int = 5, separator: str = ", ", total: int = 0) -> str:
    """Join the first few names and count the rest. Give `total` if `names` is itself only part of a longer list."""
    rest = max(total, len(names)) - len(names[:most])
    return separator.join(names[:most]) + (f" and {rest} more" if rest else "")


def shorten(text: str, most: int = 400) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def dollars(amount: float | None) -> str:
    return "-" if amount is None else f"${amount:,.{3 if 0 < amount < 0.1 else 2}f}"


def percent(share: float | None) -> str:
    """Format a share, without ever rounding it to 0% or 100%."""
    return "-" if share is None else f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def fingerprint(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:10]


def as_sentence(text: str) -> str:
    return text.rstrip(". ") + "."
