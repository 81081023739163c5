"""A worker's liveness and readiness probes."""

import structlog
from aiohttp import web
from temporalio.client import Client
from temporalio.envconfig import ClientConnectConfig

from drover.kube.cache import ClusterCache
from drover.model.common.errors import DroverError
from drover.temporal.connection import config_if_changed, read_namespace_id
from workers.listener import PageHandler

log = structlog.get_logger()


class Probes:
    def __init__(self, config: ClientConnectConfig) -> None:
        self.serving: tuple[ClusterCache, Client] | None = None
        self._config = config

    def pages(self) -> dict[str, PageHandler]:
        return {"/healthz": self._alive, "/readyz": self._ready}

    async def _alive(self) -> web.Response:
        """Stay healthy in an outage, unless a renewed certificate is on disk, which only a restart would load."""
        if self.serving and config_if_changed(self._config):
            try:
                await read_namespace_id(self.serving[1])
            except DroverError as error:
                return _unavailable("a restart would load Temporal's new credentials", error)
        return web.Response(text="ok")

    async def _ready(self) -> web.Response:
        if not self.serving:
            return web.json_response({"code": "NotServing"}, status=503)
        cache, client = self.serving
        try:
            cache.require_current()
            await read_namespace_id(client)
        except DroverError as error:
            return _unavailable("not ready", error)
        return web.Response(text="ok")


def _unavailable(event: str, error: DroverError) -> web.Response:
    """Log the cause and return only its code, because anyone can call a probe and the cause names addresses."""
    log.warning(event, cause=error.cause, way_out=error.way_out)
    return web.json_response({"code": error.code}, status=503)
