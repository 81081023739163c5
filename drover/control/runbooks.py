"""The runbooks that people start. One line here gives a runbook its route in the API and its form in the console."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from drover.control.changes import (
    CapacityRequestChange,
    Change,
    ClusterChange,
    MultiGroupChange,
    ScaleChange,
    WorkflowChange,
    subject_kind_of,
)
from drover.control.recall_changes import MoveStageChange, RecallChange
from drover.model.common import temporal_names as types
from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.common.requests import NodeRequest, Request
from drover.model.common.results import NodeResult, Result
from drover.model.common.text import shorten
from drover.model.common.validation import bad_input_error, normalise_name
from drover.model.drain.requests import DrainRequest
from drover.model.drain.results import DrainResult
from drover.model.groups.requests import ApplyRequest, CapacityRequest
from drover.model.groups.results import ApplyResult, RequestResult
from drover.model.health.payloads import CheckRequest, NodeHealth, SweepRequest, SweepResult
from drover.model.nodes.requests import RebootRequest, ReleaseRequest
from drover.model.recovery.payloads import CLUSTER_SUBJECT, RecoverRequest, RecoverResult
from drover.model.repair.requests import RecallRequest, StageRequest
from drover.model.rollout.reboot import RebootGroupRequest, RebootGroupResult
from drover.model.scaling.lifecycle_requests import DeleteRequest, HibernateRequest, WakeRequest
from drover.model.scaling.lifecycle_results import DeleteResult, HibernateResult, WakeResult
from drover.model.scaling.requests import ScaleRequest
from drover.model.scaling.results import ScaleResult


@dataclass(frozen=True)
class RunbookEntry:
    name: str  # as its command has it
    workflow_type: str
    request: type[Request]
    result: type[Result]
    description: str
    change_class: type[Change[Any]] = WorkflowChange
    verb: str = ""  # begins its workflow ids, where that is not its name

    @property
    def subject_kind(self) -> str:
        return subject_kind_of(self.request)

    @property
    def route(self) -> str:
        """In the console, and under `/api`."""
        return (
            f"/{self.name}"
            if self.subject_kind == CLUSTER_SUBJECT
            else f"/{self.subject_kind}s/{{{self.subject_kind}}}/{self.name}"
        )

    @property
    def options(self) -> list[str]:
        """The request's fields that a person may give."""
        return [name for name in self.request.option_names() if name != self.subject_kind]

    def build_change(self, options: Mapping[str, Any], *, by: str, subject: str = "any") -> Change[Any]:
        return self.change_for(self.parse_request(options, by=by, subject=subject, among=self.options))

    def change_for(self, request: Request) -> Change[Any]:
        """Of a command that builds its own, as it may give more than `options`."""
        return self.change_class(self.verb or self.name, self.workflow_type, request, self.result)

    def parse_request(self, options: Mapping[str, Any], *, by: str, subject: str, among: list[str]) -> Request:
        """Checks the options before anything is started. The error's `fields` has each fault by its field."""
        known = {normalise_name(name) for name in among}
        if unknown := [name for name in options if normalise_name(name) not in known]:
            typed = shorten(unknown[0], 60)
            way_out = did_you_mean(typed, among) or f"The fields are {', '.join(among)}."
            raise DroverError(Code.BAD_INPUT, f"`{self.name}` has no field `{typed}`.", way_out)
        about = {self.subject_kind: subject} if self.subject_kind in self.request.model_fields else {}
        try:
            return self.request.model_validate({**options, **about, "by": by})
        except ValidationError as error:
            raise bad_input_error(self.request, error) from None


RUNBOOKS = (
    RunbookEntry("pause", types.PAUSE_NODE, NodeRequest, NodeResult, "Keep new work off the node. Running work stays."),
    RunbookEntry("resume", types.RESUME_NODE, NodeRequest, NodeResult, "Lift the node's pause and its drain's hold."),
    RunbookEntry("drain", types.DRAIN_NODE, DrainRequest, DrainResult, "Empty the node while its work keeps running."),
    RunbookEntry(
        "recall", types.RECALL_NODE, RecallRequest, DrainResult, "Take the node out, for repair.", RecallChange
    ),
    RunbookEntry(
        "repair", types.RECALL_NODE, StageRequest, NodeResult, "Record that its repair has begun.", MoveStageChange
    ),
    RunbookEntry(
        "production", types.RECALL_NODE, StageRequest, NodeResult, "Check the node, and return it.", MoveStageChange
    ),
    RunbookEntry(
        "undo", types.RECALL_NODE, StageRequest, NodeResult, "Call off a recall before its repair.", MoveStageChange
    ),
    RunbookEntry("reboot", types.REBOOT_NODE, RebootRequest, DrainResult, "Drain the node, reboot it and return it."),
    RunbookEntry("protect", types.PROTECT_NODE, NodeRequest, NodeResult, "Keep the node from being released."),
    RunbookEntry("unprotect", types.UNPROTECT_NODE, NodeRequest, NodeResult, "Let the node be released again."),
    RunbookEntry("release", types.RELEASE_NODE, ReleaseRequest, DrainResult, "Empty the node, and end its machine."),
    RunbookEntry("check", types.CHECK_NODE, CheckRequest, NodeHealth, "Run the node's health checks now."),
    RunbookEntry("apply", types.APPLY_GROUP, ApplyRequest, ApplyResult, "Create, adopt or update the group."),
    RunbookEntry(
        "scale", types.SCALE_GROUP, ScaleRequest, ScaleResult, "Buy or release nodes, to a size.", ScaleChange
    ),
    RunbookEntry(
        "hibernate", types.HIBERNATE_GROUPS, HibernateRequest, HibernateResult, "Go to zero for now.", MultiGroupChange
    ),
    RunbookEntry(
        "wake", types.WAKE_GROUPS, WakeRequest, WakeResult, "Restore its size, and resume its jobs.", MultiGroupChange
    ),
    RunbookEntry("delete", types.DELETE_GROUP, DeleteRequest, DeleteResult, "Release its nodes, and remove its pool."),
    RunbookEntry(
        "reboot",
        types.REBOOT_GROUP,
        RebootGroupRequest,
        RebootGroupResult,
        "Reboot its nodes in turn.",
        verb="reboot-group",
    ),
    RunbookEntry(
        "request", types.REQUEST_CAPACITY, CapacityRequest, RequestResult, "Ask for capacity.", CapacityRequestChange
    ),
    RunbookEntry("sweep", types.HEALTH_SWEEP, SweepRequest, SweepResult, "Check each of the group's nodes now."),
)
RECOVERY = RunbookEntry(
    "recover",
    types.RECOVER,
    RecoverRequest,
    RecoverResult,
    "After Temporal's database or namespace is lost, take over and settle what its operations left.",
    ClusterChange,
)


def find_runbook(noun: str, name: str) -> RunbookEntry:
    known = {each.name: each for each in RUNBOOKS if each.subject_kind == noun}
    if name not in known:
        way_out = did_you_mean(name, known) or f"There are: {', '.join(known)}."
        raise DroverError(Code.BAD_INPUT, f"A {noun} has no runbook `{shorten(name, 60)}`.", way_out)
    return known[name]
