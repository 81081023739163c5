"""Reads the file of named tokens. No error quotes the file, because a mistake can put a token anywhere in it."""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from secrets import token_urlsafe

from drover.model.common.errors import Code, DroverError
from drover.model.common.validation import normalise_name
from drover.model.settings.users import MAX_NAME_LENGTH, MIN_SECRET_LENGTH, Role, is_valid_secret, is_valid_user_name
from drover.yaml_files import read_documents

_EXPECTED_FORMAT = "Each entry is `NAME: {role: viewer or operator, token: SECRET}`, as `drover token NAME` prints it."


@dataclass(frozen=True)
class UserToken:
    name: str
    role: Role
    secret: str = field(repr=False)


class TokenStore:
    """Reloads the file whenever it changes, so that removing a token from it revokes the token."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._version: tuple[int, ...] = ()
        self._by_digest: dict[bytes, UserToken] = {}

    def find_by_secret(self, secret: str) -> UserToken | None:
        """Look the secret up by its digest, so that the time taken reveals nothing about any token."""
        return self.load().get(_digest(secret))

    def find_by_name(self, name: str) -> UserToken | None:
        return next((token for token in self.load().values() if token.name == name), None)

    def load(self) -> dict[bytes, UserToken]:
        """Return the tokens by digest. Raise while the file cannot be read, so that nobody can sign in."""
        if self._path:
            try:
                stat = self._path.stat()
            except OSError as error:
                raise _file_error(f"cannot be read: {error.strerror}") from None
            if (version := (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)) != self._version:
                self._by_digest = {_digest(token.secret): token for token in read_tokens(self._path)}
                self._version = version
        return self._by_digest


def new_secret() -> str:
    """Return a new secret, with a prefix that secret scanners can recognise."""
    return f"drover_{token_urlsafe(32)}"


def read_tokens(path: Path) -> list[UserToken]:
    try:
        documents = [document.value for document in read_documents(path, Code.BAD_SETTINGS, keep_words=True)]
    except DroverError as error:
        if isinstance(error.__cause__, OSError):
            raise _file_error(f"cannot be read: {error.__cause__.strerror}") from None
        line = re.search(r"\bline \d+", error.cause, re.IGNORECASE)
        where = f", at {line[0].lower()}" if line else ""
        hint = f". {error.way_out.rstrip('.')}" if error.way_out else ""  # mentions a tab or a code fence, never text
        raise _file_error(f"is not YAML that names each token once{where}{hint}") from None
    if not all(isinstance(document, dict) for document in documents):
        raise _file_error("does not hold `name: ...` entries")
    tokens: list[UserToken] = []
    for number, (name, fields) in enumerate((entry for document in documents for entry in document.items()), start=1):
        token = _parse_entry(name, fields, f"has an entry, number {number},")
        if any(token.name == other.name or token.secret == other.secret for other in tokens):
            raise _file_error(f"has an entry, number {number}, with the name or the token of an earlier one")
        tokens.append(token)
    return tokens


def _parse_entry(name: object, fields: object, entry: str) -> UserToken:
    name = str(name) if type(name) is int else name
    if not is_valid_user_name(name):
        raise _file_error(f"{entry} whose name is not one line of up to {MAX_NAME_LENGTH} characters")
    if not isinstance(fields, dict) or sorted(map(normalise_name, fields)) != ["role", "token"]:
        raise _file_error(f"{entry} that does not have just `role` and `token`")
    given = {normalise_name(key): value.strip() if isinstance(value, str) else value for key, value in fields.items()}
    if normalise_name(given["role"]) not in list(Role):
        raise _file_error(f"{entry} whose role is neither viewer nor operator")
    if not is_valid_secret(given["token"]):
        raise _file_error(f"{entry} whose token is not {MIN_SECRET_LENGTH} or more ASCII characters without a space")
    return UserToken(str(name).strip(), Role(normalise_name(given["role"])), given["token"])


def _file_error(how: str) -> DroverError:
    return DroverError(Code.BAD_SETTINGS, f"`server.sign_in.tokens_file` {how}.", _EXPECTED_FORMAT)


def _digest(secret: str) -> bytes:
    return sha256(secret.encode(errors="backslashreplace")).digest()
