"""Posts alerts as Alertmanager and EventBridge do."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

DEPLOY = Path(__file__).parents[3] / "deploy"
STARTED = "2026-03-01T10:00:00.123456789Z"


@dataclass(frozen=True)
class AlertResponse:
    status: int
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class AlertSender:
    def __init__(self, session, token):
        self._session = session
        self.token = token

    @classmethod
    @asynccontextmanager
    async def to(cls, url, token):
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
            yield cls(session, token)

    async def post(self, source, body, headers=None, method="POST"):
        """Post the body with the token, unless `headers` are given. A list or a dict is sent as JSON."""
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        data = json_bytes(body) if isinstance(body, dict | list) else body
        return await self._request(method, f"/alerts/{source}", data=data, headers=headers)

    async def get(self, path):
        return await self._request("GET", path)

    async def _request(self, method, path, **options):
        async with self._session.request(method, path, **options) as response:
            return AlertResponse(response.status, await response.text())


def json_bytes(body):
    return json.dumps(body).encode()


def alertmanager_alert(node="gpu-7", *, labels=(), **more):
    """Return one alert of an Alertmanager group."""
    return {
        "status": "firing",
        "labels": {"alertname": "GpuXid", "node": node, **dict(labels)},
        "annotations": {"summary": "It fell off the bus."},
        "startsAt": STARTED,
        "endsAt": "0001-01-01T00:00:00Z",
        "fingerprint": f"f-{node}",
        **more,
    }


def alertmanager_group(*members, **more):
    return {"version": "4", "status": "firing", "groupKey": "{}", "truncatedAlerts": 0, "alerts": list(members), **more}


def eventbridge_event(kind, detail, **more):
    return {"version": "0", "id": "e-1", "detail-type": kind, "time": "2026-03-01T10:00:00Z", "detail": detail, **more}


def spot_warning(instance="i-0abc", **more):
    return eventbridge_event("EC2 Spot Instance Interruption Warning", {"instance-id": instance}, **more)
