"""Works out which pods make up one job, and how that job can be stopped without using up its retries."""

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import OwnerRef, Pod, Workload
from drover.model.common import marks
from drover.model.common.errors import Code
from drover.model.jobs.job import Job, ObjectRef, Obstacle, Stopping, Switch
from drover.model.owners.kinds import OwnerKind, StopCost
from drover.model.owners.known import BATCH_JOB, VOLCANO
from drover.plan.drain.methods import eviction_fails_job, spans_nodes, will_be_replaced
from drover.plan.scheduling.predicates import has_labels

LET_JOB_FINISH = "Let it finish (`drover recall --policy wait`), stop it yourself, or use --policy evict."
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 10, 600  # in seconds, as in Kubernetes' Job controller


def job_of(fleet: Fleet, pod: Pod) -> Job | None:
    """Return the pod's job, judging by watched objects only, or None if it is tied to no pod on another node."""
    if pod.independent:
        return None
    workload = fleet.workload_of(pod)
    for owner in (pod.owner, workload.owner if workload else None):
        if job := job_for_owner(fleet, pod.namespace, owner):
            return job
    if pod.gang and (kind := fleet.owners.kind_for_gang(pod.job_labels)):
        return _job_for_gang(fleet, pod, kind)
    if workload and workload.job:
        lockstep = spans_nodes(fleet, workload) and (workload.job.indexed or eviction_fails_job(fleet, pod, workload))
        if lockstep or workload.job.queued:
            return job_for_batch_job(fleet, workload)
    return None


def _job_for_gang(fleet: Fleet, pod: Pod, kind: OwnerKind) -> Job:
    labels = {key: pod.job_labels.get(key, "") for key in (kind.together_by, kind.part_label) if key}
    title = f"{kind} {pod.namespace}/{labels[kind.together_by]}"
    part = f" group {labels[kind.part_label]}" if kind.part_label else ""
    job = Job(name=title + part, namespace=pod.namespace, labels=labels, family=title if part else "")
    job = _with_stop_method(fleet, job)
    if labels.get(kind.part_label) and not labels[kind.part_label].isdecimal():
        cause = f"{job.name} has a hash for its index, so Drover could not tell which group replaces it."
        job.obstacle = Obstacle(code=Code.MULTI_NODE_JOB, cause=cause, way_out=LET_JOB_FINISH)
    elif kind.stop_loses and len(ranks_of(fleet, job)) > 1:
        job.obstacle = job.obstacle or lost_work_obstacle(job.name, kind)
    return job


def lost_work_obstacle(name: str, kind: OwnerKind) -> Obstacle:
    cause, way_out = f"Stopping {name} would lose {kind.stop_loses}.", "Pass --allow lost-work to stop it."
    if kind.how_to_avoid_loss:
        way_out = f"{kind.how_to_avoid_loss}. Then pass --allow lost-work."
    return Obstacle(code=Code.STOP_WOULD_LOSE_WORK, cause=cause, way_out=way_out)


def job_for_owner(fleet: Fleet, namespace: str, owner: OwnerRef | None) -> Job | None:
    """Return the job that this owner stands for, or None if its pods need not move together."""
    if owner is None or not (kind := fleet.owners.kind_for_job(owner.group, owner.kind)):
        return None
    api_version = f"{owner.group}/{owner.version or kind.versions[0]}"
    ref = owner_ref(kind, api_version, namespace, owner.name, owner.uid)
    stops_by = Stopping.SUSPEND if kind.suspend_field else Stopping.EVICT
    return Job(name=f"{kind} {namespace}/{owner.name}", namespace=namespace, owner=ref, stops_by=stops_by)


def owner_ref(kind: OwnerKind, version: str, namespace: str, name: str, uid: str) -> ObjectRef:
    return ObjectRef(api_version=version, kind=kind.kind, plural=kind.plural, namespace=namespace, name=name, uid=uid)


def job_for_batch_job(fleet: Fleet, workload: Workload) -> Job:
    owner = owner_ref(BATCH_JOB, "batch/v1", workload.namespace, workload.name, workload.uid)
    return _with_stop_method(fleet, Job(name=str(workload), namespace=workload.namespace, owner=owner))


def suspend_field_of(job: Workload) -> Switch:
    ref = owner_ref(BATCH_JOB, "batch/v1", job.namespace, job.name, job.uid)
    return Switch(**dict(ref), field=BATCH_JOB.suspend_field)


def pods_of_job(fleet: Fleet, job: Job) -> list[Pod]:
    """Return the job's pods, including those that are terminating or have finished."""
    found = fleet.pods_of(job.owner.uid) if job.owner else []
    for key, value in list(job.labels.items())[:1]:
        labelled = fleet.pods.where(label=f"{key}={value}")
        found += [pod for pod in labelled if pod.namespace == job.namespace and has_labels(pod.job_labels, job.labels)]
    if kind := fleet.owners.gang_kind_for_labels(job.labels):
        found = [pod for pod in found if not kind.excludes(pod.job_labels)]
    pods = {pod.uid: pod for pod in found if not pod.independent and (pod.finished or not pod.stay_reason)}
    return sorted(pods.values(), key=lambda pod: pod.key)


def ranks_of(fleet: Fleet, job: Job) -> list[Pod]:
    return [pod for pod in pods_of_job(fleet, job) if pod.live and pod.node]


def with_kueue_workload(fleet: Fleet, job: Job, entry: Switch, *, gives_up_admission: bool = False) -> Job:
    """Evict the job if it survives that, which keeps its admission. Otherwise deactivate its Kueue Workload.

    Suspending the job itself would not work, because Kueue undoes that at once.
    """
    ranks = ranks_of(fleet, job)
    owners = _owners(fleet, ranks)
    pinned = any(pod.placed_by_kueue or marks.HOSTNAME in pod.needs.node_selector for pod in ranks)
    survives = all(owner and owner.job and owner.job.evictions_survived is None for owner in owners)
    if survives and not (pinned or gives_up_admission):
        evicted = {"stops_by": Stopping.EVICT, "obstacle": None, "back_off": _back_off(fleet, owners)}
        return job.model_copy(update={**evicted, "switches": [], "keeps_admission": True})
    obstacle = None if job.owner and job.owner.group == BATCH_JOB.group else job.obstacle
    requeued = {"stops_by": Stopping.REQUEUE, "switches": [entry], "obstacle": obstacle, "back_off": 0}
    return job.model_copy(update={**requeued, "pinned_by_queue": pinned})


def stop_cost_obstacle(name: str, cost: StopCost | None) -> Obstacle | None:
    if cost is None:
        return None
    if cost.fatal:
        return Obstacle(code=Code.JOB_WOULD_FAIL, cause=f"A stop would end {name}: {cost.why}.", way_out=LET_JOB_FINISH)
    cause = f"A stop would cost {name} a retry: {cost.why}."
    return Obstacle(code=Code.JOB_WOULD_RETRY, cause=cause, way_out="Let it finish, or pass --allow job-retry.")


def stops_by_eviction(fleet: Fleet, job: Job, pod: Pod) -> bool:
    """Return whether the pod must be evicted, because suspending the job does not stop it."""
    if job.owner:
        return not job.switches
    workload = fleet.workload_of(pod)
    return not (workload and any(switch.uid == workload.uid for switch in job.switches))


def finished_volcano_pod(fleet: Fleet, node: str) -> Pod | None:
    """Return a finished pod of an unfinished job, which Volcano would run again if its Node were removed."""
    for pod in fleet.pods.where(node=node):
        finished = pod.succeeded and pod.ended_by_itself and pod.owner and pod.owner.group == VOLCANO
        if finished and pod.owner and any(not peer.finished for peer in fleet.pods.where(owner=pod.owner.uid)):
            return pod
    return None


def _with_stop_method(fleet: Fleet, job: Job) -> Job:
    """Make the job stop by suspending the batch Jobs in it and evicting its other pods."""
    ranks = ranks_of(fleet, job)
    owners = _owners(fleet, ranks)
    batch = [owner for owner in owners if owner and owner.job]
    managed = [owner for owner in batch if owner.job and (owner.job.managed_by or (owner.job.queued and not job.owner))]
    job.switches = [suspend_field_of(owner) for owner in batch if owner not in managed]
    job.stops_by, job.back_off = Stopping.SUSPEND if job.switches else Stopping.EVICT, _back_off(fleet, [*managed])
    for owner in managed:
        assert owner.job
        if (left := owner.job.evictions_survived) is not None:
            pods = sum(not pod.ended_by_itself for pod in fleet.pods_of(owner.uid))
            why = f"{owner.job.managed_by or 'Kueue'} decides when {owner} is suspended, and each eviction is a failure"
            job.obstacle = stop_cost_obstacle(job.name, StopCost(why, pods > left))
    if bare := next((pod for pod in ranks if not will_be_replaced(fleet, pod)), None):
        cause = f"{bare.key} is one rank of {job.name}, and has no controller that is known to start it again."
        way_out = "Let it finish, or pass --allow bare-pods to end the job for good."
        job.obstacle, job.ends = job.obstacle or Obstacle(code=Code.BARE_POD, cause=cause, way_out=way_out), True
    return job


def _owners(fleet: Fleet, pods: list[Pod]) -> list[Workload | None]:
    return list({owner and owner.uid: owner for owner in map(fleet.workload_of, pods)}.values())


def _back_off(fleet: Fleet, evicted: list[Workload | None]) -> int:
    """Return the restart delay. It doubles with each pod that a Job loses, even if its policy ignores the loss."""
    batch = [(owner, owner.job) for owner in evicted if owner and owner.job]
    lost = (1 if facts.per_index else sum(pod.live for pod in fleet.pods_of(owner.uid)) for owner, facts in batch)
    return max((min(_FIRST_BACK_OFF << min(max(pods - 1, 0), 10), _LONGEST_BACK_OFF) for pods in lost), default=0)
