"""A loopback server that receives Drover's notifications."""

import json
import time
from dataclasses import dataclass

from aiohttp import web

from drover.lab.waiting import until

SECRET_PATH = "/hooks/not-to-be-repeated"


@dataclass
class Call:
    at: float
    headers: dict
    body: bytes


class WebhookListener:
    """Replies with `answers` first, each a status or (status, headers), and then accepts every request."""

    def __init__(self, *answers):
        self.received = []  # These are the bodies of the accepted requests.
        self.calls = []
        self._answers = list(answers)

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.address = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = self.address + SECRET_PATH
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @property
    def webhooks(self):
        """Return the value for `start_worker(webhooks=...)`."""
        return json.dumps([{"name": "listener", "url": self.url}])

    def about(self, topic):
        return [body for body in self.received if body.get("topic") == topic]

    async def until_received(self, topic, timeout=30):
        """Wait for the first notification on the topic, and return it."""
        await until(lambda: self.about(topic), f"a message about {topic}", timeout=timeout)
        return self.about(topic)[0]

    async def _handle(self, request):
        self.calls.append(Call(time.monotonic(), {**request.headers, "path": request.path}, await request.read()))
        if not self._answers:
            self.received.append(await request.json())
            return web.Response(text="ok")
        answer = self._answers.pop(0)
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        return web.Response(status=status, headers=headers, text=f"Cannot POST {request.path}")
