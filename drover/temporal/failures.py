"""Carries a `DroverError` through Temporal: its code is the failure's type, and its JSON the first detail."""

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, CancelledError, TerminatedError

from drover.model.common.errors import Code, DroverError

_CODES = {code.value: code for code in Code}


def as_failure(error: DroverError, *, logged: bool = False) -> ApplicationError:
    blockers = [f"{blocker['cause']} {blocker['way_out']}" for blocker in error.details.get("blockers", [])[:20]]
    message, code = " ".join([str(error), *blockers]), error.code.value
    # The SDK logs a traceback for any failure that is not benign.
    category = ApplicationErrorCategory.BENIGN if logged else ApplicationErrorCategory.UNSPECIFIED
    return ApplicationError(message, error.to_json(), type=code, non_retryable=not error.transient, category=category)


def from_failure(failure: BaseException) -> DroverError:
    cause: BaseException | None = failure
    while cause is not None:
        if isinstance(cause, ApplicationError) and cause.type in _CODES and cause.details:
            details = dict(cause.details[0])
            return DroverError(_CODES[details.pop("code")], details.pop("cause"), details.pop("way_out"), details)
        if isinstance(cause, CancelledError):
            return DroverError(Code.CANCELLED, "The operation was cancelled, and has undone what it could.")
        if isinstance(cause, TerminatedError):
            return DroverError(Code.TERMINATED, "The operation was terminated.", "A worker cleans up what it left.")
        failure, cause = cause, cause.__cause__
    return DroverError(Code.OPERATION_FAILED, f"The operation failed: {failure}", "The worker's log has more.")
