"""What `drover doctor` finds."""

from enum import StrEnum
from typing import Self

from pydantic import BaseModel

from drover.model.common.errors import DroverError


class Grade(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


class Symptom(BaseModel):
    check: str
    state: Grade = Grade.OK
    detail: str
    way_out: str = ""

    @classmethod
    def from_error(cls, check: str, error: DroverError) -> Self:
        return cls(check=check, state=Grade.FAILED, detail=error.cause, way_out=error.way_out)


class Diagnosis(BaseModel):
    checks: list[Symptom]
