"""Reads the token that alert senders use, and finds it in a request."""

import base64
import hmac
import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from drover.alerts.request import AlertRequest, Unauthenticated
from drover.model.common.errors import Code, DroverError
from drover.model.health.agent_api import TOKEN_HEADER
from drover.model.settings.server import ALERT_TOKEN_VARIABLE

_FIX = f"Set {ALERT_TOKEN_VARIABLE} or `server.token_file` to a secret, such as one from `openssl rand -hex 32`."
_MAX_LENGTH = 1000


def read_alert_token(path: Path | None) -> str:
    """Read the token. It is read at each use, so that a rotated file takes effect."""
    token, origin = os.environ.get(ALERT_TOKEN_VARIABLE, "").strip(), ALERT_TOKEN_VARIABLE
    if not token and path:
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                token, origin = file.read(2 * _MAX_LENGTH).strip(), "`server.token_file`"
        except OSError as error:  # The message omits the path, which may be the token pasted by mistake.
            cause = f"Cannot read `server.token_file`: {error.strerror}."
            raise DroverError(Code.BAD_SETTINGS, cause, _FIX) from None
    if not token:
        raise DroverError(Code.BAD_SETTINGS, "There is no token for the senders of alerts.", _FIX)
    if not (len(token) <= _MAX_LENGTH and token.isascii() and token.isprintable()):
        raise DroverError(Code.BAD_SETTINGS, f"{origin} is not one line of ASCII, as a header must be.", _FIX)
    return token


def presented_tokens(request: AlertRequest) -> list[str]:
    """Return the tokens in the request: a bearer token or the password of any user, and an API key."""
    return [token for token in (_authorization(request), request.header(TOKEN_HEADER)) if token]


def require_token(request: AlertRequest, token: str) -> None:
    given = presented_tokens(request)
    if not any(tokens_match(text, token) for text in given):
        raise Unauthenticated(f"The token is {'wrong' if given else 'missing'}.", "Send `Authorization: Bearer TOKEN`.")


def tokens_match(given: str, secret: str) -> bool:
    """Compare in a time that reveals nothing about the secret, not even its length."""
    return hmac.compare_digest(*(sha256(text.encode(errors="backslashreplace")).digest() for text in (given, secret)))


def _authorization(request: AlertRequest) -> str:
    scheme, _, value = request.header("Authorization").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2]
    return value.strip() if scheme.lower() == "bearer" else ""
