"""Gathers evidence from a running lab. Every change stays in memory until `start_scenario` is called."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path

from pydantic_core import from_json
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from drover.kube.client import Json, KubeClient
from drover.lab.clouds.models import LedgerEntry
from drover.lab.invariants.evidence import (
    EVICTION_LIMIT_SECONDS,
    AuditedWrite,
    ObjectChange,
    OtherTools,
    Violation,
    WorkflowRunRef,
)
from drover.lab.invariants.leftovers import find_leftovers
from drover.lab.invariants.replay import find_violations
from drover.lab.kube.mirror import Mirror, mirroring
from drover.lab.runtime.control_plane import WORKER_USERS
from drover.model.groups.status import API_VERSION

Ledger = Callable[[], list[LedgerEntry]]  # returns everything that the fake clouds have done
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_WATCHED = {
    "/api/v1": ("nodes", "pods", "services", "persistentvolumeclaims", "persistentvolumes"),
    "/api/v1/namespaces/gpu-drover": ("configmaps",),
    "/apis/apps/v1": ("deployments", "replicasets", "statefulsets"),
    "/apis/batch/v1": ("jobs",),
    "/apis/policy/v1": ("poddisruptionbudgets",),
    "/apis/resource.k8s.io/v1": ("resourceclaims", "resourceslices"),
    f"/apis/{API_VERSION}": ("nodegroups",),
}
_OF_OWNERS = {
    "/apis/karpenter.sh/v1": ("nodepools", "nodeclaims"),
    "/apis/cluster.x-k8s.io/v1beta2": ("machinedeployments", "machines"),
}


class InvariantChecker:
    def __init__(self, kube: KubeClient, audit_log: Path, ledger: Ledger) -> None:
        self._kube = kube
        self._ledger = ledger
        self.mirrors = self._mirrors_of(_WATCHED)
        self._audit_log = audit_log
        self._caught_up_at = ""  # the cluster's revision
        self._forget_history()

    @asynccontextmanager
    async def watching_owners(self) -> AsyncIterator[None]:
        """Also judge Drover's use of Karpenter and Cluster API during the block. Their CRDs must be installed."""
        more = self._mirrors_of(_OF_OWNERS)
        async with mirroring(*more.values()):
            self.mirrors |= more
            try:
                yield
            finally:
                self.mirrors = {resource: mirror for resource, mirror in self.mirrors.items() if resource not in more}

    def _mirrors_of(self, kinds: Mapping[str, Collection[str]]) -> dict[str, Mirror]:
        return {
            resource: Mirror(self._kube, f"{root}/{resource}", partial(self._changed, resource))
            for root, resources in kinds.items()
            for resource in resources
        }

    async def start_scenario(self) -> None:
        """Forget the history so far, and start from the cluster's current state as a new checker would."""
        await self._catch_up()
        self._forget_history()
        for resource, mirror in self.mirrors.items():
            for item in mirror.items.values():
                self._changed(resource, item, deleted=False)

    def _forget_history(self) -> None:
        self.changes: list[ObjectChange] = []
        self._offset = self._audit_log.stat().st_size
        self._started_at = time.time()
        self._writes: list[AuditedWrite] = []
        self._evictions_by_others: list[AuditedWrite] = []
        self.eviction_limit: float = EVICTION_LIMIT_SECONDS  # A scenario that gives Drover another limit sets this.
        self._arrived: dict[str, str] = {}  # by audit id

    def writes(self) -> list[AuditedWrite]:
        """Return Drover's writes since the checker or the scenario started."""
        self._read_audit_log()
        return [write for write in self._writes if write.sent_at >= self._started_at]

    def evictions_by_others(self) -> list[AuditedWrite]:
        """Return the evictions that anyone but Drover has asked for, whether or not they were refused."""
        self._read_audit_log()
        return [write for write in self._evictions_by_others if write.sent_at >= self._started_at]

    def _read_audit_log(self) -> None:
        with self._audit_log.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    if line.startswith(b'{"kind":"Event"'):  # The first offset may be in the middle of a line.
                        self._audited(from_json(line))

    def unanswered_requests(self) -> list[str]:
        """Return the requests whose arrival was logged but whose outcome was not. Their changes cannot be checked."""
        self._read_audit_log()
        return list(self._arrived.values())

    async def violations(self, announced: Collection[str] = ()) -> list[Violation]:
        """Return all violations so far, except those of I7. `announced` names the pods that may be preempted."""
        await self._catch_up()  # This also gives the server time to log a request that it has only just answered.
        writes, entries = self.writes(), self._ledger()
        others = OtherTools(self.evictions_by_others(), self.eviction_limit)
        await self._catch_up()
        return find_violations(self.changes, writes, announced, entries, others)

    async def leftovers(self) -> list[Violation]:
        """Return the leftovers, which violate I7 if no operation is open now."""
        await self._catch_up()
        items = {resource: list(mirror.items.values()) for resource, mirror in self.mirrors.items()}
        # Custom resources are not watched, as most clusters lack their CRDs. Those that Drover has marked are read.
        for write in {(write.resource, write.target): write for write in self.writes() if write.took_effect}.values():
            if write.verb == "patch" and write.namespace and write.resource not in self.mirrors:
                path = f"{write.api}/namespaces/{write.namespace}/{write.resource}/{write.name}"
                if item := await self._kube.find(path):
                    items.setdefault(write.resource, []).append(item)
        return find_leftovers(items)

    async def abandoned_marks(self, temporal: Client) -> list[Violation]:
        """Return the current violations of I7: the leftovers whose own operations have ended."""
        left = await self.leftovers()
        runs = {run for violation in left for run in violation.excused_by}
        still_open = {run for run in runs if await _is_open(temporal, run)}
        return [violation for violation in left if still_open.isdisjoint(violation.excused_by)]

    async def _catch_up(self) -> None:
        """Bring the mirrors up to date. Any list has the whole cluster's revision, so one shows if that is needed."""
        revision = (await self._kube.get("/api/v1/podtemplates", limit="1"))["metadata"]["resourceVersion"]
        if revision != self._caught_up_at:
            await asyncio.gather(*(mirror.catch_up() for mirror in self.mirrors.values()))
            self._caught_up_at = revision

    def _audited(self, event: Json) -> None:
        if event["stage"] == "RequestReceived":
            self._arrived[event["auditID"]] = f"{event['verb']} {event['requestURI']}"
        else:
            self._arrived.pop(event["auditID"], None)
            by_drover = event["user"].get("username") in WORKER_USERS
            (self._writes if by_drover else self._evictions_by_others).append(AuditedWrite.from_audit(event))

    def _changed(self, resource: str, item: Json, deleted: bool) -> None:
        self.changes.append(ObjectChange(resource, item, deleted, time.time()))


async def _is_open(temporal: Client, run: WorkflowRunRef) -> bool:
    """Return whether the run is open. A later execution under the same workflow id is a different operation."""
    try:
        latest = await temporal.get_workflow_handle(run.workflow_id).describe()
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            return False
        raise
    return latest.status in _OPEN and latest.raw_info.first_run_id == run.run_id


@asynccontextmanager
async def checking_invariants(kube: KubeClient, audit_log: Path, ledger: Ledger) -> AsyncIterator[InvariantChecker]:
    checker = InvariantChecker(kube, audit_log, ledger)
    has_owners = all([await kube.find(root) for root in _OF_OWNERS])
    async with mirroring(*checker.mirrors.values()), checker.watching_owners() if has_owners else nullcontext():
        yield checker
