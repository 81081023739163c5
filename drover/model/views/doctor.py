"""The result of `drover doctor`. A `Symptom` is the result of one check, and a `Grade` is its state."""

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
    def warning(cls, check: str, detail: str, way_out: str = "") -> Self:
        return cls(check=check, state=Grade.WARNING, detail=detail, way_out=way_out)

    @classmethod
    def failure(cls, check: str, detail: str, way_out: str) -> Self:
        return cls(check=check, state=Grade.FAILED, detail=detail, way_out=way_out)

    @classmethod
    def from_error(cls, check: str, error: DroverError) -> Self:
        return cls.failure(check, error.cause, error.way_out)


class Diagnosis(BaseModel):
    checks: list[Symptom]
