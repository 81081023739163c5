"""A real admission webhook on loopback that refuses evictions, as some database operators do."""

import base64
import ssl
from contextlib import asynccontextmanager

from aiohttp import web

from drover.kube.client import ApiError
from drover.lab.manifests import workloads
from drover.servers.ports import LOOPBACK

_PROBE = "webhook-probe"


class EvictionWebhook:
    def __init__(self, message, status):
        self.denied = []
        self._refusal = {"code": status, "message": message}

    def allow(self):
        self._refusal = None

    async def review(self, request):
        review = (await request.json())["request"]
        if self._refusal and review["name"] != _PROBE:
            self.denied.append(review["name"])
        answer = {"uid": review["uid"], "allowed": not self._refusal, "status": self._refusal}
        return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer})


@asynccontextmanager
async def eviction_webhook(fleet, message, status):
    webhook, folder = EvictionWebhook(message, status), fleet.lab.folder
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder.certificate, folder.key)
    app = web.Application()
    app.router.add_post("/", webhook.review)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls).start()
        await fleet.create(_configuration(runner.addresses[0][1], folder.certificate.read_bytes(), fleet.namespace))
        await fleet.until(lambda: _is_consulted(fleet))
        yield webhook
    finally:
        await runner.cleanup()


async def _is_consulted(fleet):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": _PROBE}}
    try:
        await fleet.kube.create(f"{await fleet.path(workloads.pod(_PROBE))}/eviction", eviction, dryRun="All")
    except ApiError as error:
        return "denied the request" in error.message
    return False


def _configuration(port, authority, namespace):
    webhook = {
        "name": "evictions.lab.gpu-drover.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://{LOOPBACK}:{port}/", "caBundle": base64.b64encode(authority).decode()},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    return {**kind, "metadata": {"name": "evictions"}, "webhooks": [webhook]}
