"""What each runbook takes."""

import json
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from drover.model.common.durations import Duration, format_duration
from drover.model.common.enums import Allow
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import printable, shorten
from drover.model.common.validation import bad_input_error, must_match, normalise_field_names

MAX_NODES = 1000
_LONGEST_NOTE = 300
_NODE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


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
    """A list, or words joined by commas."""

    def read(value: object) -> object:
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            return value
        words = sorted({word.strip().lower() for item in items for word in item.split(",")} - {""})
        if unknown := [word for word in words if word not in known]:
            choices = ", ".join(f"'{each}'" for each in known[:-1])
            raise ValueError(f"should be {choices} or '{known[-1]}', not {shorten(repr(unknown[0]), 60)}")
        return words

    return BeforeValidator(read)


NodeName = Annotated[str, BeforeValidator(strip_and_lower), AfterValidator(_node_name)]
# Escaping lengthens text, so it comes first: what passed once must pass again when a run continues as new.
Note = Annotated[str, Field(max_length=_LONGEST_NOTE), BeforeValidator(_one_line)]


def as_note(*parts: str) -> str:
    """What any request takes as its `reason` or `by`. One that a workflow could not build would stall it."""
    return shorten(printable(": ".join(filter(None, parts))), _LONGEST_NOTE)


@dataclass(frozen=True)
class UnreadablePayload:
    """Stands for a payload that is not JSON, so that the runbook can say so."""

    why: str


class Request(BaseModel, extra="forbid"):
    default_field: ClassVar[str] = "node"
    example: ClassVar[str] = '{"node": "gpu-3"}'

    @classmethod
    def parse(cls, *arguments: object) -> Self:
        """From the arguments of a start, a signal or an update, whatever they are."""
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
        """Without its defaults, so that an older worker refuses only a request that uses what it does not know."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @classmethod
    def _no_input(cls) -> str:
        needed = [f"`{name}`" for name, field in cls.model_fields.items() if field.is_required()]
        return f"There is no input: {', '.join(needed)} is missing." if needed else "There is no payload."

    @model_validator(mode="before")
    @classmethod
    def _forgive_spelling(cls, fields: Any) -> Any:
        return normalise_field_names(cls, fields) if isinstance(fields, dict) else fields


class OperationRequest(Request):
    reason: Note = ""
    by: Note = ""
    dry_run: bool = False
    require_approval: bool = False
    approve_within: Duration | None = None  # None: it waits for ever
    revision: Annotated[str, Field(max_length=64)] = ""  # if given, a node or group that has changed is left alone

    @model_validator(mode="after")
    def _waits_if_it_expires(self) -> Self:
        if self.approve_within and not self.require_approval:
            raise ValueError("`approve_within` needs `require_approval`")
        return self

    def as_approved(self, by: str = "") -> Self:
        """For the run that continues it. `by` is who the operation now answers to, its approver included."""
        return self.model_copy(update={"require_approval": False, "approve_within": None, "by": as_note(by or self.by)})

    def approval_lines(self) -> list[str]:
        """For whoever must approve it: all that it asks for beyond the defaults, which a plan may not show, and who."""
        fields = self.model_dump(mode="json", exclude_defaults=True, exclude={*OperationRequest.model_fields})
        fields.pop(self.default_field, None)
        fields |= {f"spec.{name}": value for name, value in fields.pop("spec", {}).items()}
        asked = [f"With {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items()]
        return [*map(printable, asked), f"Asked for by {self.by or 'someone'}" + f": {self.reason}" * bool(self.reason)]

    @property
    def subject(self) -> str:
        """The node or the group."""
        return str(getattr(self, self.default_field))

    @property
    def key(self) -> str:
        """Ends the id under which a command starts it. The same command again attaches."""
        return self.subject

    @property
    def options_text(self) -> str:
        """Two requests with the same terms ask for the same operation."""
        return ""

    @property
    def is_unattended(self) -> bool:
        """Nobody is there to see it fail and ask again."""
        return False

    @property
    def permissions_used(self) -> list[str]:
        """The permissions that it uses, which settings can forbid."""
        return []


class NodeRequest(OperationRequest):
    """For the runbooks that need only a node."""

    node: NodeName
    uid: Annotated[str, Field(max_length=100)] = ""  # if given, a Node with another UID is left alone


class DisruptiveRequest(OperationRequest):
    allow: Annotated[list[Allow], list_of_choices(*Allow)] = []
    timeout: Duration = timedelta(minutes=30)
    urgent: bool = False  # it waits for no window, and goes ahead in the queue
    automatic: bool = False  # no person asked for it, so it stops at the group's out-of-service limit

    @property
    def is_urgent(self) -> bool:
        return self.urgent

    @property
    def is_unattended(self) -> bool:
        return self.automatic and not self.dry_run

    @property
    def options_text(self) -> str:
        allow = f" --allow {','.join(self.allow)}" if self.allow else ""
        return f"--timeout {format_duration(self.timeout)}{allow}{' --urgent' * self.urgent}"

    @property
    def permissions_used(self) -> list[str]:
        return list(self.allow)


class AttributedRequest(Request):
    """A person's word."""

    default_field: ClassVar[str] = "reason"
    example: ClassVar[str] = '{} or {"reason": "GPU 3 replaced"}'

    reason: Note = ""
    by: Note = ""


class ApprovalDecision(AttributedRequest):
    """For the signals and updates `approve` and `deny`."""

    plan_id: Annotated[str, Field(max_length=64)] = ""  # if given, no other plan is approved


RunId = Annotated[str, must_match(r"([0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})?", "a run's id")]


class CancelRequest(AttributedRequest):
    """What a person sends Drover to cancel an operation, whose workflow id may since have passed to another."""

    run_id: RunId = ""  # if given, no other operation is cancelled


class RunApprovalDecision(ApprovalDecision):
    """Likewise, to approve or deny one."""

    run_id: RunId = ""
