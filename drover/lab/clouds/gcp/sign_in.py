"""A dummy service account, and the endpoint that trades its signed assertion for a token."""

from base64 import urlsafe_b64decode
from functools import cache
from urllib.parse import parse_qsl

from aiohttp import web
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from drover.kube.client import Json
from drover.lab.clouds.fake_api import SECRET
from drover.lab.clouds.gcp.protocol import PROJECT

TOKEN = f"ya29.{SECRET}"


@cache
def _key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def key_file(url: str) -> Json:
    encoding, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    pem = _key().private_bytes(encoding, key_format, serialization.NoEncryption())
    return {
        "type": "service_account",
        "project_id": PROJECT,
        "private_key_id": f"{SECRET}-key",
        "private_key": f"{SECRET}\n{pem.decode()}",  # PEM allows text before it
        "client_email": f"drover@{PROJECT}.iam.gserviceaccount.com",
        "token_uri": f"{url}/token",
    }


def token_response(body: bytes) -> web.Response:
    form = dict(parse_qsl(body.decode(errors="replace")))
    if form.get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
        return web.json_response({"error": "unsupported_grant_type"}, status=400)
    signed, _, signature = form.get("assertion", "").rpartition(".")
    try:
        signature_bytes = urlsafe_b64decode(signature + "==")
        _key().public_key().verify(signature_bytes, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
    except (InvalidSignature, ValueError):
        return web.json_response({"error": "invalid_grant", "error_description": "Invalid JWT Signature."}, status=400)
    return web.json_response({"access_token": TOKEN, "expires_in": 3599, "token_type": "Bearer"})
