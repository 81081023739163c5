"""Converts Lambda's error responses to `CloudError`."""

from collections.abc import Iterable
from typing import Any

import requests

from drover.clouds.calls import parse_retry_after
from drover.model.clouds.pools import CloudError, CloudErrorKind
from drover.model.common.text import as_sentence, printable, shorten

_LATER = "Try again in a moment."
_CHECK_ENDPOINT = "Check the account's `endpoint`, and any proxy on the way to it."
_NEW_KEY = "Create an API key in Lambda's console, and put it in the account's `api_key_file` or `api_key_env`."
_TRY_ELSEWHERE = "Try later, in another region, or with another machine type."
_BY_CODE = {
    "global/account-inactive": (CloudErrorKind.NOT_ALLOWED, "Verify the account's email address and payment method."),
    "global/conflict": (CloudErrorKind.RETRY, _LATER),
    "global/forbidden": (CloudErrorKind.NOT_ALLOWED, "Use the API key of a member who may manage instances."),
    "global/invalid-address": (CloudErrorKind.NOT_ALLOWED, "Correct the billing address in Lambda's console."),
    "global/invalid-api-key": (CloudErrorKind.NOT_ALLOWED, _NEW_KEY),
    "global/object-does-not-exist": (CloudErrorKind.GONE, "Check in Lambda's console that the resource exists."),
    "global/quota-exceeded": (CloudErrorKind.QUOTA, "Ask Lambda for a higher quota, or release other instances."),
    "instance-operations/launch/insufficient-capacity": (CloudErrorKind.OUT_OF_STOCK, _TRY_ELSEWHERE),
}
CHECK_MANIFEST_HINT = "Check the group's manifest and the account's settings against Lambda's console."


def response_error(action: str, reply: requests.Response, body: Any, secrets: Iterable[str]) -> CloudError:
    """Convert a response that holds no data. A body that did not come from Lambda's API is never quoted."""
    status, wait = reply.status_code, parse_retry_after(reply.headers.get("Retry-After"))
    error = body.get("error") if isinstance(body, dict) else None
    if isinstance(error, dict) and isinstance(code := error.get("code"), str):
        message = " ".join(as_sentence(str(error[part])) for part in ("message", "suggestion") if error.get(part))
        cause = f"Lambda did not {action} (HTTP {status}): {_redact(secrets, f'{code}: {message}')}"
    else:
        code, cause = "", f"The request to {action} got HTTP {status} from something other than Lambda's API."
    if status == 429:
        way_out = "If this lasts, raise the account's `request_interval` or `launch_interval`."
        return CloudError(CloudErrorKind.RETRY, cause, way_out, retry_after=wait)
    if status >= 500 or status == 408 or code.startswith("provider/") or code == "global/internal-error":
        return CloudError(CloudErrorKind.RETRY, cause, _LATER, may_have_succeeded=True, retry_after=wait)
    if code in _BY_CODE:
        outcome, way_out = _BY_CODE[code]
        return CloudError(outcome, cause, way_out)
    if status < 300:
        return CloudError(CloudErrorKind.RETRY, cause, _CHECK_ENDPOINT, may_have_succeeded=True)
    if status in (401, 403, 407):
        return CloudError(CloudErrorKind.NOT_ALLOWED, cause, _NEW_KEY if code else _CHECK_ENDPOINT)
    # A plain 404 means a wrong address, and does not prove that a machine is gone.
    return CloudError(CloudErrorKind.INVALID, cause, CHECK_MANIFEST_HINT if code and status != 404 else _CHECK_ENDPOINT)


def no_response_error(action: str, address: str, error: OSError) -> CloudError:
    """Name the exception without quoting it, because its message can hold a proxy's password."""
    cause = f"Lambda at {address} did not answer the request to {action} ({type(error).__name__})."
    return CloudError(CloudErrorKind.RETRY, cause, f"Check the network. {_CHECK_ENDPOINT}", may_have_succeeded=True)


def _redact(secrets: Iterable[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return shorten(printable(text)).strip()
