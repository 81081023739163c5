"""The evidence that the checker collects, and the violations that it reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qs, urlsplit

from drover.kube.client import Json
from drover.lab.clouds.models import LedgerEntry
from drover.lab.kube import objects

EVICTION_LIMIT_SECONDS = 600  # the default that the manual states


@dataclass(frozen=True)
class WorkflowRunRef:
    """One execution of a workflow, including the runs that it continues as."""

    workflow_id: str
    run_id: str  # the first run's


@dataclass(frozen=True)
class Violation:
    invariant: str
    what: str
    cause: "AuditedWrite | LedgerEntry | None" = field(default=None, compare=False)  # the call at fault, if any
    # A leftover is no violation while one of these runs is open.
    excused_by: tuple[WorkflowRunRef, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return f"{self.invariant}: {self.what}"


@dataclass(frozen=True)
class ObjectChange:
    """One watch event, whoever caused it."""

    resource: str
    item: Json
    deleted: bool
    seen_at: float


@dataclass(frozen=True)
class AuditedWrite:
    """A request from the audit log, whether or not it succeeded: one of Drover's, or another tool's eviction."""

    verb: str
    resource: str
    subresource: str = ""
    namespace: str = ""
    name: str = ""
    body: Json | list[Json] | None = None
    status: int = 200
    dry_run: bool = False
    version: int | None = None  # the resourceVersion in the response
    sent_at: float = 0
    done_at: float = 0
    denied_by_rbac: bool = False
    api: str = ""  # the root of its resource's paths, such as /apis/batch/v1
    message: str = ""  # the server's reason for a refusal

    @classmethod
    def from_audit(cls, event: Json) -> Self:
        target, body = event.get("objectRef", {}), event.get("requestObject")
        returned = event.get("responseObject", {}).get("metadata", {})
        return cls(
            verb=event["verb"],
            resource=target.get("resource", ""),
            subresource=target.get("subresource", ""),
            namespace=target.get("namespace", ""),
            name=target.get("name") or returned.get("name", ""),
            body=body,
            status=event.get("responseStatus", {}).get("code", 0),
            dry_run="dryRun" in parse_qs(urlsplit(event["requestURI"]).query) or "dryRun" in _delete_options(body),
            version=int(returned["resourceVersion"]) if returned.get("resourceVersion") else None,
            sent_at=objects.epoch(event["requestReceivedTimestamp"]),
            done_at=objects.epoch(event["stageTimestamp"]),
            denied_by_rbac=event.get("annotations", {}).get("authorization.k8s.io/decision") == "forbid",
            api=f"/apis/{target['apiGroup']}/{target.get('apiVersion')}" if target.get("apiGroup") else "/api/v1",
            message=event.get("responseStatus", {}).get("message", ""),
        )

    @property
    def target(self) -> str:
        return "/".join(filter(None, (self.namespace, self.name)))

    @property
    def took_effect(self) -> bool:
        return 200 <= self.status < 300 and not self.dry_run

    @property
    def evicts(self) -> bool:
        return self.subresource == "eviction"

    @property
    def removes(self) -> bool:
        return self.evicts or self.verb in ("delete", "deletecollection")

    @property
    def required_uid(self) -> str | None:
        uid: str | None = _delete_options(self.body).get("preconditions", {}).get("uid")
        return uid

    def __str__(self) -> str:
        return f"{self.verb} {'/'.join(filter(None, (self.resource, self.subresource)))} {self.target}"


@dataclass(frozen=True)
class OtherTools:
    """The evictions that anyone but Drover asked for, and the seconds for which Drover may refuse each."""

    evictions: Sequence[AuditedWrite] = ()
    limit: float = EVICTION_LIMIT_SECONDS


@dataclass(frozen=True)
class ChangeStep:
    """A change, with the object as it was before, and Drover's write if that caused it."""

    change: ObjectChange
    before: Json
    write: AuditedWrite | None

    @property
    def after(self) -> Json:
        return self.change.item


def _delete_options(body: Json | list[Json] | None) -> Json:
    options: Json = body.get("deleteOptions", body) if isinstance(body, dict) else {}
    return options
