"""Tests the eviction webhook's listener over TLS on loopback, as the API server calls it."""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
from structlog.testing import capture_logs

from drover.control.evictions import Eviction, Verdict
from drover.kube.eviction_webhook.certificates import self_signed
from drover.lab.waiting import until
from drover.model.common.errors import DroverError
from drover.model.settings.assist import AssistSettings
from drover.servers.ports import LOOPBACK
from tests.support.servers.temporal_auth_proxy import CertificateAuthority
from tests.support.servers.webhook_in_process import webhook_in_process
from workers.web import evictions, webhook_credentials
from workers.web.webhook_credentials import WebhookCredentials


def review(options=None, **changes):
    request = {
        "uid": "asked",
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "subResource": "eviction",
        "operation": "CREATE",
        "namespace": "ml",
        "name": "llm",
        "userInfo": {"username": "karpenter"},
        "object": {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options},
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request | changes}


async def post(webhook, url=None, trust=None, **body):
    """Return the AdmissionReview's response, or the HTTP status if there is none."""
    async with aiohttp.ClientSession() as session:
        answer = await session.post(url or webhook.url, ssl=trust or webhook.trust, **body or {"json": review()})
        return (await answer.json())["response"] if answer.status == 200 else answer.status


ALLOWED = {"uid": "asked", "allowed": True}


@pytest.fixture
async def webhook(tmp_path):
    async with webhook_in_process(tmp_path) as running:
        yield running


async def test_a_refusal_has_a_reason_and_no_delay_for_client_go_to_retry_after(webhook):
    webhook.verdict = Verdict(allowed=False, code=429, message="Moving.")
    status = {"code": 429, "reason": "TooManyRequests", "message": "Moving."}
    assert await post(webhook) == {"uid": "asked", "allowed": False, "status": status}


@pytest.mark.parametrize(
    ("body", "read"),
    [
        (review(dryRun=False), {}),
        (review(dryRun=True), {"dry_run": True}),
        (review({"dryRun": ["All"]}, dryRun=False), {"dry_run": True}),
        (review({"preconditions": {"uid": "1"}}), {"uid": "1"}),
        (review({"preconditions": {"resourceVersion": "7"}, "gracePeriodSeconds": 30}), {}),
    ],
)
async def test_the_evictions_options_are_read(webhook, body, read):
    assert await post(webhook, json=body) == ALLOWED
    assert webhook.reviewed == [Eviction("ml", "llm", user="karpenter", **read)]


async def test_nothing_is_reviewed_without_the_secret_or_with_a_body_that_is_no_eviction(webhook):
    for url in (webhook.url[:-1], f"{webhook.url}0", f"{webhook.url}/", webhook.url.rpartition("/")[0] + "/"):
        assert await post(webhook, url) == 404
    for body in (b"", b"{", b"[]", b"\xff", b'{"request": 3}', b"[" * 100_000):
        assert await post(webhook, data=body) == 400
    assert await post(webhook, json=review(object=None)) == 400
    assert await post(webhook, json=review(padding="x" * evictions.MAX_BODY_BYTES)) == 413
    assert await post(webhook, json=review(subResource="binding")) == ALLOWED
    assert webhook.reviewed == []


async def test_an_eviction_passes_if_its_review_fails_or_hangs_and_a_slow_body_is_cut_off(webhook, monkeypatch):
    async def crash():
        raise KeyError("a bug")

    async def never_ending():
        yield b"{"
        await asyncio.Future()

    monkeypatch.setattr(evictions, "DEADLINE_SECONDS", 0.2)
    for webhook.verdict in (crash, asyncio.Event().wait):
        assert await post(webhook) == ALLOWED
    assert len(webhook.reviewed) == 2
    assert await post(webhook, data=never_ending()) == 408


async def test_a_malformed_request_does_not_put_the_secret_in_the_log(webhook, caplog):
    secret = webhook.settings.secret_file.read_text()
    reader, writer = await asyncio.open_connection(LOOPBACK, webhook.settings.port, ssl=webhook.trust)
    writer.write(f"POST /evictions/{secret} HTTP/9.x\r\n\r\n".encode())
    assert b" 400 " in await reader.readline()
    writer.close()
    assert secret not in caplog.text


async def test_new_files_are_used_without_a_restart_and_broken_ones_are_not(tmp_path, monkeypatch):
    async def answers(trust, url):
        try:
            return await post(webhook, url, trust) == ALLOWED
        except aiohttp.ClientError:
            return False

    monkeypatch.setattr(webhook_credentials, "_RELOAD_SECONDS", 0.01)
    async with webhook_in_process(tmp_path, lambda webhook: webhook.settings.cert_file.unlink()) as webhook:
        own = webhook.settings
        assert not await answers(webhook.trust, webhook.url)
        own.cert_file.write_text(webhook.lab_webhook.certificate)
        await until(lambda: answers(webhook.trust, webhook.url), "the first certificate")

        certificate, key = self_signed([LOOPBACK], datetime.now(UTC) + timedelta(hours=1))
        with capture_logs() as logs:
            own.cert_file.write_text(certificate)
            webhook.credentials.reload()
            webhook.credentials.reload()
        cause = "`assist_drains.cert_file` with `key_file` cannot be used: KEY_VALUES_MISMATCH."
        assert [entry["cause"] for entry in logs] == [cause]
        assert await answers(webhook.trust, webhook.url)

        own.key_file.write_text(key)
        own.secret_file.write_text("b" * 32 + "\r\n", encoding="utf-8-sig")
        trust = ssl.create_default_context(cadata=certificate)
        await until(lambda: answers(trust, f"{webhook.url.rpartition('/')[0]}/{'b' * 32}"), "the new files")
        assert await post(webhook, trust=trust) == 404


@pytest.mark.parametrize("secret", ["", "short", "with a space" * 4])
async def test_a_weak_secret_is_not_used(tmp_path, secret):
    async with webhook_in_process(tmp_path, lambda webhook: webhook.settings.secret_file.write_text(secret)) as webhook:
        with pytest.raises(aiohttp.ClientError):
            await post(webhook, f"{webhook.url.rpartition('/')[0]}/{secret}")


async def test_with_a_client_authority_a_caller_needs_its_certificate_and_the_secret(tmp_path):
    def presenting(authority):
        context = ssl.create_default_context(cadata=webhook.lab_webhook.certificate)
        context.load_cert_chain(*authority.issue("kube-apiserver"))
        return context

    ours, theirs = CertificateAuthority(tmp_path, "ours"), CertificateAuthority(tmp_path, "theirs")
    async with webhook_in_process(
        tmp_path, lambda hook: setattr(hook.settings, "client_ca_file", ours.file)
    ) as webhook:
        for trust in (webhook.trust, presenting(theirs)):
            with pytest.raises(aiohttp.ClientError):
                await post(webhook, trust=trust)
        assert await post(webhook, webhook.url[:-1], presenting(ours)) == 404
        assert webhook.reviewed == []
        assert await post(webhook, trust=presenting(ours)) == ALLOWED


def test_the_server_does_not_start_without_the_files_settings():
    with pytest.raises(DroverError, match="needs `cert_file`, `key_file` and `secret_file`"):
        WebhookCredentials(AssistSettings(enabled=True))
