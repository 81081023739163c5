"""Reads a job's owners to learn how it stops. They are not watched, because few clusters have all their CRDs."""

import asyncio
from urllib.parse import quote

from drover.kube.client import ApiError, Json, KubeClient
from drover.kube.decode.meta import controller_of, find_condition, read_mark
from drover.kube.jobs.suspend import JobSuspender, is_suspended, object_path
from drover.model.cluster.fleet import Fleet
from drover.model.common import marks
from drover.model.common.errors import Code
from drover.model.common.text import as_sentence, shorten
from drover.model.drain.pod_marks import OperationMark
from drover.model.jobs.job import Job, ObjectRef, Obstacle, Stopping, SuspendableKind, Switch
from drover.model.jobs.moves import JobMove, JobOwnerState, SuspendState
from drover.model.owners.kinds import OwnerKind, value_at_path
from drover.model.owners.known import (
    BATCH_JOB,
    KUEUE,
    KUEUE_POD_GROUP,
    KUEUE_QUEUE_NAME,
    KUEUE_VERSIONS,
    NATIVE_POD_GROUP,
)
from drover.plan.jobs import discovery

KUEUE_WORKLOADS = {
    version: SuspendableKind(
        api_version=f"{KUEUE}/{version}", kind="Workload", plural="workloads", field=("spec", "active"), stops_at=False
    )
    for version in KUEUE_VERSIONS
}
_POD_GROUP_VERSIONS = ("v1", "v1beta1", "v1alpha3", "v1alpha2")
_MAX_OWNER_DEPTH = 4  # owner references can form a cycle
_OTHERWISE = "let it finish (`drover recall --policy wait`), or use --policy evict."


class _UnusableError(Exception):
    def __init__(self, code: Code, why: str, way_out: str) -> None:
        self.code, self.why, self.way_out = code, why, way_out


class JobOwnerReader:
    def __init__(self, client: KubeClient, fleet: Fleet) -> None:
        self._client = client
        self._fleet = fleet
        self.suspender = JobSuspender(client)

    async def inspect(self, job: Job, *, gives_up_admission: bool = False) -> Job | None:
        """Complete a job that was inferred from its pods, changing nothing. Return None if it is no job after all."""
        try:
            if job.owner:
                kind, found = await self._top_owner(job.owner)
                if kind.only_a_part:
                    return None
                job = _job_from_owner(job, kind, found)
                if kind is not BATCH_JOB and _has_ended(kind, found):
                    return job.model_copy(update={"ended": True, "obstacle": None, "switches": []})
                if kind.suspend_field and (workload := await self._kueue_workload(job, found)):
                    job = discovery.with_kueue_workload(
                        self._fleet, job, workload, gives_up_admission=gives_up_admission
                    )
            elif NATIVE_POD_GROUP in job.labels and not await self._is_gang(job):
                return None
            elif workload := await self._kueue_workload_of_pod_group(job):
                job = discovery.with_kueue_workload(self._fleet, job, workload)
            await asyncio.gather(*map(self._require_suspendable, job.switches if job.obstacle is None else ()))
        except _UnusableError as error:
            cause = shorten(f"{job.name} cannot be stopped as one: {as_sentence(error.why)}", 600)
            obstacle = Obstacle(code=error.code, cause=cause, way_out=f"{error.way_out}, {_OTHERWISE}")
            return job.model_copy(update={"obstacle": obstacle})
        return job

    async def read_state(self, move: JobMove) -> JobOwnerState:
        job = move.job
        refs = {ref.uid: ref for ref in (job.owner, *job.switches) if ref}
        items = dict(zip(refs, await asyncio.gather(*map(self.suspender.read, refs.values())), strict=True))
        states = {}
        for field in job.switches:
            if item := items[field.uid]:
                by = read_mark(item, marks.SUSPENDED_BY, OperationMark)
                version, is_ours = int(item["metadata"]["resourceVersion"]), bool(by and by.operation == move.mark)
                states[field.uid] = SuspendState(version, is_suspended(field, item), is_ours)
        owner = items[job.owner.uid] if job.owner else None
        kind = self._kind_of(job.owner) if job.owner else None
        entry = items[job.switches[0].uid] if job.stops_by is Stopping.REQUEUE else None
        return JobOwnerState(
            suspend_states=states,
            ended=kind is not None and (owner is None or _has_ended(kind, owner)),
            queued=bool(entry) and not _is_admitted(entry or {}),
            labels=kind.indirect_pod_labels(owner) if kind and owner else None,
        )

    def _kind_of(self, ref: ObjectRef) -> OwnerKind:
        return self._fleet.owners.kind_for_job(ref.group, ref.kind) or BATCH_JOB

    async def _is_gang(self, job: Job) -> bool:
        """A PodGroup with the `basic` policy is no gang, because the scheduler places its pods one by one."""
        for version in _POD_GROUP_VERSIONS:
            path = f"/apis/scheduling.k8s.io/{version}/namespaces/{job.namespace}/podgroups"
            if found := await self._find(f"{path}/{quote(job.labels[NATIVE_POD_GROUP], safe='')}"):
                return value_at_path(found, ("spec", "schedulingPolicy", "basic")) is None
        return True

    async def _top_owner(self, ref: ObjectRef) -> tuple[OwnerKind, Json]:
        for _ in range(_MAX_OWNER_DEPTH):
            kind = self._kind_of(ref)
            found = await self._read(ref, kind)
            above = controller_of(found)
            if not (whole := discovery.job_for_owner(self._fleet, ref.namespace, above)):
                break
            ref = whole.owner or ref
        return kind, found

    async def _read(self, ref: ObjectRef, kind: OwnerKind) -> Json:
        """Try every known version, because the server may no longer serve the one that the reference names."""
        for version in sorted(kind.versions, key=lambda name: not ref.api_version.endswith(f"/{name}")):
            served = ref.model_copy(update={"api_version": f"{kind.group}/{version}"})
            if (found := await self._find(object_path(served))) and found["metadata"]["uid"] == ref.uid:
                return found
        known, named = " or ".join(kind.versions), ref.api_version.rpartition("/")[2]
        if named not in kind.versions:
            raise _UnusableError(Code.JOB_OWNER_UNKNOWN, f"it is {named}, and Drover knows {known}", "Upgrade Drover")
        why = f"{kind} {ref.name} cannot be found as {known}"
        raise _UnusableError(Code.JOB_OWNER_UNKNOWN, why, "Install its CRD or delete its pods")

    async def _known_version(self, group: str, versions: tuple[str, ...], what: str) -> str | None:
        """Return the first of `versions` that the cluster serves, or None if it has no such API."""
        found = await self._find(f"/apis/{group}")
        served = [entry["version"] for entry in found["versions"]] if found else []
        known = next((version for version in versions if version in served), None)
        if served and not known:
            why = f"the cluster serves {what} as {', '.join(served)}, and Drover knows {', '.join(versions)}"
            raise _UnusableError(Code.JOB_OWNER_UNKNOWN, why, "Upgrade Drover")
        return known

    async def _kueue_workload(self, job: Job, owner: Json) -> Switch | None:
        """Return the job's Workload, if Kueue manages the job. Kueue can also manage jobs that name no queue."""
        try:
            if not (version := await self._known_version(KUEUE, KUEUE_VERSIONS, "Kueue's Workload")):
                return None
            path = f"/apis/{KUEUE}/{version}/namespaces/{job.namespace}/workloads"
            listed = await self._find(f"{path}?labelSelector={KUEUE}/job-uid%3D{owner['metadata']['uid']}")
        except _UnusableError:
            if KUEUE_QUEUE_NAME in owner["metadata"].get("labels", {}):
                raise
            return None
        for item in listed["items"] if listed else ():
            if find_condition(item, "Finished").get("status") != "True":
                return KUEUE_WORKLOADS[version].for_object(item["metadata"])
        return None

    async def _kueue_workload_of_pod_group(self, job: Job) -> Switch | None:
        """Return the Workload, named after the group, as Kueue would put an evicted pod back on the same node."""
        pods = (pod for pod in discovery.ranks_of(self._fleet, job) if pod.placed_by_kueue)
        name = next((pod.job_labels.get(KUEUE_POD_GROUP) for pod in pods), None)
        if not name or not (version := await self._known_version(KUEUE, KUEUE_VERSIONS, "Kueue's Workload")):
            return None
        found = await self._find(f"/apis/{KUEUE}/{version}/namespaces/{job.namespace}/workloads/{quote(name, safe='')}")
        return KUEUE_WORKLOADS[version].for_object(found["metadata"]) if found else None

    async def _find(self, path: str) -> Json | None:
        try:
            return await self._client.find(path)
        except ApiError as error:
            raise _refusal(error) from None

    async def _require_suspendable(self, switch: Switch) -> None:
        try:
            if not await self.suspender.dry_run_suspend(switch):
                why = f"this version of {switch.kind} has no `{'.'.join(switch.field)}`"
                raise _UnusableError(Code.JOB_OWNER_UNKNOWN, why, "Upgrade its operator")
        except ApiError as error:
            if "dry run" not in error.message and error.status != 404:  # some webhooks do not support dry runs
                raise _refusal(error) from None


def _job_from_owner(job: Job, kind: OwnerKind, found: Json) -> Job:
    if kind is BATCH_JOB:
        return job
    meta = found["metadata"]
    owner = discovery.owner_ref(kind, found["apiVersion"], job.namespace, meta["name"], meta["uid"])
    job = Job(name=f"{kind} {job.namespace}/{owner.name}", namespace=job.namespace, owner=owner)
    job.labels, job.obstacle = kind.indirect_pod_labels(found), discovery.stop_cost_obstacle(job.name, kind.cost(found))
    if kind.stop_loses:
        job.obstacle = job.obstacle or discovery.lost_work_obstacle(job.name, kind)
    if kind.suspend_field:
        job.stops_by, job.switches = Stopping.SUSPEND, [Switch(**dict(owner), field=kind.suspend_field)]
    return job


def _refusal(error: ApiError) -> Exception:
    if error.status == 401 or error.is_short_lived:
        return error
    way_out = "Grant the worker that permission" if error.is_rbac_denial else "Fix what the server reports"
    return _UnusableError(Code.JOB_OWNER_REFUSED, error.message, way_out)


def _has_ended(kind: OwnerKind, owner: Json) -> bool:
    if "deletionTimestamp" in owner["metadata"]:
        return True
    if kind.phase_field:
        return value_at_path(owner, kind.phase_field) in kind.end_states
    return any(find_condition(owner, name).get("status") == "True" for name in kind.end_states)


def _is_admitted(workload: Json) -> bool:
    admitted, evicted = (find_condition(workload, name).get("status") == "True" for name in ("Admitted", "Evicted"))
    return admitted and not evicted
