"""Signs in to Microsoft Entra ID."""

import base64
import json
import logging
import re
from threading import Lock
from typing import Any

from azure.core.credentials import AccessTokenInfo, TokenRequestOptions
from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError
from azure.identity import ClientSecretCredential, DefaultAzureCredential

from drover.clouds.azure.errors import no_response_error, shorten_message
from drover.clouds.azure.transport import is_loopback, tls_verify_setting, transport_to
from drover.clouds.calls import READ_SECONDS, read_secret, retry_later
from drover.model.clouds.azure import AzureAccount
from drover.model.clouds.pools import CloudError, CloudErrorKind

_TRANSIENT = re.compile(r"HTTP Error: 5\d\d|temporarily.unavailable|AADSTS(90033|90055|50196)", re.IGNORECASE)
_CHECK_SECRET = "Check the account's `tenant_id`, `client_id` and `client_secret_file`."
_CHECK_CHAIN = "Run `az login`, give the worker a workload or managed identity, or set `client_secret_file`."


class AzureCredential:
    """A credential for the SDK that picks up a rotated secret, and fails with a `CloudError`."""

    def __init__(self, account: AzureAccount) -> None:
        self.principal = account.client_id or "an unnamed principal"
        self._account = account
        self._lock = Lock()
        self._secret = ""
        self._credential: ClientSecretCredential | DefaultAzureCredential | None = None
        for name in ("azure", "msal"):  # They log every request, and failures that are raised anyway.
            logging.getLogger(name).setLevel(logging.ERROR)

    def get_token_info(self, *scopes: str, options: TokenRequestOptions | None = None) -> AccessTokenInfo:
        try:
            token = self._current().get_token_info(*scopes, options=options)
        except (AzureError, ValueError) as error:
            raise self._sign_in_error(error) from None
        self.principal = _principal_of(token.token) or self.principal
        return token

    def _current(self) -> ClientSecretCredential | DefaultAzureCredential:
        path = self._account.client_secret_file
        secret = read_secret(path, "client_secret_file") if path else ""
        with self._lock:
            if self._credential is None or secret != self._secret:
                self._credential = _secret_credential(self._account, secret) if path else _default_chain(self._account)
                self._secret = secret
            return self._credential

    def _sign_in_error(self, error: Exception) -> CloudError:
        if isinstance(error.__cause__, ServiceRequestError | ServiceResponseError):
            return no_response_error(error.__cause__, "sign in")
        message = str(error).replace(self._secret, "***") if self._secret else str(error)
        cause = f"Cannot sign in to Azure: {shorten_message(message)}"
        if _TRANSIENT.search(message) or getattr(error, "status_code", None) in (429, 500, 502, 503, 504):
            return retry_later(cause)
        way_out = _CHECK_SECRET if self._account.client_secret_file else _CHECK_CHAIN
        return CloudError(CloudErrorKind.NOT_ALLOWED, cause, way_out)


def _settings(account: AzureAccount) -> dict[str, Any]:
    if not account.authority:
        return {"retry_total": 0}
    # Sign in at this authority alone. MSAL would otherwise ask Microsoft's public authority about it.
    return {"retry_total": 0, "authority": account.authority, "disable_instance_discovery": True}


def _secret_credential(account: AzureAccount, secret: str) -> ClientSecretCredential:
    transport = transport_to(account.authority or "", account.ca_bundle)
    credential = ClientSecretCredential(
        account.tenant_id, account.client_id, secret, transport=transport, **_settings(account)
    )
    if account.authority:
        # Two environment variables can make MSAL probe the metadata address and sign in at a regional host. False
        # turns that off, and azure-identity has no argument that passes it on.
        credential._regional_authority = False  # type: ignore[assignment]
    return credential


def _default_chain(account: AzureAccount) -> DefaultAzureCredential:
    if account.authority and is_loopback(account.authority):
        cause = "The account's `authority` is on this machine, and the default credential chain would look elsewhere."
        raise CloudError(CloudErrorKind.NOT_ALLOWED, cause, "Set `tenant_id`, `client_id` and `client_secret_file`.")
    identity = {
        "managed_identity_client_id": account.client_id,
        "workload_identity_client_id": account.client_id,
        "workload_identity_tenant_id": account.tenant_id,
    }
    return DefaultAzureCredential(
        connection_verify=tls_verify_setting(account.ca_bundle),
        read_timeout=READ_SECONDS,
        **_settings(account),
        **{name: value for name, value in identity.items() if value},
    )


def _principal_of(token: str) -> str:
    """Return the name in the token. It is only displayed, so the signature is not checked."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return str(claims.get("upn") or claims.get("unique_name") or claims.get("appid") or "")
    except (IndexError, ValueError, AttributeError):
        return ""
