"""A long runbook continues as new, with its request and what it has done so far."""

from typing import Any, TypeVar

from pydantic import BaseModel
from temporalio import workflow

from drover.model.common.requests import Request

Asked = TypeVar("Asked", bound=Request)
Done = TypeVar("Done", bound=BaseModel)
_LONG_HISTORY = 2000  # events


def parse_run_input(asked: type[Asked], done: type[Done], arguments: tuple[Any, ...]) -> tuple[Asked, Done | None]:
    """Only a run that continues another may bring what that has done."""
    if workflow.info().continued_run_id and len(arguments) == 2:
        return asked.parse(arguments[0]), done.model_validate(arguments[1])
    return asked.parse(*arguments), None


def history_is_long() -> bool:
    info = workflow.info()
    return info.get_current_history_length() > _LONG_HISTORY or info.is_continue_as_new_suggested()
