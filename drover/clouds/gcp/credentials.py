"""Signs in to Google Cloud, and shares one access token among an account's clients."""

import json
import threading
from functools import partial
from pathlib import Path
from typing import Any

import google.auth
from google.auth import exceptions
from google.auth.credentials import Credentials
from google.oauth2 import service_account

from drover.clouds.calls import CONNECT_SECONDS, READ_SECONDS, read_secret
from drover.clouds.gcp.errors import format_google_error, no_response_error
from drover.model.clouds.pools import CloudError, CloudErrorKind

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_HINT = (
    "Set the account's `credentials_file` to a valid key, or leave it out and run "
    "`gcloud auth application-default login`."
)


class GcpCredentials(Credentials):
    """Credentials that are loaded again for each token, so that a rotated key takes effect.

    The clients see only the token, so they make none of google-auth's side calls, such as its access boundary lookup.
    """

    def __init__(self, file: Path | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.principal = ""
        self._file = file
        self._lock = threading.Lock()

    def refresh(self, request: Any) -> None:
        expiring = self.expiry
        with self._lock:
            if self.expiry != expiring:  # Another thread has just signed in.
                return
            try:
                source = _from_file(self._file) if self._file else google.auth.default(_SCOPES)[0]
                source.refresh(partial(request, timeout=(CONNECT_SECONDS, READ_SECONDS)))
            except exceptions.DefaultCredentialsError:
                cause = "No usable Google credentials were found."
                raise CloudError(CloudErrorKind.NOT_ALLOWED, cause, _HINT) from None
            except exceptions.GoogleAuthError as error:
                if error.retryable or isinstance(error, exceptions.TransportError):
                    raise no_response_error(error) from None
                why = str(error.args[0]) if error.args else type(error).__name__
                raise CloudError(CloudErrorKind.NOT_ALLOWED, format_google_error("at sign-in", why), _HINT) from None
            self.principal = getattr(source, "service_account_email", None) or "the signed-in user"
            self._quota_project_id = source.quota_project_id
            self.token, self.expiry = source.token, source.expiry


def _from_file(file: Path) -> Any:
    """Load a credentials file. The parser's message is not shown, because it can quote the key."""
    text = read_secret(file, "credentials_file")
    try:
        fields = json.loads(text)
        if fields["type"] == "service_account":
            return service_account.Credentials.from_service_account_info(fields, scopes=_SCOPES)  # type: ignore[no-untyped-call]
        return google.auth.load_credentials_from_dict(fields, _SCOPES)[0]  # type: ignore[no-untyped-call]
    except (ValueError, KeyError, TypeError, exceptions.DefaultCredentialsError):
        raise CloudError(CloudErrorKind.NOT_ALLOWED, f"{file} is not a Google credentials file.", _HINT) from None
