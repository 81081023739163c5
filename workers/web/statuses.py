"""Maps Drover's errors to HTTP statuses."""

from drover.alerts.request import BodyTooLarge
from drover.model.common.errors import Code, DroverError, ExitCode

_BY_CODE = {
    Code.NOT_SIGNED_IN: 401,
    Code.NOT_PERMITTED: 403,
    Code.CROSS_SITE_REQUEST: 403,
    **dict.fromkeys((Code.UNKNOWN_NODE, Code.UNKNOWN_GROUP, Code.UNKNOWN_ACCOUNT, Code.UNKNOWN_OPERATION), 404),
    Code.SERVER_BUSY: 429,
    **dict.fromkeys((Code.CLUSTER_UNREACHABLE, Code.TEMPORAL_UNREACHABLE, Code.CLOUD_UNAVAILABLE, Code.NO_WORKER), 503),
    **dict.fromkeys((Code.BAD_SETTINGS, Code.BAD_KUBECONFIG, Code.CREDENTIALS_FAILED), 503),  # the server's fault
}
_BY_EXIT = {ExitCode.BAD_INPUT: 400, ExitCode.REFUSED: 409, ExitCode.FAILED: 502}
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="drover"'}
HEADERS_BY_STATUS = {401: _CHALLENGE, 429: {"Retry-After": "1"}, 503: {"Retry-After": "2"}}


def http_status_of(error: DroverError) -> int:
    return 413 if isinstance(error, BodyTooLarge) else _BY_CODE.get(error.code) or _BY_EXIT[error.code.exit]
