"""The request, findings and result of a recovery from a lost Temporal namespace."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import ClassVar, Self

from pydantic import BaseModel

from drover.model.common.durations import Duration, format_duration
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import Note, OperationRequest
from drover.model.common.results import Result
from drover.model.common.text import join_some
from drover.model.nodes.record import Operation

CLUSTER_SUBJECT = "cluster"
LOST_NAMESPACE_FIX = "`drover recover --dry-run` shows what that namespace left, and `drover recover` takes it over."


class RecoverRequest(OperationRequest):
    default_field: ClassVar[str] = "reason"
    example: ClassVar[str] = '{"dry_run": true}'

    take_from: Note = ""  # Comma-separated ids of namespaces to take over even though their workers are running.
    timeout: Duration = timedelta(minutes=10)  # How long to wait for the clean-up.

    @classmethod
    def parse(cls, *arguments: object) -> Self:
        return super().parse(*(arguments if arguments and arguments != (None,) else [{}]))

    @property
    def subject(self) -> str:
        return CLUSTER_SUBJECT

    @property
    def options_text(self) -> str:
        return f"--timeout {format_duration(self.timeout)}{f' --take-from {self.take_from}' if self.take_from else ''}"

    @property
    def forced_namespace_ids(self) -> list[str]:
        return self.take_from.replace(",", " ").split()


class Treatment(StrEnum):
    # What a recovery does with a mark.
    UNDONE = "undone"
    FINISHED = "finished"
    KEPT = "kept"
    CONTINUED = "continued"  # The mark is kept, and gets a new workflow run.


class FoundMark(BaseModel, frozen=True):
    """One place on a Kubernetes object that names an operation."""

    object: str  # such as "Node gpu-3"
    mark: str
    operation: Operation
    treatment: Treatment

    def __str__(self) -> str:
        return f"{self.mark} on {self.object} ({self.operation})"


class RollCall(BaseModel):
    """What is known of the workers of one Temporal namespace."""

    asked_at: datetime | None = None
    answered_by: str = ""  # The namespace's name and address, as its worker knows them.
    taken_over_by: str = ""  # The id of the namespace that has taken over this one's marks.


class OtherNamespace(BaseModel):
    id: str
    marks: int
    alive_at: str = ""  # The namespace's name and address, if one of its workers answered the roll call.
    taken: bool


class RecoverResult(Result):
    namespaces: list[OtherNamespace] = []
    marks: list[FoundMark] = []  # The first 200 marks of the namespaces that are taken over.
    created: list[str] = []  # Drover's own objects that had been deleted, and are created again.

    @property
    def taken_namespace_ids(self) -> list[str]:
        return [namespace.id for namespace in self.namespaces if namespace.taken]

    def refusal(self) -> DroverError | None:
        """Return the error to fail with, if another Drover is running and there is nothing else to do."""
        return None if self.taken_namespace_ids or self.created else self.another_drover_error()

    def another_drover_error(self) -> DroverError | None:
        if not (alive := [namespace for namespace in self.namespaces if not namespace.taken]):
            return None
        places = join_some([namespace.alive_at for namespace in alive])
        cause = f"Another Drover is running on this cluster, with Temporal {places}, so its marks were left alone."
        ids = ",".join(namespace.id for namespace in alive)
        way_out = f"Stop its workers and recover again; or stop its operations with `drover recover --take-from {ids}`."
        return DroverError(Code.ANOTHER_DROVER, cause, way_out)

    def approval_lines(self) -> list[str]:
        return [self.message, *(f"{mark.treatment.capitalize()}: {mark}" for mark in self.marks), *self.warnings]


def taken_over_error(by: str) -> DroverError:
    cause = f"Another Drover, with Temporal namespace {by}, has taken over this one's marks."
    way_out = "Use the other Drover; or stop its workers, and run `drover recover` here."
    return DroverError(Code.ANOTHER_DROVER, cause, way_out)


class CleanUpWaitInput(BaseModel):
    namespaces: list[str]
    known: list[str]  # The marks last reported. The activity returns when the list differs.
    deadline: datetime
