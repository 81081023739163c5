"""The HTTP server for alerts, the console and the API. It is stateless, so any number of replicas may run.

It accepts alerts while the cluster is unreachable, except the agents' reports, whose tokens the API server verifies.
With assisted drains, it also answers the webhook on evictions, on a port of its own.
"""

import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import structlog
import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse, PlainTextResponse, Response

from drover.alerts.sources import build_receivers
from drover.alerts.tokens import read_alert_token
from drover.control.cluster_watch import ClusterWatch
from drover.control.evictions import EvictionReviewer
from drover.control.temporal_connection import TemporalConnection
from drover.model.common.errors import DroverError
from drover.model.health.agent_api import MIN_TOKEN_LENGTH
from drover.settings import Settings
from drover.temporal.outbox import AlertOutbox
from drover.temporal.router import RouterClient
from workers.process import cannot_listen_error, on_stop_signal
from workers.web.alert_routes import alert_routes
from workers.web.dependencies import REQUEST_TIMEOUT_SECONDS, WebDependencies
from workers.web.evictions import answering_evictions
from workers.web.site import add_site
from workers.web.webhook_credentials import WebhookCredentials

_BACKLOG = 4096  # A whole fleet may connect at once.
log = structlog.get_logger()


def create_app(settings: Settings, temporal: TemporalConnection, cluster: ClusterWatch) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    async def router() -> RouterClient:
        return RouterClient(await temporal.client(), settings.task_queue)

    receivers = build_receivers(settings, cluster.review_token)
    app.include_router(alert_routes(receivers, AlertOutbox(router), settings.server.max_body))

    @app.get("/healthz")
    async def alive() -> Response:
        return PlainTextResponse("ok")

    @app.get("/readyz")
    async def ready() -> Response:
        try:
            await temporal.check()
        except DroverError as error:  # Anyone can call a probe, so the address goes only to the log.
            log.warning("not ready", cause=error.cause, way_out=error.way_out)
            return JSONResponse({"code": error.code}, 503)
        return PlainTextResponse("ok")

    add_site(app, WebDependencies(settings, temporal, cluster))
    return app


async def serve(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests in progress."""
    if len(read_alert_token(settings.server.token_file)) < MIN_TOKEN_LENGTH:
        log.warning(f"the token has fewer than {MIN_TOKEN_LENGTH} characters, and could be guessed")
    cluster, has_sign_in = ClusterWatch(settings), settings.server.sign_in.is_configured
    if not has_sign_in:
        log.info("the console and the API let nobody in, until `server.sign_in` is set")
    temporal = TemporalConnection(settings)
    config = uvicorn.Config(
        create_app(settings, temporal, cluster),
        http="h11",  # This implementation limits the size of headers.
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,  # A sender may put a secret in its URL.
        server_header=False,
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_keep_alive=75,  # This outlasts a load balancer's, which would otherwise use a closed connection.
        timeout_graceful_shutdown=REQUEST_TIMEOUT_SECONDS + 2,  # No request waits longer than this.
    )
    with _listening("server", settings.server.listen, settings.server.port, "--listen or --port") as listener:
        server = _Server(config)
        on_stop_signal(lambda: setattr(server, "should_exit", True))
        address, port = listener.getsockname()[:2]
        watches = has_sign_in or settings.assist_drains.enabled
        async with cluster.running(watches=watches), _assisting_drains(settings, cluster, temporal):
            log.info("server ready", listen=address, port=port, task_queue=settings.task_queue)
            await server.serve([listener])
    log.info("server stopped")


@asynccontextmanager
async def _assisting_drains(
    settings: Settings, cluster: ClusterWatch, temporal: TemporalConnection
) -> AsyncIterator[None]:
    own = settings.assist_drains
    if not own.enabled:
        yield
        return
    credentials, reviewer = WebhookCredentials(own), EvictionReviewer(settings, cluster, temporal)
    with _listening("eviction webhook", settings.server.listen, own.port, "`assist_drains.port`") as listener:
        async with reviewer.running(), answering_evictions(listener, credentials, reviewer.review):
            log.info("answering the webhook on evictions", port=listener.getsockname()[1])
            yield


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Skip uvicorn's own handler, which raises the signal again and makes a clean stop look like a kill."""
        yield


def _listening(who: str, host: str, port: int, options: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError, ValueError) as error:
        raise cannot_listen_error(who, host, port, error, options) from None
    # Connections inherit it. Without it, each answer's body waits 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
