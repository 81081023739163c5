"""Makes the webhook's self-signed certificate."""

from datetime import datetime, timedelta
from ipaddress import ip_address
from secrets import token_hex

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(days=1)


def self_signed(hosts: list[str], now: datetime) -> tuple[str, str]:
    """Return a certificate for these names or addresses and its key, in PEM. The key can sign no other certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    # OpenSSL finds a trusted certificate by its subject, so two in one bundle must not share one.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"Drover {token_hex(8)}")])
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return signed.public_bytes(pem).decode(), private.decode()


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
