"""Lambda's refusals, as outcomes."""

from collections.abc import Iterable
from typing import Any

import requests

from drover.model.clouds.pools import CloudError, CloudErrorKind
from drover.model.common.text import as_sentence, printable, shorten

_LATER = "Try again in a moment."
_CHECK_ENDPOINT = "Check the account's `endpoint`, and any proxy on the way to it."
_NEW_KEY = "Make a key under API keys in Lambda's console, and put it where the account's settings say."
_BY_CODE = {
    "global/account-inactive": (CloudErrorKind.NOT_ALLOWED, "Verify the account's email address and payment method."),
    "global/conflict": (CloudErrorKind.RETRY, _LATER),
    "global/forbidden": (
        CloudErrorKind.NOT_ALLOWED,
        "Use the API key of a member who may manage the workspace's instances.",
    ),
    "global/invalid-address": (CloudErrorKind.NOT_ALLOWED, "Correct the billing address in Lambda's console."),
    "global/invalid-api-key": (CloudErrorKind.NOT_ALLOWED, _NEW_KEY),
    "global/object-does-not-exist": (CloudErrorKind.GONE, "Look for it in Lambda's console."),
    "global/quota-exceeded": (
        CloudErrorKind.QUOTA,
        "Ask Lambda's support for a higher quota, or release other instances.",
    ),
    "instance-operations/launch/insufficient-capacity": (
        CloudErrorKind.OUT_OF_STOCK,
        "Try later, in another region, or with another machine type.",
    ),
}
CHECK_MANIFEST_HINT = "Check the group's manifest and the account's settings against Lambda's console."


def response_error(action: str, reply: requests.Response, body: Any, secrets: Iterable[str]) -> CloudError:
    """For any reply that holds no data. A body that is not Lambda's own is never quoted."""
    status = reply.status_code
    error = body.get("error") if isinstance(body, dict) else None
    if isinstance(error, dict) and isinstance(code := error.get("code"), str):
        said = " ".join(as_sentence(str(error[part])) for part in ("message", "suggestion") if error.get(part))
        cause = f"Lambda did not {action} (HTTP {status}): {_without(secrets, f'{code}: {said}')}"
    else:
        code, cause = "", f"Asked to {action}, Lambda's address answered HTTP {status}, and not as its API does."
    if status == 429:
        way_out = "If this lasts, raise the account's `request_interval` or `launch_interval`."
        return CloudError(CloudErrorKind.RETRY, cause, way_out, retry_after=_retry_after(reply))
    if status >= 500 or status == 408 or code.startswith("provider/") or code == "global/internal-error":
        return CloudError(CloudErrorKind.RETRY, cause, _LATER, may_have_succeeded=True, retry_after=_retry_after(reply))
    if code in _BY_CODE:
        outcome, way_out = _BY_CODE[code]
        return CloudError(outcome, cause, way_out)
    if status < 300:
        return CloudError(CloudErrorKind.RETRY, cause, _CHECK_ENDPOINT, may_have_succeeded=True)
    if status in (401, 403, 407):
        return CloudError(CloudErrorKind.NOT_ALLOWED, cause, _NEW_KEY if code else _CHECK_ENDPOINT)
    # A bare 404 is a wrong address, and no proof that a machine is gone.
    return CloudError(CloudErrorKind.INVALID, cause, CHECK_MANIFEST_HINT if code and status != 404 else _CHECK_ENDPOINT)


def no_response_error(action: str, address: str, error: OSError) -> CloudError:
    """The error's own words can hold a proxy's password."""
    cause = f"Asked to {action}, Lambda gave no answer at {address} ({type(error).__name__})."
    return CloudError(CloudErrorKind.RETRY, cause, f"Check the network. {_CHECK_ENDPOINT}", may_have_succeeded=True)


def _without(secrets: Iterable[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return shorten(printable(text)).strip()


def _retry_after(reply: requests.Response) -> float:
    seconds = reply.headers.get("Retry-After", "").strip()
    return float(seconds) if seconds.isdecimal() else 0
