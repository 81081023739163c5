"""Exchanges a token for a session."""

import re

from fastapi import APIRouter, Request
from fastapi.responses import Response

from drover.model.settings.users import Person
from drover.sign_in.sessions import new_session_cookie
from workers.web.auth import SIGN_IN, SIGN_OUT, WebAuthenticator
from workers.web.bodies import read_form
from workers.web.console.rendering import render_page, see_other

routes = APIRouter()
_LARGEST = 16 * 1024  # anyone may send it
_OWN_PAGE = re.compile(r"/(?![/\\])[!-\[\]-~]*")  # to a browser, `//host` and `/\host` are other sites


def sign_in_page(request: Request, then: str, fault: str = "", status: int = 401) -> Response:
    door: WebAuthenticator = request.app.state.door
    return render_page(request, "sign_in", None, status, ways=door.settings.sign_in, then=then, fault=fault, live=False)


@routes.get(SIGN_IN)
async def ask_for_token(request: Request) -> Response:
    return sign_in_page(request, "/", status=200)


@routes.post(SIGN_IN)
async def sign_in(request: Request) -> Response:
    door: WebAuthenticator = request.app.state.door
    sent = await read_form(request, _LARGEST)
    then = str(sent.get("then", "")) if _OWN_PAGE.fullmatch(str(sent.get("then", ""))) else "/"
    if not (token := door.find_token(str(sent.get("token", "")))):
        return sign_in_page(request, then, "That is not one of this server's tokens.")
    request.state.person = Person(name=token.name, role=token.role, proof="session")
    secure, lasts = door.https_only or _came_by_tls(request), door.settings.sign_in.session
    answer, name, seconds = (
        see_other(then),
        door.session_cookie_name(request, secure=secure),
        int(lasts.total_seconds()),
    )
    answer.set_cookie(name, new_session_cookie(token, lasts), seconds, secure=secure, httponly=True, samesite="lax")
    return answer


@routes.post(SIGN_OUT)
async def sign_out(request: Request) -> Response:
    door: WebAuthenticator = request.app.state.door
    answer = see_other(SIGN_IN)
    for secure in (True, False):
        answer.delete_cookie(door.session_cookie_name(request, secure=secure), secure=secure, httponly=True)
    return answer


def _came_by_tls(request: Request) -> bool:
    return request.headers.get("origin", "").startswith("https://")
