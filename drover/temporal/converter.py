"""Converts payloads to and from JSON. A mistyped input still reaches its workflow, which can then reject it."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter, DefaultFailureConverter, PayloadConverter

from drover.model.common.errors import Code
from drover.model.common.requests import Request, UnreadablePayload


class _LenientPayloads(PydanticPayloadConverter):
    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return super().to_payloads([value.to_payload() if isinstance(value, Request) else value for value in values])

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        if type_hints:
            return super().from_payloads(payloads, type_hints)
        return [self._untyped(payload) for payload in payloads]

    def _untyped(self, payload: Payload) -> Any:
        try:
            return super().from_payloads([payload])[0]
        except Exception as error:  # Raising would fail the workflow task for ever, instead of the workflow.
            cause = error.__cause__ or error
            why = cause.errors()[0]["msg"] if isinstance(cause, ValidationError) else str(cause)
            return UnreadablePayload(why.removeprefix("Invalid JSON: ")[:200])


class _PlainFailures(DefaultFailureConverter):
    def to_failure(self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure) -> None:
        super().to_failure(exception, payload_converter, failure)
        if failure.application_failure_info.type in set(Code):  # The UI would show a traceback for a user's mistake.
            failure.ClearField("stack_trace")
            failure.ClearField("cause")


DATA_CONVERTER = DataConverter(payload_converter_class=_LenientPayloads, failure_converter_class=_PlainFailures)
