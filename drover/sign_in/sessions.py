"""A browser's session: a name and an end, signed with that name's token.

So no server keeps it and each can check it, it does not give the token away, and it ends when the token is revoked.
"""

import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import timedelta

from drover.sign_in.tokens import TokenStore, UserToken


def cookie_name(port: int | None, *, secure: bool) -> str:
    """Cookies know no ports, and two clusters' consoles are often forwarded to one host."""
    return "__Host-" * secure + "drover-session" + f"-{port}" * bool(port)


def new_session_cookie(token: UserToken, lasts: timedelta) -> str:
    name = urlsafe_b64encode(token.name.encode()).decode().rstrip("=")
    claim = f"{name}.{int(time.time() + lasts.total_seconds())}"
    return f"{claim}.{_signature(token, claim)}"


def verify_session_cookie(cookie: str, tokens: TokenStore) -> UserToken | None:
    try:
        name, ends, signature = cookie.encode("ascii").decode().split(".")
        token, is_over = tokens.find_by_name(urlsafe_b64decode(f"{name}==").decode()), int(ends) <= time.time()
    except ValueError:
        return None
    return (
        token if token and not is_over and hmac.compare_digest(signature, _signature(token, f"{name}.{ends}")) else None
    )


def _signature(token: UserToken, claim: str) -> str:
    return hmac.new(token.secret.encode(), f"drover session {claim}".encode(), "sha256").hexdigest()
