"""Microsoft Entra, as far as an application with a secret needs it."""

import base64
import json
from collections.abc import Mapping

from aiohttp import web

from drover.lab.clouds.fake_api import SECRET

TENANT = "00000000-0000-4000-8000-0000000000b2"
CLIENT = "00000000-0000-4000-8000-0000000000c3"
CLIENT_SECRET = f"{SECRET}-azure"
_CLAIMS = base64.urlsafe_b64encode(json.dumps({"appid": CLIENT, "tid": TENANT}).encode()).decode().rstrip("=")
TOKEN = f"e30.{_CLAIMS}.{SECRET}"
_SCOPE = "https://management.azure.com/.default"


def configuration(url: str, tenant: str) -> web.Response:
    if tenant != TENANT:
        return _error(400, "invalid_tenant", f"AADSTS90002: Tenant '{tenant}' not found.")
    oauth = f"{url}/{TENANT}/oauth2/v2.0"
    endpoints = {"authorization_endpoint": f"{oauth}/authorize", "token_endpoint": f"{oauth}/token"}
    return web.json_response({"issuer": f"{url}/{TENANT}/v2.0", **endpoints})


def token(tenant: str, form: Mapping[str, str]) -> web.Response:
    if form.get("grant_type") != "client_credentials":
        return _error(400, "unsupported_grant_type", "AADSTS70003: The grant type is not supported.")
    if (tenant, form.get("client_id")) != (TENANT, CLIENT):
        return _error(400, "unauthorized_client", "AADSTS700016: The application was not found in the directory.")
    if form.get("client_secret") != CLIENT_SECRET:
        return _error(401, "invalid_client", "AADSTS7000215: Invalid client secret provided.")
    if form.get("scope") != _SCOPE:
        return _error(400, "invalid_resource", "AADSTS500011: The resource principal was not found in the tenant.")
    return web.json_response({"token_type": "Bearer", "expires_in": 3599, "access_token": TOKEN})


def _error(status: int, error: str, description: str) -> web.Response:
    return web.json_response({"error": error, "error_description": description}, status=status)
