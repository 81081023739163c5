"""The four formats that AWS's services use for requests, replies and errors."""

import json
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from aiohttp import web

from drover.kube.client import Json

_XML_SERVICES = ("autoscaling", "ec2", "sts")


class AwsApiError(Exception):
    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.code, self.message, self.status = code, message, status


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_form(body: bytes) -> Json:
    """Parse `Filter.1.Value.2=x` and `Tags.member.1.Key=x` into nested lists and objects. Every value is a string."""
    tree: Json = {}
    for name, value in parse_qsl(body.decode(errors="replace"), keep_blank_values=True):
        *path, leaf = [part for part in name.split(".") if part != "member"] or [name]
        branch = tree
        for part in path:
            branch = branch.setdefault(part, {})
        branch[leaf] = value
    return {key: _with_lists(value) for key, value in tree.items()}


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if all(key.isdecimal() for key in tree):
        return [_with_lists(tree[key]) for key in sorted(tree, key=int)]
    return {key: _with_lists(value) for key, value in tree.items()}


def success_response(service: str, action: str, result: Json) -> web.Response:
    if service == "ec2":
        return _xml({f"{action}Response": result}, "item")
    if service in _XML_SERVICES:
        return _xml({f"{action}Response": {f"{action}Result": result}})
    return web.json_response({key: value for key, value in result.items() if value is not None})


def error_response(service: str, error: AwsApiError) -> web.Response:
    fields, status = {"Code": error.code, "Message": error.message}, error.status
    if service == "ec2":
        return _xml({"Response": {"Errors": {"Error": fields}}}, status=status)
    if service in _XML_SERVICES:
        return _xml({"ErrorResponse": {"Error": fields}}, status=status)
    if service == "eks":
        return web.json_response({"message": error.message}, status=status, headers={"x-amzn-errortype": error.code})
    text = json.dumps({"__type": error.code, "Message": error.message})
    return web.Response(text=text, status=status, content_type="application/x-amz-json-1.1")


def _xml(document: Json, item: str = "member", status: int = 200) -> web.Response:
    def render(value: Any) -> str:
        if isinstance(value, dict):
            return "".join(f"<{key}>{render(child)}</{key}>" for key, child in value.items() if child is not None)
        if isinstance(value, list):
            return "".join(f"<{item}>{render(child)}</{item}>" for child in value)
        return str(value).lower() if isinstance(value, bool) else escape(str(value))

    return web.Response(text=render(document), status=status, content_type="text/xml")
