"""Tests the steps by which the eviction webhook's certificate is renewed."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from drover.kube.eviction_webhook.certificates import LIFETIME, self_signed
from drover.kube.eviction_webhook.renewal import RENEW_BEFORE, TRUST_DELAY, next_certificates, trust_bundle

HOST = "gpu-drover-evictions.gpu-drover.svc"
START = datetime(2027, 1, 1, tzinfo=UTC)
DUE = START + LIFETIME - RENEW_BEFORE + timedelta(hours=1)


def expiry(pem):
    return x509.load_pem_x509_certificate(pem.encode()).not_valid_after_utc


def test_over_five_years_an_api_server_and_a_server_that_lag_behind_always_agree():
    stored = next_certificates({}, "", HOST, now := START)
    bundle, recent, served = trust_bundle(stored), [], set()
    while now < START + 5 * LIFETIME:
        stored = next_certificates(stored, bundle, HOST, now)
        bundle = trust_bundle(stored)
        recent = [*(seen for seen in recent if now - seen[0] < TRUST_DELAY), (now, stored["tls.crt"], bundle)]
        assert all(certificate in trusted for _, certificate, _ in recent for _, _, trusted in recent)
        assert expiry(stored["tls.crt"]) - now > RENEW_BEFORE - timedelta(days=8)
        assert bundle.count("BEGIN CERTIFICATE") <= 2
        is_renewing = "next.crt" in stored or stored["tls.crt"] not in served
        served.add(stored["tls.crt"])
        now += timedelta(minutes=1) if is_renewing else timedelta(days=7)
    assert len(served) == 8


def test_the_next_certificate_is_not_used_until_it_has_been_trusted_without_a_break():
    first = next_certificates({}, "", HOST, START)
    old, staged = trust_bundle(first), next_certificates(first, trust_bundle(first), HOST, DUE)
    assert next_certificates(staged, old, HOST, DUE + 100 * TRUST_DELAY) == staged

    trusted = next_certificates(staged, trust_bundle(staged), HOST, DUE)
    assert next_certificates(trusted, old, HOST, DUE + TRUST_DELAY) == staged
    done = next_certificates(trusted, trust_bundle(staged), HOST, DUE + TRUST_DELAY)
    assert done == {"tls.crt": staged["next.crt"], "tls.key": staged["next.key"], "previous.crt": first["tls.crt"]}


@pytest.mark.parametrize(
    "unusable",
    [
        pytest.param(("garbage", "garbage"), id="damaged"),
        pytest.param(self_signed(["another.svc"], START), id="for another name"),
        pytest.param(self_signed([HOST], START - 2 * LIFETIME), id="expired"),
        pytest.param(self_signed([HOST], START + timedelta(days=30)), id="from a worker whose clock was ahead"),
        pytest.param((self_signed([HOST], START)[0], "garbage"), id="with a damaged key"),
        pytest.param((self_signed([HOST], START)[0], self_signed([HOST], START)[1]), id="with another's key"),
    ],
)
def test_an_unusable_certificate_is_replaced_at_once_and_no_longer_trusted(unusable):
    stored = next_certificates({"tls.crt": unusable[0], "tls.key": unusable[1]}, unusable[0], HOST, START)
    assert trust_bundle(stored) == stored["tls.crt"] != unusable[0]
    assert expiry(stored["tls.crt"]) == START + LIFETIME
