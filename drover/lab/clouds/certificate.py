"""A certificate for loopback and the real nodes' router, for clients that send their credentials only over TLS."""

import ssl
from datetime import UTC, datetime
from pathlib import Path

from drover.kube.eviction_webhook.certificates import self_signed
from drover.lab.real.layout import ROUTER
from drover.servers.ports import LOOPBACK


def self_signed_tls(certificate: Path) -> ssl.SSLContext:
    """Write a certificate to that path, with its key beside it, and return a server context that uses them."""
    (signed, key), key_file = self_signed([LOOPBACK, str(ROUTER)], datetime.now(UTC)), certificate.with_suffix(".key")
    certificate.write_text(signed)
    key_file.write_text(key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key_file)
    return context
