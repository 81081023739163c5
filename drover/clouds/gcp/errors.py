"""Converts Google's errors to `CloudError`. The HTTP status misleads: a rate limit is a 403, a busy cluster a 400."""

from typing import TYPE_CHECKING, Any

from drover.clouds.calls import parse_retry_after
from drover.model.clouds.pools import CloudError, CloudErrorKind, ProvisionFailure

if TYPE_CHECKING:
    from requests import Response

QUOTA_PAGE = "https://console.cloud.google.com/iam-admin/quotas"

_HINTS = {
    CloudErrorKind.RETRY: "Try again in a moment.",
    CloudErrorKind.QUOTA: f"Ask for more at {QUOTA_PAGE}.",
    CloudErrorKind.OUT_OF_STOCK: "Try another zone, another capacity type or a reservation.",
    CloudErrorKind.NOT_ALLOWED: "Check the credentials, permissions and APIs: see docs/reference/clouds/gcp.md.",
    CloudErrorKind.GONE: "Check the account's `project`, `location` and `cluster`.",
    CloudErrorKind.INVALID: "Correct the value that Google Cloud rejected, and try again.",
}
# These are looked for in an error code with its underscores removed. The first match counts.
_BY_CODE_FRAGMENT = {
    "RATELIMIT": CloudErrorKind.RETRY,
    "RATEEXCEEDED": CloudErrorKind.RETRY,
    "RESOURCENOTREADY": CloudErrorKind.RETRY,
    "ALREADYHASOPERATION": CloudErrorKind.RETRY,
    "ABORTED": CloudErrorKind.RETRY,
    "CONDITIONNOTMET": CloudErrorKind.RETRY,
    "INTERNALERROR": CloudErrorKind.RETRY,
    "QUOTA": CloudErrorKind.QUOTA,
    "POOLEXHAUSTED": CloudErrorKind.OUT_OF_STOCK,
    "STOCKOUT": CloudErrorKind.OUT_OF_STOCK,
    "PERMISSION": CloudErrorKind.NOT_ALLOWED,
}
_BY_STATUS = {
    401: CloudErrorKind.NOT_ALLOWED,
    403: CloudErrorKind.NOT_ALLOWED,
    404: CloudErrorKind.GONE,
    408: CloudErrorKind.RETRY,
}
_MAX_MESSAGE_LENGTH = 600


class AlreadyExistsError(CloudError):
    """The resource that was to be created already exists."""


def classify_error_code(code: str, otherwise: CloudErrorKind = CloudErrorKind.INVALID) -> CloudErrorKind:
    normalised = code.upper().replace("_", "")
    return next((outcome for fragment, outcome in _BY_CODE_FRAGMENT.items() if fragment in normalised), otherwise)


def format_google_error(code: str, message: str) -> str:
    return f"Google Cloud says {code}: {' '.join(message.split())[:_MAX_MESSAGE_LENGTH]}"


def provision_failure(code: str, message: str, zone: str = "") -> ProvisionFailure:
    return ProvisionFailure(classify_error_code(code), format_google_error(code, message), place=zone)


def operation_error(code: str, message: str, status: int) -> CloudError:
    outcome = classify_error_code(code, _BY_STATUS.get(status, CloudErrorKind.INVALID))
    return CloudError(outcome, format_google_error(code, message), _HINTS[outcome])


def response_error(response: "Response") -> CloudError:
    status, error = response.status_code, _error_in(response)
    reasons = [entry["reason"] for entry in (*error.get("details", ()), *error.get("errors", ())) if "reason" in entry]
    code = ", ".join(dict.fromkeys(filter(None, [*reasons, error.get("status")]))) or f"HTTP {status}"
    message = error.get("message") or response.reason or "no message"
    if status == 429 or status >= 500 or "incompatible operation" in message:
        outcome = CloudErrorKind.RETRY
    elif "insufficient quota" in message.lower() or "insufficient regional quota" in message.lower():
        outcome = CloudErrorKind.QUOTA  # GKE sends this as PERMISSION_DENIED.
    else:
        outcome = classify_error_code(code, _BY_STATUS.get(status, CloudErrorKind.INVALID))
    cause, wait = format_google_error(code, message), parse_retry_after(response.headers.get("Retry-After"))
    error_class = AlreadyExistsError if status == 409 and outcome is CloudErrorKind.INVALID else CloudError
    return error_class(outcome, cause, _HINTS[outcome], may_have_succeeded=status >= 500, retry_after=wait)


def no_response_error(error: Exception) -> CloudError:
    """Name the exception without quoting it, because its message can hold a proxy's password."""
    cause = f"Google Cloud gave no usable answer ({type(error).__name__})."
    way_out = "Check the network, and the account's `endpoint`."
    return CloudError(CloudErrorKind.RETRY, cause, way_out, may_have_succeeded=True)


def _error_in(response: "Response") -> dict[str, Any]:
    """Return the response's error object, or an empty one, because a proxy may answer with anything."""
    try:
        error = response.json()["error"]
    except (ValueError, KeyError, TypeError):
        return {}
    return error if isinstance(error, dict) else {}
