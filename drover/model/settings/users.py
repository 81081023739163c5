"""Who uses the API and the console."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

LONGEST_NAME = 120
SHORTEST_SECRET = 32


class Role(StrEnum):
    VIEWER = "viewer"
    OPERATOR = "operator"


class Person(BaseModel, frozen=True):
    name: str
    role: Role
    proof: Literal["token", "session", "proxy"]

    @property
    def operates(self) -> bool:
        return self.role is Role.OPERATOR


def is_name(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text.strip()) <= LONGEST_NAME and text.isprintable()


def is_secret(text: object) -> bool:
    """Too long to guess, and fit for a header."""
    return isinstance(text, str) and SHORTEST_SECRET <= len(text) <= 1000 and all("!" <= each <= "~" for each in text)
