"""Browser sessions. The cookie holds a name and an expiry time, signed with that name's token.

Any server can verify a session without storing it. The cookie hides the token, and stops working when it is revoked.
"""

import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import timedelta

from drover.sign_in.tokens import TokenStore, UserToken


def cookie_name(port: int | None, *, secure: bool) -> str:
    """Return a name with the port in it. Cookies ignore ports, and two consoles are often forwarded to one host."""
    return f"{'__Host-' if secure else ''}drover-session{f'-{port}' if port else ''}"


def new_session_cookie(token: UserToken, lifetime: timedelta) -> str:
    name = urlsafe_b64encode(token.name.encode()).decode().rstrip("=")
    claim = f"{name}.{int(time.time() + lifetime.total_seconds())}"
    return f"{claim}.{_signature(token, claim)}"


def verify_session_cookie(cookie: str, tokens: TokenStore) -> UserToken | None:
    try:
        name, expiry, signature = cookie.encode("ascii").decode().split(".")
        token, expired = tokens.find_by_name(urlsafe_b64decode(f"{name}==").decode()), int(expiry) <= time.time()
    except ValueError:
        return None
    is_valid = token and not expired and hmac.compare_digest(signature, _signature(token, f"{name}.{expiry}"))
    return token if is_valid else None


def _signature(token: UserToken, claim: str) -> str:
    return hmac.new(token.secret.encode(), f"drover session {claim}".encode(), "sha256").hexdigest()
