"""The base classes of runbook requests, and the requests that approve, deny or cancel an operation."""

import json
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from drover.model.common.durations import Duration, format_duration
from drover.model.common.enums import Allow
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import printable, shorten
from drover.model.common.validation import bad_input_error, must_match, normalise_field_names

MAX_NODES = 1000
_LONGEST_NOTE = 300
_NODE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")

_Field = TypeVar("_Field")
_NOT_AN_OPTION = object()
# Marks a field that users of the API and the console may not set. Temporal clients and Drover's own code still can.
NotAnOption = Annotated[_Field, _NOT_AN_OPTION]


def strip_and_lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _one_line(value: object) -> object:
    return printable(value) if isinstance(value, str) else value


def _node_name(name: str) -> str:
    name = name.removeprefix("node/")  # as `kubectl get -o name` prints it
    if not _NODE_NAME.fullmatch(name):
        raise ValueError(f"{shorten(name, 60)!r} is not a node's name")
    return name


def list_of_choices(*known: str) -> BeforeValidator:
    """Accept a list of the `known` words, or the words joined by commas."""

    def read(value: object) -> object:
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            return value
        words = sorted({word.strip().lower() for item in items for word in item.split(",")} - {""})
        if unknown := [word for word in words if word not in known]:
            choices = ", ".join(f"'{choice}'" for choice in known[:-1])
            raise ValueError(f"should be {choices} or '{known[-1]}', not {shorten(repr(unknown[0]), 60)}")
        return words

    return BeforeValidator(read)


NodeName = Annotated[str, BeforeValidator(strip_and_lower), AfterValidator(_node_name)]
# Escaping lengthens text, so it runs before the length check: a note must pass again when a run continues as new.
Note = Annotated[str, Field(max_length=_LONGEST_NOTE), BeforeValidator(_one_line)]


def as_note(*parts: str) -> str:
    """Join the parts into a valid `reason` or `by`. An invalid one would stall the workflow that builds the request."""
    return shorten(printable(": ".join(filter(None, parts))), _LONGEST_NOTE)


@dataclass(frozen=True)
class UnreadablePayload:
    """Stands in for a payload that is not JSON, so that the runbook can report the error."""

    why: str


class Request(BaseModel, extra="forbid"):
    default_field: ClassVar[str] = "node"
    example: ClassVar[str] = '{"node": "gpu-3"}'

    @classmethod
    def parse(cls, *arguments: object) -> Self:
        """Parse the arguments of a start, a signal or an update. Raise `BadInput` for anything that does not fit."""
        way_out = f"Send one JSON object, such as {cls.example}."
        value = arguments[0] if arguments else None
        if len(arguments) > 1:
            raise DroverError(Code.BAD_INPUT, f"The input is {len(arguments)} values.", way_out)
        if value is None:
            raise DroverError(Code.BAD_INPUT, cls._no_input(), way_out)
        if isinstance(value, UnreadablePayload):
            raise DroverError(Code.BAD_INPUT, f"The input is not JSON: {value.why}.", way_out)
        if not isinstance(value, str | dict):
            raise DroverError(Code.BAD_INPUT, f"The input is {shorten(repr(value), 60)}, not an object.", way_out)
        try:
            return cls.model_validate({cls.default_field: value} if isinstance(value, str) else value)
        except ValidationError as error:
            raise bad_input_error(cls, error) from None

    def to_payload(self) -> dict[str, Any]:
        """Leave the defaults out, so that an older worker refuses only a request that really uses a newer field."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @classmethod
    def option_names(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if _NOT_AN_OPTION not in field.metadata]

    @classmethod
    def _no_input(cls) -> str:
        needed = [f"`{name}`" for name, field in cls.model_fields.items() if field.is_required()]
        return f"There is no input: {', '.join(needed)} is missing." if needed else "There is no payload."

    @model_validator(mode="before")
    @classmethod
    def _normalise_names(cls, fields: Any) -> Any:
        return normalise_field_names(cls, fields) if isinstance(fields, dict) else fields


class OperationRequest(Request):
    reason: Note = ""
    by: NotAnOption[Note] = ""  # nobody may choose the name under which an operation is recorded
    dry_run: NotAnOption[bool] = False
    require_approval: bool = False
    approve_within: Duration | None = None  # None means that there is no limit
    revision: Annotated[str, Field(max_length=64)] = ""  # if given, a node or group that has changed is left alone

    @model_validator(mode="after")
    def _check_approve_within(self) -> Self:
        if self.approve_within and not self.require_approval:
            raise ValueError("`approve_within` needs `require_approval`")
        return self

    def as_approved(self, by: str = "") -> Self:
        """Return a copy that needs no approval, for a continued run. `by` names the requester and the approver."""
        return self.model_copy(update={"require_approval": False, "approve_within": None, "by": as_note(by or self.by)})

    def approval_lines(self) -> list[str]:
        """List the options that differ from the defaults, which a plan may not show, and who asked for them."""
        fields = self.model_dump(mode="json", exclude_defaults=True, exclude={*OperationRequest.model_fields})
        fields.pop(self.default_field, None)
        fields |= {f"spec.{name}": value for name, value in fields.pop("spec", {}).items()}
        options = [f"With {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items()]
        reason = f": {self.reason}" if self.reason else ""
        return [*map(printable, options), f"Asked for by {self.by or 'someone'}{reason}"]

    @property
    def subject(self) -> str:
        """The name of the node or the group."""
        return str(getattr(self, self.default_field))

    @property
    def key(self) -> str:
        """The end of the workflow id. Repeating a command gives the same id, and so attaches to the operation."""
        return self.subject

    @property
    def options_text(self) -> str:
        """The options as flags. Two requests with the same text ask for the same operation."""
        return ""

    @property
    def is_unattended(self) -> bool:
        """Whether no person is waiting to see the operation fail and start it again."""
        return False

    @property
    def permissions_used(self) -> list[str]:
        """The permissions that the request uses, which the `forbid` setting can refuse."""
        return []


class NodeRequest(OperationRequest):
    node: NodeName
    uid: Annotated[str, Field(max_length=100)] = ""  # if given, a Node with another UID is left alone


class DisruptiveRequest(OperationRequest):
    allow: Annotated[list[Allow], list_of_choices(*Allow)] = []
    timeout: Duration = timedelta(minutes=30)
    urgent: bool = False  # ignore maintenance windows, and go to the front of the node budget's queue
    automatic: NotAnOption[bool] = False  # no person asked for this, so the group's out-of-service limit applies

    @property
    def is_urgent(self) -> bool:
        return self.urgent

    @property
    def is_unattended(self) -> bool:
        return self.automatic and not self.dry_run

    @property
    def options_text(self) -> str:
        allow = f" --allow {','.join(self.allow)}" if self.allow else ""
        urgent = " --urgent" if self.urgent else ""
        return f"--timeout {format_duration(self.timeout)}{allow}{urgent}"

    @property
    def permissions_used(self) -> list[str]:
        return list(self.allow)


class AttributedRequest(Request):
    """A request that says only who sent it and why."""

    default_field: ClassVar[str] = "reason"
    example: ClassVar[str] = '{} or {"reason": "GPU 3 replaced"}'

    reason: Note = ""
    by: NotAnOption[Note] = ""


class ApprovalDecision(AttributedRequest):
    """The input of the signals and updates `approve` and `deny`."""

    plan_id: Annotated[str, Field(max_length=64)] = ""  # if given, no other plan is approved


RunId = Annotated[str, must_match(r"([0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})?", "a run's id")]


class CancelRequest(AttributedRequest):
    """A request to cancel an operation, whose workflow id may since have been reused by another."""

    run_id: RunId = ""  # if given, no other operation is cancelled


class RunApprovalDecision(ApprovalDecision):
    """A request to approve or deny an operation, whose workflow id may since have been reused by another."""

    run_id: RunId = ""
