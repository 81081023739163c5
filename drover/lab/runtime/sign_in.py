"""The lab's tokens, and its link that signs a browser in. The server itself never accepts a secret in a URL."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from secrets import token_urlsafe

import yaml
from aiohttp import web

from drover.lab.app_runner import app_runner
from drover.model.settings.users import Role
from drover.servers.ports import LOOPBACK, reserved_port
from drover.sign_in.sessions import cookie_name, new_session_cookie
from drover.sign_in.tokens import UserToken

_SESSION = timedelta(days=1)


def write_tokens(path: Path, *tokens: UserToken) -> None:
    path.touch(0o600)
    path.write_text(yaml.safe_dump({token.name: {"role": token.role.value, "token": token.secret} for token in tokens}))


def lab_token(role: Role, secret: str) -> UserToken:
    return UserToken(f"lab-{role}", role, secret)


@asynccontextmanager
async def sign_in_link(token: UserToken, server_port: int) -> AsyncIterator[str]:
    """Serve a link that sets the session cookie. This works because browsers share a host's cookies between ports."""
    key = token_urlsafe(18)

    async def sign_in(request: web.Request) -> web.Response:
        if not hmac.compare_digest(request.match_info["key"].encode(errors="replace"), key.encode()):
            return web.Response(status=404, text="That is not this lab's link. `drover lab up` prints it again.")
        response = web.Response(status=303, headers={"Location": f"http://{LOOPBACK}:{server_port}/"})
        name = cookie_name(server_port, secure=False)
        response.set_cookie(name, new_session_cookie(token, _SESSION), httponly=True, samesite="Lax")
        return response

    app = web.Application()
    app.router.add_get("/{key}", sign_in)
    async with app_runner(app) as runner:
        with reserved_port() as port:
            await web.TCPSite(runner, LOOPBACK, port, reuse_address=True).start()
            yield f"http://{LOOPBACK}:{port}/{key}"
