"""Renders the templates, and defines their globals and filters. Everything that a template prints is escaped."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from drover.control.cached_read import CachedResult
from drover.control.cluster_watch import ClusterView
from drover.control.node_filter import Condition
from drover.control.operations import OperationView
from drover.model.common.durations import format_age
from drover.model.common.text import dollars, fingerprint, join_some, percent, printable
from drover.model.cutover.results import CutoverResult
from drover.model.defrag.results import DefragResult
from workers.web.auth import STATIC
from workers.web.console import available_actions, badges
from workers.web.dependencies import WebDependencies
from workers.web.statuses import HEADERS_BY_STATUS

MEDIA_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_MAX_WAIT_SECONDS = 0.1  # for Kubernetes or Temporal, before a recent cached result is shown instead
_CODE = re.compile(r"`([^`]+)`")


@dataclass(frozen=True)
class PageFrame:
    """The data for every page's header and banners: the state of the cluster, and the running operations."""

    cluster: ClusterView
    running: CachedResult[list[OperationView]]

    @classmethod
    async def load(cls, deps: WebDependencies) -> "PageFrame":
        return cls(*await deps.read_overview(_MAX_WAIT_SECONDS))

    @property
    def operations(self) -> list[OperationView]:
        return self.running.value or []

    @property
    def approvals(self) -> int:
        return sum(view.awaits_approval for view in self.operations)

    @property
    def breakers(self) -> dict[str, str]:
        return {group: slots.breaker.cause for group, slots in self.cluster.controls.budgets.items() if slots.breaker}


def render_page(request: Request, page: str, frame: PageFrame | None, status: int = 200, **context: Any) -> Response:
    shared = {"frame": frame, "person": request.state.person, "live": request.method == "GET"}
    html = _templates.get_template(f"{page}.html").render(shared | context)
    return Response(html.encode(errors="backslashreplace"), status, HEADERS_BY_STATUS.get(status), "text/html")


def see_other(address: str) -> Response:
    return Response(status_code=303, headers={"Location": address})


def page_url(*parts: str, **query: object) -> str:
    """Return the URL of a console page, without the query parameters that are empty."""
    given = {name: value for name, value in query.items() if value}
    path = "/" + "/".join(quote(part, safe="", errors="replace") for part in parts)
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


@cache
def read_static_file(name: str) -> bytes:
    return (files(__package__) / "static" / name).read_bytes()


@cache
def _asset_address(name: str) -> str:
    """Return a URL that changes with the file's content, so that browsers can cache the file forever."""
    return f"{STATIC}{name}?v={fingerprint(read_static_file(name).decode())}"


def _plain(text: object) -> str:
    return printable(str(text))


def _prose(text: object) -> Markup:
    """Escape the text, and show what is between backticks as code."""
    return Markup(_CODE.sub(r"<code>\1</code>", str(escape(_plain(text)))))


def _ago(moment: datetime) -> Markup:
    age = datetime.now(UTC) - moment
    text = re.sub("[0-9]+s$", "", format_age(age)) or format_age(age)  # Seconds are shown only in the first minute.
    return _time(moment, "just now" if age.total_seconds() < 1 else f"{text} ago")


def _time(moment: datetime, shown: str = "") -> Markup:
    exact = f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    stamp = moment.isoformat(timespec="seconds")
    return Markup('<time datetime="{}" title="{}">{}</time>').format(stamp, exact, shown or exact)


def _pairs(labels: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in labels.items())


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"url": page_url, "asset": _asset_address}
_templates.globals |= {"badges": badges, "actions": available_actions, "Condition": Condition}
_templates.filters |= {"prose": _prose, "plain": _plain, "some": join_some, "pairs": _pairs, "ago": _ago, "time": _time}
_templates.filters |= {"number": "{:,}".format, "percent": percent, "dollars": dollars}
_templates.filters |= {"as_cutover": CutoverResult.model_validate, "as_defrag": DefragResult.model_validate}
