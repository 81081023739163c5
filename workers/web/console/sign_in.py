"""The sign-in page, which exchanges a token for a session cookie, and signing out."""

import re

from fastapi import APIRouter, Request
from fastapi.responses import Response

from drover.model.settings.users import Person
from drover.sign_in.sessions import new_session_cookie
from workers.web.auth import SIGN_IN, SIGN_OUT, WebAuthenticator
from workers.web.bodies import read_form
from workers.web.console.rendering import render_page, see_other

routes = APIRouter()
_MAX_FORM_BYTES = 16 * 1024  # small, because anyone may send this form
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")  # to a browser, `//host` and `/\host` are other sites


def sign_in_page(request: Request, then: str, error: str = "", status: int = 401) -> Response:
    """Render the form. `then` is the page to open after signing in."""
    settings = request.app.state.authenticator.settings.sign_in
    return render_page(request, "sign_in", None, status, settings=settings, then=then, error=error, live=False)


@routes.get(SIGN_IN)
async def ask_for_token(request: Request) -> Response:
    return sign_in_page(request, "/", status=200)


@routes.post(SIGN_IN)
async def sign_in(request: Request) -> Response:
    auth: WebAuthenticator = request.app.state.authenticator
    sent = await read_form(request, _MAX_FORM_BYTES)
    then = str(sent.get("then", "")) if _LOCAL_PATH.fullmatch(str(sent.get("then", ""))) else "/"
    if not (token := auth.find_token(str(sent.get("token", "")))):
        return sign_in_page(request, then, "That is not one of this server's tokens.")
    request.state.person = Person(name=token.name, role=token.role, proof="session")
    secure = auth.https_only or request.headers.get("origin", "").startswith("https://")
    lifetime, response = auth.settings.sign_in.session, see_other(then)
    name, cookie = auth.session_cookie_name(request, secure=secure), new_session_cookie(token, lifetime)
    response.set_cookie(name, cookie, int(lifetime.total_seconds()), secure=secure, httponly=True, samesite="lax")
    return response


@routes.post(SIGN_OUT)
async def sign_out(request: Request) -> Response:
    auth: WebAuthenticator = request.app.state.authenticator
    response = see_other(SIGN_IN)
    for secure in (True, False):
        response.delete_cookie(auth.session_cookie_name(request, secure=secure), secure=secure, httponly=True)
    return response
