"""The users of the API and the console, and their roles."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

MAX_NAME_LENGTH = 120
MIN_SECRET_LENGTH = 32


class Role(StrEnum):
    VIEWER = "viewer"
    OPERATOR = "operator"


class Person(BaseModel, frozen=True):
    name: str
    role: Role
    proof: Literal["token", "session", "proxy"]

    @property
    def is_operator(self) -> bool:
        return self.role is Role.OPERATOR


def is_valid_user_name(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text.strip()) <= MAX_NAME_LENGTH and text.isprintable()


def is_valid_secret(text: object) -> bool:
    """Return whether `text` is too long to guess and is safe to send in an HTTP header."""
    return isinstance(text, str) and MIN_SECRET_LENGTH <= len(text) <= 1000 and all("!" <= char <= "~" for char in text)
