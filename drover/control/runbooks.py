"""The table of the runbooks that people start. An entry gives a runbook its API route and its console form."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from drover.control import changes
from drover.control.changes import Change, MultiGroupChange
from drover.control.recall_changes import MoveStageChange, RecallChange
from drover.control.trial_change import TrialChange
from drover.model.common import temporal_names as types
from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.common.requests import NodeRequest, Request
from drover.model.common.results import NodeResult, Result
from drover.model.common.text import shorten
from drover.model.common.validation import bad_input_error, normalise_name
from drover.model.defrag.requests import DefragRequest
from drover.model.defrag.results import DefragResult
from drover.model.drain.requests import DrainRequest
from drover.model.drain.results import DrainResult
from drover.model.groups.requests import ApplyRequest, CapacityRequest
from drover.model.groups.results import ApplyResult, RequestResult
from drover.model.groups.trial import TrialRequest, TrialResult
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
    name: str  # the name of its command
    workflow_type: str
    request: type[Request]
    result: type[Result]
    description: str
    change_class: type[Change[Any]] = changes.WorkflowChange
    verb: str = ""  # the prefix of its workflow ids, if that differs from its name
    may_cover_cluster: bool = False  # its group is optional
    covers_cluster: bool = False  # this is such a runbook's entry for a request that names no group

    @property
    def subject_kind(self) -> str:
        return CLUSTER_SUBJECT if self.covers_cluster else changes.subject_kind_of(self.request)

    @property
    def route(self) -> str:
        """The runbook's path in the console, and under `/api`."""
        kind = self.subject_kind
        return f"/{self.name}" if kind == CLUSTER_SUBJECT else f"/{kind}s/{{{kind}}}/{self.name}"

    @property
    def options(self) -> list[str]:
        """The request's fields that a person may give."""
        return [name for name in self.request.option_names() if name != changes.subject_kind_of(self.request)]

    def build_change(self, options: Mapping[str, Any], *, by: str, subject: str | None = "any") -> Change[Any]:
        return self.change_for(self.parse_request(options, by=by, subject=subject, among=self.options))

    def change_for(self, request: Request) -> Change[Any]:
        """Return the change for a request that a command has built, which may set fields beyond `options`."""
        return self.change_class(self.verb or self.name, self.workflow_type, request, self.result)

    def parse_request(self, options: Mapping[str, Any], *, by: str, subject: str | None, among: list[str]) -> Request:
        """Validate the options, whose names must be in `among`. The error's `fields` has each problem by field."""
        known = {normalise_name(name) for name in among}
        if unknown := [name for name in options if normalise_name(name) not in known]:
            name = shorten(unknown[0], 60)
            way_out = did_you_mean(name, among) or f"The fields are {', '.join(among)}."
            raise DroverError(Code.BAD_INPUT, f"`{self.name}` has no field `{name}`.", way_out)
        subject_field = {self.subject_kind: subject} if self.subject_kind in self.request.model_fields else {}
        try:
            return self.request.model_validate({**options, **subject_field, "by": by})
        except ValidationError as error:
            raise bad_input_error(self.request, error) from None


def _stage_move(name: str, description: str) -> RunbookEntry:
    return RunbookEntry(name, types.RECALL_NODE, StageRequest, NodeResult, description, MoveStageChange)


_RECALL = "Take the node out of production and drain it, for repair. With `auto`, Drover also repairs it."
_REPAIR = "Only mark the node as being repaired by a person. To repair it automatically, recall it with `auto`."
_SCALE = "Buy or release nodes until the group has the given size."
_HIBERNATE = "Release all the group's nodes, and remember its size so that it can be woken."
_WAKE = "Restore a hibernated group's size, and resume its suspended jobs."
_DELETE = "Release the group's nodes, and delete its pool."
_REBOOT = "Drain and reboot the group's nodes, within its node budget."
_DEFRAG = "Move as few pods as possible so that the Pending GPU pods fit, or so that whole nodes are free."
_REQUEST = "Ask for more capacity. The request waits for a person's approval."
_TRIAL = "Buy the cheapest machine, check DNS on it, reboot it, release it and delete its pool."
_RECOVER = "After Temporal's database or namespace is lost, take over and clean up what its operations left."

RUNBOOKS = (
    RunbookEntry("pause", types.PAUSE_NODE, NodeRequest, NodeResult, "Keep new pods off the node. Running pods stay."),
    RunbookEntry("resume", types.RESUME_NODE, NodeRequest, NodeResult, "Reopen a paused or drained node to new pods."),
    RunbookEntry("drain", types.DRAIN_NODE, DrainRequest, DrainResult, "Move the node's workloads to other nodes."),
    RunbookEntry("recall", types.RECALL_NODE, RecallRequest, DrainResult, _RECALL, RecallChange),
    _stage_move("repair", _REPAIR),
    _stage_move("production", "Run the node's health checks, and return it to production if they pass."),
    _stage_move("undo", "Cancel a recall whose repair has not begun, and return the node to production."),
    RunbookEntry("reboot", types.REBOOT_NODE, RebootRequest, DrainResult, "Drain and reboot the node, and reopen it."),
    RunbookEntry("protect", types.PROTECT_NODE, NodeRequest, NodeResult, "Keep the node from being released."),
    RunbookEntry("unprotect", types.UNPROTECT_NODE, NodeRequest, NodeResult, "Let the node be released again."),
    RunbookEntry("release", types.RELEASE_NODE, ReleaseRequest, DrainResult, "Drain the node, and delete its machine."),
    RunbookEntry("check", types.CHECK_NODE, CheckRequest, NodeHealth, "Run the node's health checks now."),
    RunbookEntry("apply", types.APPLY_GROUP, ApplyRequest, ApplyResult, "Create, adopt or update the group."),
    RunbookEntry("scale", types.SCALE_GROUP, ScaleRequest, ScaleResult, _SCALE, changes.ScaleChange),
    RunbookEntry("hibernate", types.HIBERNATE_GROUPS, HibernateRequest, HibernateResult, _HIBERNATE, MultiGroupChange),
    RunbookEntry("wake", types.WAKE_GROUPS, WakeRequest, WakeResult, _WAKE, MultiGroupChange),
    RunbookEntry("delete", types.DELETE_GROUP, DeleteRequest, DeleteResult, _DELETE),
    RunbookEntry("reboot", types.REBOOT_GROUP, RebootGroupRequest, RebootGroupResult, _REBOOT, verb="reboot-group"),
    RunbookEntry(
        "defrag", types.DEFRAG_GROUP, DefragRequest, DefragResult, _DEFRAG, changes.DefragChange, may_cover_cluster=True
    ),
    RunbookEntry("request", types.REQUEST_CAPACITY, CapacityRequest, RequestResult, _REQUEST),
    RunbookEntry("sweep", types.HEALTH_SWEEP, SweepRequest, SweepResult, "Check each of the group's nodes now."),
    RunbookEntry("doctor", types.TRY_ACCOUNT, TrialRequest, TrialResult, _TRIAL, TrialChange, verb="trial"),
)
RECOVERY = RunbookEntry("recover", types.RECOVER, RecoverRequest, RecoverResult, _RECOVER, changes.ClusterChange)
CLUSTER_RUNBOOKS = (*(replace(entry, covers_cluster=True) for entry in RUNBOOKS if entry.may_cover_cluster), RECOVERY)


def find_runbook(subject_kind: str, name: str) -> RunbookEntry:
    known = {runbook.name: runbook for runbook in RUNBOOKS if runbook.subject_kind == subject_kind}
    if name not in known:
        way_out = did_you_mean(name, known) or f"There are: {', '.join(known)}."
        raise DroverError(Code.BAD_INPUT, f"A {subject_kind} has no runbook `{shorten(name, 60)}`.", way_out)
    return known[name]
