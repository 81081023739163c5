"""The baseline of the webhook's latency: a TLS server, with the same library, that refuses each eviction unread."""

import ssl
import sys

from aiohttp import web
from pydantic_core import from_json, to_json

from drover.servers.ports import LOOPBACK

READY = "listening"


async def _refuse(request: web.Request) -> web.Response:
    response = {"uid": from_json(await request.read())["request"]["uid"], "allowed": False, "status": {"code": 429}}
    answer = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=to_json(answer), content_type="application/json")


def main(port: str, cert_file: str, key_file: str) -> None:
    tls, app = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), web.Application()
    tls.load_cert_chain(cert_file, key_file)
    app.router.add_post("/{path:.*}", _refuse)
    web.run_app(
        app, host=LOOPBACK, port=int(port), ssl_context=tls, backlog=1024, print=lambda _: print(READY, flush=True)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
