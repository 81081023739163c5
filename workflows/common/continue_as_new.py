"""Lets a long runbook continue as new, passing its request and its progress to the next run."""

from typing import Any, TypeVar

from pydantic import BaseModel
from temporalio import workflow

from drover.model.common.requests import Request

AnyRequest = TypeVar("AnyRequest", bound=Request)
Progress = TypeVar("Progress", bound=BaseModel)
_LONG_HISTORY = 2000  # events


def parse_run_input(
    request: type[AnyRequest], progress: type[Progress], arguments: tuple[Any, ...]
) -> tuple[AnyRequest, Progress | None]:
    """Return the request and the progress so far, which is accepted only from a run that continued as new."""
    if workflow.info().continued_run_id and len(arguments) == 2:
        return request.parse(arguments[0]), progress.model_validate(arguments[1])
    return request.parse(*arguments), None


def history_is_long() -> bool:
    info = workflow.info()
    return info.get_current_history_length() > _LONG_HISTORY or info.is_continue_as_new_suggested()
