"""Google's failures as outcomes. The HTTP status alone misleads: a rate limit is a 403, a busy cluster a 400."""

from typing import TYPE_CHECKING, Any

from drover.model.clouds.pools import CloudError, Outcome

if TYPE_CHECKING:
    from requests import Response

QUOTA_PAGE = "https://console.cloud.google.com/iam-admin/quotas"

_WAYS_OUT = {
    Outcome.RETRY: "Try again shortly.",
    Outcome.QUOTA: f"Ask for more at {QUOTA_PAGE}.",
    Outcome.OUT_OF_STOCK: "Try another zone, another capacity type or a reservation.",
    Outcome.NOT_ALLOWED: "Check the account's credentials, permissions and APIs: see docs/reference/clouds/gcp.md.",
    Outcome.GONE: "Check the account's `project`, `location` and `cluster`.",
    Outcome.INVALID: "Change what the message names.",
}
# In a code with its underscores taken out. The first that matches counts.
_TELLTALES = {
    "RATELIMIT": Outcome.RETRY,
    "RATEEXCEEDED": Outcome.RETRY,
    "RESOURCENOTREADY": Outcome.RETRY,
    "ALREADYHASOPERATION": Outcome.RETRY,
    "ABORTED": Outcome.RETRY,
    "CONDITIONNOTMET": Outcome.RETRY,
    "INTERNALERROR": Outcome.RETRY,
    "QUOTA": Outcome.QUOTA,
    "POOLEXHAUSTED": Outcome.OUT_OF_STOCK,
    "STOCKOUT": Outcome.OUT_OF_STOCK,
    "PERMISSION": Outcome.NOT_ALLOWED,
}
_BY_STATUS = {401: Outcome.NOT_ALLOWED, 403: Outcome.NOT_ALLOWED, 404: Outcome.GONE, 408: Outcome.RETRY}
_LONGEST_QUOTE = 600


class NameTaken(CloudError):
    """What was to be created exists."""


def outcome_of(code: str, otherwise: Outcome = Outcome.INVALID) -> Outcome:
    letters = code.upper().replace("_", "")
    return next((outcome for telltale, outcome in _TELLTALES.items() if telltale in letters), otherwise)


def quote(code: str, message: str) -> str:
    return f"Google Cloud says {code}: {' '.join(message.split())[:_LONGEST_QUOTE]}"


def failed_operation(code: str, message: str, status: int) -> CloudError:
    outcome = outcome_of(code, _BY_STATUS.get(status, Outcome.INVALID))
    return CloudError(outcome, quote(code, message), _WAYS_OUT[outcome])


def refusal(response: "Response") -> CloudError:
    status, error = response.status_code, _error_in(response)
    reasons = [each["reason"] for each in (*error.get("details", ()), *error.get("errors", ())) if "reason" in each]
    code = ", ".join(dict.fromkeys(filter(None, [*reasons, error.get("status")]))) or f"HTTP {status}"
    message = error.get("message") or response.reason or "no message"
    if status == 429 or status >= 500 or "incompatible operation" in message:
        outcome = Outcome.RETRY
    elif "insufficient quota" in message.lower() or "insufficient regional quota" in message.lower():
        outcome = Outcome.QUOTA  # GKE sends it as PERMISSION_DENIED
    else:
        outcome = outcome_of(code, _BY_STATUS.get(status, Outcome.INVALID))
    wait = response.headers.get("Retry-After", "")
    kind = NameTaken if status == 409 and outcome is Outcome.INVALID else CloudError
    return kind(
        outcome,
        quote(code, message),
        _WAYS_OUT[outcome],
        unclear=status >= 500,
        retry_after=int(wait) if wait.isdecimal() else 0,
    )


def no_answer(error: Exception) -> CloudError:
    """The error's own words are left out, as they can hold a proxy's password."""
    cause = f"Google Cloud gave no usable answer ({type(error).__name__})."
    return CloudError(Outcome.RETRY, cause, "Check the network, and the account's `endpoint`.", unclear=True)


def _error_in(response: "Response") -> dict[str, Any]:
    """A proxy on the way may answer with anything."""
    try:
        error = response.json()["error"]
    except (ValueError, KeyError, TypeError):
        return {}
    return error if isinstance(error, dict) else {}
