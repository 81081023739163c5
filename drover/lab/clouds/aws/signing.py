"""Checks a request's Signature Version 4 against the lab's dummy keys."""

import hmac
import re
from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import quote

from aiohttp import web

from drover.lab.clouds.aws.offers import ACCOUNT
from drover.lab.clouds.aws.protocol import AwsApiError
from drover.lab.clouds.fake_api import SECRET

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>[^/]+)/(?P<scope>\d+/(?P<region>[^/]+)/(?P<service>[^/]+)/aws4_request), ?"
    r"SignedHeaders=(?P<headers>[^,]+), ?Signature=(?P<signature>\w+)"
)


@dataclass(frozen=True)
class AwsIdentity:
    arn: str
    key: str
    secret: str
    token: str = ""


ROLE_ARN = f"arn:aws:iam::{ACCOUNT}:role/lab-operator"
USER = AwsIdentity(f"arn:aws:iam::{ACCOUNT}:user/lab", "LABUSERKEY0000000000", f"{SECRET}-of-the-user")
_SESSION_ARN = f"arn:aws:sts::{ACCOUNT}:assumed-role/lab-operator/drover"
ROLE = AwsIdentity(_SESSION_ARN, "LABROLEKEY0000000000", f"{SECRET}-of-the-role", f"{SECRET}-session-token")


def scope_of(request: web.Request) -> tuple[str, str]:
    """Return the service and the region. All services share one address, so only the signature tells them apart."""
    signed = _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
    return (signed["service"], signed["region"]) if signed else ("sts", "")


def signer_of(request: web.Request, body: bytes) -> AwsIdentity:
    signed = _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
    if signed is None:
        raise AwsApiError("MissingAuthenticationToken", "Request is missing Authentication Token", 403)
    token = request.headers.get("X-Amz-Security-Token", "")
    identity = next((known for known in (USER, ROLE) if (known.key, known.token) == (signed["key"], token)), None)
    canonical = _canonical(request, signed["headers"], body)
    if identity and signed["signature"] == _signature(request, identity, signed["scope"], canonical):
        return identity
    if signed["service"] == "ec2":
        raise AwsApiError("AuthFailure", "AWS was not able to validate the provided access credentials", 401)
    speaks_xml = signed["service"] in ("autoscaling", "sts")
    if identity is None:
        code = "InvalidClientTokenId" if speaks_xml else "UnrecognizedClientException"
        raise AwsApiError(code, "The security token included in the request is invalid.", 403)
    message = (
        "The request signature we calculated does not match the signature you provided.\n\n"
        f"The Canonical String for this request should have been\n'{canonical}'"
    )
    raise AwsApiError("SignatureDoesNotMatch" if speaks_xml else "InvalidSignatureException", message, 403)


def _canonical(request: web.Request, names: str, body: bytes) -> str:
    headers = "".join(f"{name}:{' '.join(request.headers.get(name, '').split())}\n" for name in names.split(";"))
    query = "&".join(sorted(request.rel_url.raw_query_string.split("&")))
    return "\n".join([request.method, quote(request.rel_url.raw_path), query, headers, names, sha256(body).hexdigest()])


def _signature(request: web.Request, identity: AwsIdentity, scope: str, canonical: str) -> str:
    date, digest = request.headers.get("X-Amz-Date", ""), sha256(canonical.encode()).hexdigest()
    key = f"AWS4{identity.secret}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), sha256)
    return key.hex()
