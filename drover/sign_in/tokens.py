"""The file of named tokens. No error repeats any of its text, as a slip can put a token anywhere in it."""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from secrets import token_urlsafe

from drover.model.common.errors import Code, DroverError
from drover.model.common.validation import letters
from drover.model.settings.users import LONGEST_NAME, SHORTEST_SECRET, Role, is_name, is_secret
from drover.yaml_files import read_documents

_SHAPE = "Each entry is `NAME: {role: viewer or operator, token: SECRET}`, as `drover token NAME` prints it."


@dataclass(frozen=True)
class Token:
    name: str
    role: Role
    secret: str = field(repr=False)


class Tokens:
    """Read again whenever the file changes, so that a token is revoked by taking it out."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._version: tuple[int, ...] = ()
        self._by_digest: dict[bytes, Token] = {}

    def find(self, secret: str) -> Token | None:
        """By its digest, so that the time taken tells nothing of any token."""
        return self.current().get(_digest(secret))

    def named(self, name: str) -> Token | None:
        return next((each for each in self.current().values() if each.name == name), None)

    def current(self) -> dict[bytes, Token]:
        """While the file cannot be read, this raises, and nobody gets in."""
        if self._path:
            try:
                seen = self._path.stat()
            except OSError as error:
                raise _broken(f"cannot be read: {error.strerror}") from None
            if (version := (seen.st_ino, seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns)) != self._version:
                self._by_digest = {_digest(each.secret): each for each in read_tokens(self._path)}
                self._version = version
        return self._by_digest


def new_secret() -> str:
    """With a prefix that a scanner for leaked secrets can know."""
    return f"drover_{token_urlsafe(32)}"


def read_tokens(path: Path) -> list[Token]:
    try:
        documents = [each.value for each in read_documents(path, Code.BAD_SETTINGS, keep_words=True)]
    except DroverError as error:
        if isinstance(error.__cause__, OSError):
            raise _broken(f"cannot be read: {error.__cause__.strerror}") from None
        line = re.search(r"\bline \d+", error.cause, re.IGNORECASE)
        where = f", at {line[0].lower()}" if line else ""
        hint = f". {error.way_out.rstrip('.')}" if error.way_out else ""  # it names a tab or a fence, and no text
        raise _broken(f"is not YAML that names each token once{where}{hint}") from None
    if not all(isinstance(each, dict) for each in documents):
        raise _broken("does not hold `name: ...` entries")
    tokens: list[Token] = []
    for number, (name, fields) in enumerate((entry for each in documents for entry in each.items()), start=1):
        token = _token(name, fields, f"has an entry, number {number},")
        if any(token.name == each.name or token.secret == each.secret for each in tokens):
            raise _broken(f"has an entry, number {number}, with the name or the token of an earlier one")
        tokens.append(token)
    return tokens


def _token(name: object, fields: object, entry: str) -> Token:
    name = str(name) if type(name) is int else name
    if not is_name(name):
        raise _broken(f"{entry} whose name is not one line of up to {LONGEST_NAME} characters")
    if not isinstance(fields, dict) or sorted(map(letters, fields)) != ["role", "token"]:
        raise _broken(f"{entry} that does not have just `role` and `token`")
    given = {letters(key): value.strip() if isinstance(value, str) else value for key, value in fields.items()}
    if letters(given["role"]) not in list(Role):
        raise _broken(f"{entry} whose role is neither viewer nor operator")
    if not is_secret(given["token"]):
        raise _broken(f"{entry} whose token is not {SHORTEST_SECRET} or more ASCII characters without a space")
    return Token(str(name).strip(), Role(letters(given["role"])), given["token"])


def _broken(how: str) -> DroverError:
    return DroverError(Code.BAD_SETTINGS, f"`server.sign_in.tokens_file` {how}.", _SHAPE)


def _digest(secret: str) -> bytes:
    return sha256(secret.encode(errors="backslashreplace")).digest()
