"""Tests what passes between the real API server and the webhook's listener. tests/unit/web has the listener's cases."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest

from activities.views.doctor_eviction_webhook import diagnose_eviction_webhook
from drover.control.evictions import Eviction, Verdict
from drover.kube.client import ApiError, KubeClient
from drover.kube.eviction_webhook.certificates import LIFETIME, self_signed
from drover.kube.eviction_webhook.configuration import probe
from drover.lab.manifests import workloads
from drover.model.common import marks
from drover.servers.ports import LOOPBACK
from drover.settings import Settings
from tests.support.servers.webhook_in_process import webhook_in_process
from tests.support.shared_lab import DROVER_NAMESPACE
from workers.loops.eviction_webhook import EvictionWebhookLoop


async def evict(kube, namespace, name, version="policy/v1", options=None, **query):
    """Return the error that the eviction ends in, if it does."""
    body = {"apiVersion": version, "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options}
    try:
        await kube.create(f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", body, **query)
    except ApiError as error:
        return error
    return None


async def test_the_api_server_sends_other_tools_evictions_and_passes_the_verdict_on(fleet, tmp_path):
    webhook, here = await fleet.enter(webhook_in_process(tmp_path)), fleet.namespace
    await webhook.lab_webhook.register(fleet.kube)
    await fleet.apply(workloads.deployment("llm"))
    pod = await fleet.pod("llm")

    webhook.verdict = Verdict(allowed=False, code=429, message="Drover is moving it.")
    refusal = await evict(fleet.kube, here, pod.name, options={"preconditions": {"uid": pod.uid}})
    assert (refusal.status, refusal.reason) == (429, "TooManyRequests")
    assert refusal.message == 'admission webhook "evictions.gpu-drover.io" denied the request: Drover is moving it.'
    webhook.verdict = Verdict(allowed=False, code=404, message="It has moved.")
    refusal = await evict(fleet.kube, here, "moved", "policy/v1beta1")
    assert (refusal.status, refusal.reason, refusal.message.endswith("It has moved.")) == (404, "NotFound", True)
    webhook.verdict = Verdict()
    assert await evict(fleet.kube, here, pod.name, dryRun="All") is None
    await fleet.kubectl("drain", pod.node, "--dry-run=server", "--ignore-daemonsets")
    plain, dry_run = Eviction(here, "moved", user="admin"), Eviction(here, pod.name, user="admin", dry_run=True)
    assert webhook.reviewed == [Eviction(here, pod.name, pod.uid, "admin"), plain, dry_run, dry_run]

    webhook.reviewed.clear()
    await fleet.add_namespace(opted_out := f"{here}-off", {marks.ASSIST_DRAINS: "off"})
    await fleet.add_namespace(of_aks := f"{here}-aks", {"kubernetes.azure.com/managedby": "aks"})
    for namespace in ("kube-system", DROVER_NAMESPACE, opted_out, of_aks):
        assert (await evict(fleet.kube, namespace, "absent")).status == 404
    async with KubeClient.from_kubeconfig(str(fleet.lab.folder.worker_kubeconfig)) as worker:
        assert await evict(worker, here, pod.name, dryRun="All") is None
        assert await probe(worker, webhook.lab_webhook.configuration()) == webhook.credentials.current.valid_until
    assert webhook.reviewed == []


async def test_doctor_and_the_gauges_follow_a_webhook_to_its_end(fleet, tmp_path, monkeypatch, request):
    async def findings(enabled=True):
        found = await diagnose_eviction_webhook(fleet.kube, Settings(assist_drains={"enabled": enabled}))
        return " ".join(f"{symptom.state}: {symptom.detail}" for symptom in found)

    async def until_gauges(*values):
        await fleet.until(lambda: tuple(family.samples[0].value for family in loop.gauges()) == values)

    for interval in ("_RENEW_SECONDS", "_PROBE_SECONDS"):
        monkeypatch.setattr(f"workers.loops.eviction_webhook.{interval}", 0.1)
    loop = EvictionWebhookLoop(fleet.kube, Settings(assist_drains={"enabled": True}, cleanup_interval="1h"))
    request.addfinalizer(asyncio.create_task(loop.run()).cancel)
    await fleet.until(lambda: findings(enabled=False), lambda found: not found)
    assert "failed: The webhook gpu-drover-evictions is not registered" in await findings()
    async with webhook_in_process(tmp_path) as webhook:
        own, renewed = webhook.settings, [webhook.lab_webhook.certificate, webhook.settings.key_file.read_text()]
        ageing = self_signed([LOOPBACK], datetime.now(UTC) - LIFETIME + timedelta(days=3))

        def serve(certificate, key):
            own.cert_file.write_text(certificate)
            own.key_file.write_text(key)
            webhook.credentials.reload()

        serve(*ageing)
        await replace(webhook.lab_webhook, certificate=ageing[0] + renewed[0]).register(fleet.kube)
        assert "warning: The webhook's certificate expires on" in await findings()
        serve(*renewed)
        assert "ok: The webhook answers" in await findings()
        await until_gauges(1, webhook.credentials.current.valid_until.timestamp())
    assert "failed: The webhook gpu-drover-evictions is registered but does not answer" in await findings(enabled=False)
    await until_gauges(0)
    demanding = Settings(assist_drains={"enabled": True, "client_ca_file": own.cert_file})
    [symptom] = await diagnose_eviction_webhook(fleet.kube, demanding)
    assert "must present a certificate from `client_ca_file`" in symptom.way_out


async def test_the_server_checks_a_namespaces_opt_out_too(fleet):
    """The registration's selector lacks this spelling, so the API server asks."""
    await fleet.apply(workloads.deployment("llm"))
    await fleet.kubectl("label", "namespace", fleet.namespace, f"{marks.ASSIST_DRAINS}=oFF")
    pod = await fleet.pod("llm")
    await fleet.assist_drains()
    assert await evict(fleet.kube, fleet.namespace, pod.name) is None


async def test_only_the_webhooks_port_answers_and_evictions_pass_once_the_server_is_dead(fleet):
    await fleet.without_shared_worker()
    server = await fleet.assist_drains()
    secret = server.webhook.settings.secret_file.read_text()
    async with aiohttp.request("POST", f"{server.url}/evictions/{secret}", json={}) as answer:
        assert answer.status in (401, 404)
    with pytest.raises(aiohttp.ClientError):
        await aiohttp.request("POST", server.webhook.url.replace("https:", "http:")).__aenter__()

    await server.process.kill()
    await fleet.apply(workloads.deployment("llm"))
    assert await evict(fleet.kube, fleet.namespace, (await fleet.pod("llm")).name) is None
    assert secret not in server.process.log.read_text()
