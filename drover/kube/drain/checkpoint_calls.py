"""Asks a pod for a checkpoint over HTTP, only at the address that its kubelet reports."""

import aiohttp

from drover.kube.drain.pod_address import pod_url_host
from drover.model.cluster.objects import Pod
from drover.model.drain.pod_marks import CheckpointRequest

_CONNECT_SECONDS = 3


async def call_for_checkpoint(pod: Pod, request: CheckpointRequest, seconds: float) -> str:
    """Return "" once the checkpoint is written, or else what went wrong. No proxy or redirect is used."""
    try:
        host = pod_url_host(pod.address)
    except ValueError as error:
        return str(error)
    body = request.model_dump(mode="json", include={"id", "deadline"})
    url = f"http://{host}:{pod.preferences.port}{pod.preferences.path}"
    timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=False) as session,
            session.post(url, json=body, allow_redirects=False) as reply,
        ):
            return "" if reply.status in (200, 204) else f"it answered {reply.status}"
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
        return f"port {pod.preferences.port} cannot be reached"
    except (aiohttp.ClientError, TimeoutError):
        return "it gave no answer"
