"""Each reason why a pod cannot be moved, with what to do about it."""

from collections.abc import Iterator, Sequence

from drover.model.cluster.fleet import BUILT_IN_CONTROLLERS, Fleet
from drover.model.cluster.objects import Pdb, Pod, Workload
from drover.model.common.enums import Allow
from drover.model.common.errors import Code
from drover.model.common.text import as_sentence, join_some, shorten
from drover.model.drain.plan import Blocker
from drover.model.jobs.job import Job
from drover.model.owners.kinds import UNKNOWN_OWNER, StopBehaviour
from drover.plan.drain.methods import eviction_fails_job, is_pinned, stops_by_suspending, will_be_replaced
from drover.plan.jobs.discovery import LET_JOB_FINISH, lost_work_obstacle
from drover.plan.nodes import local_data

PERMISSION_FOR_CODE = {
    Code.BARE_POD: Allow.BARE_PODS,
    Code.DO_NOT_DISRUPT: Allow.DO_NOT_DISRUPT,
    Code.BAD_ANNOTATION: Allow.DO_NOT_DISRUPT,
    Code.JOB_WOULD_RETRY: Allow.JOB_RETRY,
    Code.STOP_WOULD_LOSE_WORK: Allow.LOST_WORK,
    Code.LOCAL_DATA: Allow.LOCAL_DATA,
    Code.NO_ROOM: Allow.NO_ROOM,
    Code.QUOTA_EXCEEDED: Allow.NO_ROOM,
    Code.REPLACEMENT_REFUSED: Allow.NO_ROOM,
    Code.BUDGET_NEVER_ALLOWS: Allow.BUDGET_OVERRIDE,
    Code.BUDGETS_OVERLAP: Allow.BUDGET_OVERRIDE,
}
OPT_OUT_CODES = (Code.DO_NOT_DISRUPT, Code.BAD_ANNOTATION, Code.STOP_WOULD_LOSE_WORK)
_OR_PENDING = "or pass --allow no-room to stop the pod and leave its replacement Pending."


def for_single_pod(fleet: Fleet, pod: Pod, workload: Workload | None) -> Iterator[Blocker]:
    """Yield the blockers of a graceful drain for a pod that moves alone, apart from free capacity and PDBs."""
    if pod.reservation or pod.pull:  # another drain made this pod, and will remove it
        return
    if pod.is_helper or pod.is_per_node:  # neither needs a replacement
        return
    yield from for_any_pod(fleet, pod)
    if pod.owner_kind.stop_loses:
        yield _loses_work(pod)
    if workload is None:
        cause = f"{pod.key} has no controller, so nothing would replace it."
        yield pod_blocker(Code.BARE_POD, pod, cause, "Delete the pod, or pass --allow bare-pods to end it for good.")
    elif not will_be_replaced(fleet, pod):
        cause = f"{pod.key} runs once for {workload}, which may not start it again."
        entry = _how_to_describe(pod, "does replace it", StopBehaviour.REPLACED)
        yield pod_blocker(Code.BARE_POD, pod, cause, f"Let it finish, or pass --allow bare-pods to end it.{entry}")
    elif workload.job and eviction_fails_job(fleet, pod, workload) and not stops_by_suspending(fleet, pod, workload):
        manager = workload.job.managed_by
        why = f"{manager} decides when it is suspended" if manager else "it runs on other nodes too, or under Kueue"
        cause = f"Evicting {pod.key} would fail {workload}, and {why}."
        yield pod_blocker(Code.JOB_WOULD_FAIL, pod, cause, LET_JOB_FINISH)


def for_any_pod(fleet: Fleet, pod: Pod) -> Iterator[Blocker]:
    """Yield the blockers that apply whether the pod moves alone or with its job."""
    yield from filter(None, (do_not_disrupt(pod), invalid_preferences(pod)))
    yield from local_data.pod_data_blockers(fleet, pod)


def for_job_ranks(job: Job, ranks: Sequence[Pod]) -> list[Blocker]:
    """Return a blocker if stopping one of the job's pods would lose more than the job's own work."""
    if job.obstacle and job.obstacle.code is Code.STOP_WOULD_LOSE_WORK:
        return []
    losing = [pod for pod in ranks if pod.owner_kind.stop_loses and not pod.owner_kind.spared_by_its_job]
    return [_loses_work(pod) for pod in losing[:1]]


def _loses_work(pod: Pod) -> Blocker:
    return Blocker(**dict(lost_work_obstacle(f"{pod.key} ({pod.owner_kind})", pod.owner_kind)), pod=pod.key)


def do_not_disrupt(pod: Pod) -> Blocker | None:
    cause, way_out = f"{pod.key} is marked {pod.do_not_disrupt}.", "Remove the mark, or pass --allow do-not-disrupt."
    return pod_blocker(Code.DO_NOT_DISRUPT, pod, cause, way_out) if pod.do_not_disrupt else None


def invalid_preferences(pod: Pod) -> Blocker | None:
    """Block a pod with invalid annotations, because its owner meant to ask for something before it stops."""
    cause = f"The annotations of {pod.key} cannot be followed: {pod.preferences.parse_error}"
    way_out = "Fix them with `kubectl annotate --overwrite`, or pass --allow do-not-disrupt to ignore them."
    sentence = cause if cause.endswith("?") else as_sentence(cause)
    return pod_blocker(Code.BAD_ANNOTATION, pod, sentence, way_out) if pod.preferences.parse_error else None


def pdbs_overlap(pod: Pod, pdbs: Sequence[Pdb]) -> Blocker:
    names = " and ".join(pdb.key for pdb in pdbs)
    cause = f"PodDisruptionBudgets {names} all select {pod.key}, and Kubernetes evicts no such pod."
    return pod_blocker(Code.BUDGETS_OVERLAP, pod, cause, "Keep only one PDB on it, or pass --allow budget-override.")


def pdb_refuses(pod: Pod, pdbs: Sequence[Pdb], message: str) -> Blocker:
    name = f"PodDisruptionBudget {pdbs[0].key}" if pdbs else "A PodDisruptionBudget"
    way_out = "Wait for the workload's other pods to be healthy, relax the PDB, or pass --allow budget-override."
    if not pod.ready:
        way_out = "The pod is not Ready: set `unhealthyPodEvictionPolicy: AlwaysAllow` on the PDB to let it go."
    return pod_blocker(Code.BUDGET_REFUSED, pod, f"{name} refuses to let {pod.key} go: {as_sentence(message)}", way_out)


def eviction_denied(pod: Pod, message: str) -> Blocker:
    cause = f"The eviction of {pod.key} is denied: {as_sentence(message)}"
    return pod_blocker(Code.EVICTION_DENIED, pod, cause, "Fix what the denial names, or wait longer with --timeout.")


def no_capacity(pod: Pod, why: str) -> Blocker:
    if is_pinned(pod):
        cause = f"{pod.key} is pinned to one node by its selector or affinity."
        entry = _how_to_describe(pod, "runs it to serve that node's other pods", StopBehaviour.HELPER)
        return pod_blocker(Code.NO_ROOM, pod, cause, f"Unpin it, {_OR_PENDING}{entry}")
    cause = f"No node has free capacity for {pod.key} ({why})."
    return pod_blocker(Code.NO_ROOM, pod, cause, f"Free or add capacity, {_OR_PENDING}")


def monitoring_only_capacity(pod: Pod, nodes: Sequence[str]) -> Blocker:
    cause = f"The scheduler could put the replacement for {pod.key} on {join_some(nodes)}, which Drover only monitors."
    way_out = "Taint or cordon those nodes, give the workload a node selector, or use --policy evict."
    return pod_blocker(Code.MONITORING_ONLY_ROOM, pod, cause, way_out)


def create_refused(pod: Pod, message: str) -> Blocker:
    cause = f"The replacement for {pod.key} cannot be created: {as_sentence(message)}"
    if "exceeded quota" in message:
        return pod_blocker(Code.QUOTA_EXCEEDED, pod, cause, f"Raise the quota by one pod's worth, {_OR_PENDING}")
    return pod_blocker(Code.REPLACEMENT_REFUSED, pod, cause, f"Fix what the refusal names, {_OR_PENDING}")


def worker_stranded(pod: Pod, why: str) -> Blocker:
    cause = f"{pod.key} runs Drover or its Temporal, and could run nowhere else ({why})."
    return pod_blocker(Code.WORKER_STRANDED, pod, cause, "Free capacity for the pod on another node first.")


def pod_returns(pod: Pod, workload: Workload | None) -> Blocker:
    cause = f"{workload or pod.key} keeps putting its pods back on {pod.node}, in spite of the cordon and taint."
    way_out = "Narrow the workload's tolerations, unpin it from the node, or stop it."
    return Blocker(code=Code.POD_RETURNED, pod=pod.key, workload=str(workload or ""), cause=cause, way_out=way_out)


def _how_to_describe(pod: Pod, behaviour: str, departure: StopBehaviour) -> str:
    """Suggest the `owners` setting that would describe an unknown operator to Drover."""
    owner = pod.owner if pod.owner_kind is UNKNOWN_OWNER else None
    if not (owner and owner.group) or (owner.group, owner.kind) in BUILT_IN_CONTROLLERS:
        return ""
    entry = f"{{api_version: {owner.group}/{owner.version or 'v1'}, kind: {owner.kind}, pods: {departure}}}"
    return f" If its operator {behaviour}, add `{entry}` to the workers' setting `owners`."


def pod_blocker(code: Code, pod: Pod, cause: str, way_out: str) -> Blocker:
    return Blocker(code=code, pod=pod.key, cause=shorten(cause, 600), way_out=way_out)
