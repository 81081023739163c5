"""Finds the proxy for an API server as kubectl does. Python's own rules support neither CIDR ranges nor `*.`."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def proxy_from_environment(server: str) -> str | None:
    """Return `HTTPS_PROXY` or `HTTP_PROXY`, unless the server is on loopback or `NO_PROXY` exempts it."""
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exempt = ["localhost", "127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(",")]
    proxy = _variable(f"{url.scheme}_proxy")
    if not proxy or any(_covers(entry.strip().removesuffix(f":{port}"), host) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return (os.environ.get(name.upper()) or os.environ.get(name, "")).strip()


def _covers(entry: str, host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return entry in ("*", host) or (bool(entry) and host.endswith(f".{entry}"))
