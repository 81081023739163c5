"""The eviction webhook's certificate and secret, which follow their files without a restart."""

import asyncio
import re
import ssl
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import structlog
from cryptography import x509

from drover.model.common.errors import Code, DroverError
from drover.model.settings.assist import AssistSettings

_RELOAD_SECONDS = 1
_SECRET = re.compile(r"[-_A-Za-z0-9]{32,200}")
log = structlog.get_logger()


@dataclass(frozen=True)
class Credentials:
    tls: ssl.SSLContext
    valid_until: datetime
    secret: str


class WebhookCredentials:
    """Keeps the last usable credentials. There are none at first while the chart's Secret has not been filled."""

    def __init__(self, own: AssistSettings) -> None:
        if not (own.cert_file and own.key_file and own.secret_file):
            cause = "`assist_drains.enabled` needs `cert_file`, `key_file` and `secret_file`."
            raise DroverError(Code.BAD_SETTINGS, cause, "Set them, or use the chart's value `assistDrains`.")
        self.current: Credentials | None = None
        self._files = {"cert_file": own.cert_file, "key_file": own.key_file, "secret_file": own.secret_file}
        if own.client_ca_file:
            self._files["client_ca_file"] = own.client_ca_file
        self._loaded: dict[str, bytes] = {}
        self._logged_cause = ""
        self.reload()

    def listening_context(self) -> ssl.SSLContext:
        """Return a context that gives each new connection the current certificate."""

        def choose(connection: ssl.SSLObject, _name: str | None, _context: object) -> int | None:
            if not self.current:
                return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
            connection.context = self.current.tls
            return None

        context = self._new_context()
        context.sni_callback = choose
        return context

    async def keep_current(self) -> None:
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            self.reload()

    def reload(self) -> None:
        try:
            contents = {setting: _read(setting, path) for setting, path in self._files.items()}
            if contents != self._loaded:
                self.current, self._loaded = self._load(contents), contents
                log.info("the eviction webhook has a certificate", valid_until=self.current.valid_until.isoformat())
            self._logged_cause = ""
        except DroverError as error:
            if self._logged_cause != error.cause:
                effect = "keeps its last certificate and secret" if self.current else "cannot answer yet"
                log.warning(f"the eviction webhook {effect}", cause=error.cause)
            self._logged_cause = error.cause

    def _load(self, contents: dict[str, bytes]) -> Credentials:
        if not _SECRET.fullmatch(secret := contents["secret_file"].decode("utf-8-sig", "replace").strip()):
            cause = "`assist_drains.secret_file` must hold 32 to 200 letters, digits, dashes or underscores."
            raise DroverError(Code.BAD_SETTINGS, cause)
        context, setting = self._new_context(), "cert_file"
        try:
            valid_until = x509.load_pem_x509_certificate(contents[setting]).not_valid_after_utc
            setting = "cert_file` with `key_file"  # OpenSSL does not say which of the two it cannot read.
            context.load_cert_chain(self._files["cert_file"], self._files["key_file"], password="")
            if (setting := "client_ca_file") in contents:
                context.load_verify_locations(self._files[setting])
        except (OSError, ValueError) as error:
            cause = f"`assist_drains.{setting}` cannot be used: {getattr(error, 'reason', None) or 'it is not PEM'}."
            raise DroverError(Code.BAD_SETTINGS, cause) from None
        return Credentials(context, valid_until, secret)

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # A resumed session would skip the check of a client's certificate against an authority that has changed.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        if "client_ca_file" in self._files:
            context.verify_mode = ssl.CERT_REQUIRED
        return context


def _read(setting: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:  # The message omits the path, which may be the secret pasted by mistake.
        raise DroverError(Code.BAD_SETTINGS, f"Cannot read `assist_drains.{setting}`: {error.strerror}.") from None
