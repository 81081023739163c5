"""Authenticates every request. Only the paths listed here are open, so a new route is protected by default."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

import structlog
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from drover.model.common.errors import Code, DroverError
from drover.model.common.text import printable, shorten
from drover.model.settings.server import ServerSettings
from drover.model.settings.users import Person
from drover.sign_in.proxy import person_from_proxy, read_proxy_secret
from drover.sign_in.sessions import cookie_name, verify_session_cookie
from drover.sign_in.tokens import TokenStore, UserToken

_ErrorHandler = Callable[[Request, DroverError], Awaitable[Response]]
SIGN_IN, SIGN_OUT, STATIC = "/sign-in", "/sign-out", "/static/"
NOT_SIGNED_IN_MESSAGE = "Nobody is signed in."
_UNGUARDED_PATHS = re.compile(r"/healthz|/readyz|/alerts/.*", re.DOTALL)  # alerts have a token of their own
_READ_METHODS = ("GET", "HEAD")
_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with `no-referrer`, a form's Origin would be `null`
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
log = structlog.get_logger()


def is_api_request(request: Request) -> bool:
    path: str = request.scope["path"]
    return path in ("/api", "/openapi.json", "/metrics") or path.startswith("/api/")


@contextmanager
def _hide_settings_errors() -> Iterator[None]:
    """Log the details of a settings error and raise a vague one, because the caller is not authenticated yet."""
    try:
        yield
    except DroverError as error:
        if error.code is not Code.BAD_SETTINGS:
            raise
        log.error("nobody can sign in", cause=error.cause, way_out=error.way_out)
        raise DroverError(error.code, "The server cannot read its sign-in settings.", "Its log says more.") from None


class WebAuthenticator:
    """Identifies the user who sent a request."""

    def __init__(self, settings: ServerSettings) -> None:
        """Raise if the tokens file or the proxy's secret cannot be read."""
        self.settings = settings
        self.tokens = TokenStore(settings.sign_in.tokens_file)
        self.tokens.load()
        if settings.sign_in.proxy:
            read_proxy_secret(settings.sign_in.proxy)

    def session_cookie_name(self, request: Request, *, secure: bool) -> str:
        port = re.search(r":([0-9]{1,5})$", request.headers.get("host", ""))
        return cookie_name(int(port[1]) if port else None, secure=secure)

    @property
    def https_only(self) -> bool:
        return (self.settings.url or "").startswith("https://")

    def find_token(self, secret: str) -> UserToken | None:
        with _hide_settings_errors():
            return self.tokens.find_by_secret(secret.strip())

    @_hide_settings_errors()
    def identify(self, request: Request) -> Person:
        headers, proxy = request.headers, self.settings.sign_in.proxy
        if proxy and (person := person_from_proxy(proxy, partial(_header_values, request))):
            return person
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            if token := self.tokens.find_by_secret(secret.strip()):
                return Person(name=token.name, role=token.role, proof="token")
            raise DroverError(Code.NOT_SIGNED_IN, "The token is wrong.", "Ask whoever runs Drover for one.")
        for secure in (True,) if self.https_only else (True, False):
            cookie = request.cookies.get(self.session_cookie_name(request, secure=secure))
            if cookie and (token := verify_session_cookie(cookie, self.tokens)):
                return Person(name=token.name, role=token.role, proof="session")
        raise DroverError(Code.NOT_SIGNED_IN, NOT_SIGNED_IN_MESSAGE, "Send `Authorization: Bearer TOKEN`.")

    def require_same_origin(self, request: Request) -> None:
        """Refuse a cross-site request, because a browser attaches Drover's or the proxy's cookies to it."""
        headers, is_read = request.headers, request.method in _READ_METHODS
        if site := headers.get("sec-fetch-site"):
            follows_a_link = is_read and headers.get("sec-fetch-dest") == "document" and not is_api_request(request)
            is_same_origin = site == "same-origin" or (is_read and site == "none") or follows_a_link
        elif origin := headers.get("origin"):
            is_same_origin = origin == self.settings.url or origin.partition("://")[2] == headers.get("host")
        else:  # A page cannot send JSON or a bearer token to another site unless that site allows it.
            is_json = headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"
            is_same_origin = is_read or is_json or headers.get("authorization", "").lower().startswith("bearer ")
        if not is_same_origin:
            way_out = "Use the console's own pages. Behind a proxy, set `server.url`."
            raise DroverError(Code.CROSS_SITE_REQUEST, "The request is not known to come from this site.", way_out)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, authenticator: WebAuthenticator, refuse: _ErrorHandler) -> None:
        self._app = app
        self._authenticator = authenticator
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if _UNGUARDED_PATHS.fullmatch(scope["path"]):
            await self._app(scope, receive, send)
            return
        request, code = Request(scope), None

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if request.method not in _READ_METHODS or code:
                    _log_request(request, message["status"], code)
            await send(message)

        try:
            self._authorise(request)
        except DroverError as error:
            code = error.code
            await (await self._refuse(request, error))(scope, receive, send_guarded)
        else:
            await self._app(scope, receive, send_guarded)

    def _authorise(self, request: Request) -> None:
        path, request.state.person = request.scope["path"], None
        if path.startswith(STATIC):
            return
        if path not in (SIGN_IN, SIGN_OUT):
            person = request.state.person = self._authenticator.identify(request)
            if request.method not in _READ_METHODS and not person.is_operator:
                cause = f"{person.name} is a viewer, and only an operator may plan or change anything."
                raise DroverError(Code.NOT_PERMITTED, cause, "Ask an operator.")
        self._authenticator.require_same_origin(request)


def _header_values(request: Request, name: str) -> list[str]:
    """Decode the values as UTF-8, which proxies send. The HTTP server has decoded them as Latin-1."""
    return [value.encode("latin-1").decode(errors="replace") for value in request.headers.getlist(name)]


def _log_request(request: Request, status: int, code: Code | None) -> None:
    """Log the request. An anonymous request's path is omitted, because it may hold a token by mistake."""
    person: Person | None = request.state.person
    path = shorten(printable(request.scope["path"]), 200) if person or request.scope["path"] == SIGN_IN else None
    log.info("request", method=request.method, path=path, status=status, by=person and person.name, refusal=code)
