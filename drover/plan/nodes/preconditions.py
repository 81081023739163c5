"""Decides whether a reboot or a release may go on, and whether it needs a drain first."""

from collections.abc import Collection, Iterator

from drover.model.clouds.pools import Pool
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.common.enums import Allow, Policy, Stage
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import join_some, pluralise
from drover.model.drain.payloads import DrainInput
from drover.model.drain.plan import Blocker, Caution, Plan
from drover.model.nodes.record import HoldKind, Operation
from drover.plan.drain import blockers
from drover.plan.drain.methods import eviction_fails_job, multi_node_job_key, runs_drover
from drover.plan.jobs.discovery import LET_JOB_FINISH, job_of, ranks_of
from drover.plan.nodes import local_data
from drover.plan.nodes.release_blockers import protection_blocker
from drover.plan.scheduling.predicates import pdbs_of

REPLACES_RELEASED = "replaces_released"  # a detail of the refusal `AnotherAutoscaler`
TAKEN_OVER = "taken_over"  # a detail of the failure `Cancelled`


def under_repair_blocker(node: Node) -> Blocker | None:
    if node.record.stage is Stage.PRODUCTION:
        return None
    way_out = f"To release it anyway, run `drover release {node.name}`."
    return Blocker(code=Code.NODE_RECALLED, cause=f"{node.name} is under repair.", way_out=way_out)


def release_recheck_blocker(node: Node, drain: DrainInput) -> Blocker | None:
    """Return what now forbids a release. Every activity checks this, because a release may have waited for days."""
    if not drain.is_release:
        return None
    return protection_blocker(node) or (None if drain.down_to is None else under_repair_blocker(node))


def require_claim(node: Node, operation: Operation) -> None:
    if not node.record.claimed_by(operation):
        notice = node.record.hold(HoldKind.NOTICE)
        if notice and notice.operation.workflow_id != operation.workflow_id:
            cause = f"The drain for a cloud's notice took over this operation's claim on {node.name}, so it stopped."
            raise DroverError(Code.CANCELLED, cause, details={TAKEN_OVER: True})
        raise DroverError(Code.CANCELLED, f"Someone took this operation's claim off {node.name}, so it stopped.")
    if not node.cordoned and node.record.claim and node.record.claim.only is None:
        raise DroverError(Code.CANCELLED, f"Someone uncordoned {node.name}, which cancels its drain.")


def require_may_continue(node: Node, drain: DrainInput) -> None:
    require_claim(node, drain.target.operation)
    if refusal := release_recheck_blocker(node, drain):
        raise refusal.to_error()


def keeps_node_busy(fleet: Fleet, pod: Pod) -> bool:
    """Return whether the pod keeps its node from being idle. Drover's own worker does, even in a DaemonSet."""
    if pod.is_helper:
        return _guards_data(fleet, pod)
    return not pod.stay_reason or (pod.live and runs_drover(pod, ""))


def _guards_data(fleet: Fleet, pod: Pod) -> bool:
    """A storage system puts its helper under a PodDisruptionBudget while the node may have the last copy of data."""
    return pod.is_helper and pod.live and bool(pdbs_of(fleet, pod))


def not_idle_blocker(fleet: Fleet, node: Node, but_for: str = "") -> Blocker | None:
    """Return why the node is not idle. The pods of the job `but_for` are ignored, unless evicting them fails it."""

    def may_go(pod: Pod) -> bool:
        workload = fleet.workload_of(pod)
        in_job = multi_node_job_key(fleet, pod) == but_for
        return bool(but_for and in_job and workload and not eviction_fails_job(fleet, pod, workload))

    work = [pod for pod in fleet.pods.where(node=node.name) if keeps_node_busy(fleet, pod) and not may_go(pod)]
    if essential := next((pod for pod in work if runs_drover(pod, "")), None):
        cause = f"{node.name} is not idle: {essential.key} runs Drover or its Temporal."
        return Blocker(code=Code.WORKER_STRANDED, pod=essential.key, cause=cause, way_out="It stays in service.")
    if not work:
        return None
    cause = f"{node.name} is not idle: it has {join_some(sorted(pod.key for pod in work))}."
    return Blocker(code=Code.NODE_NOT_EMPTY, cause=cause, way_out="It stays in service.")


def plan_without_drain(fleet: Fleet, node: Node, drain: DrainInput) -> Plan | None:
    """Plan for an idle node, a forced reboot, or a dead node, whose pods cannot be freed while it may have power."""
    plan, pods = Plan(node=node.name, policy=drain.policy, drains=False), fleet.pods_to_drain(node.name)
    if drain.idle_only and ((busy := not_idle_blocker(fleet, node, drain.but_for)) or not pods):
        plan.blockers = [busy] if busy else []
        return plan
    if not (drain.force or (node.silent and drain.stops_machine)):
        return None
    pod_count = pluralise(len(pods), "pod")
    if pods and drain.force:
        plan.warnings.append(Caution(message=f"{pod_count} on {node.name} will be cut off, not drained"))
    elif pods:
        outcome = f"its {pod_count} can be freed only once it is confirmed to have no power"
        if not drain.is_release and (data := local_data.node_data_blocker(fleet, node, drain.allow)):
            outcome = f"its pods are not freed, unless --allow local-data. {data.cause}"
        plan.warnings.append(Caution(message=f"{node.name} does not answer, so it is not drained: {outcome}"))
    if drain.is_release and drain.policy is Policy.GRACEFUL:
        plan.blockers += _dead_node_blockers(fleet, node, drain.allow)
    return plan


def _dead_node_blockers(fleet: Fleet, node: Node, allow: Collection[Allow]) -> Iterator[Blocker]:
    """Yield the pods that must not be lost. A node that is only cut off from the API server may still run them."""
    for pod in fleet.pods_to_drain(node.name):
        found = list(blockers.for_single_pod(fleet, pod, fleet.workload_of(pod))) if pod.live else []
        if pod.live and (job := job_of(fleet, pod)) and any(rank.node != node.name for rank in ranks_of(fleet, job)):
            cause = f"{pod.key} is one rank of {job.name}, which cannot be moved off a node that does not answer."
            found = [Blocker(code=Code.MULTI_NODE_JOB, pod=pod.key, cause=cause, way_out=LET_JOB_FINISH)]
        elif _guards_data(fleet, pod):
            cause = f"{pod.key} ({pod.owner_kind}) is under a PodDisruptionBudget, so {node.name} may hold the only"
            way_out = "See that its storage system has another copy, and pass --allow local-data."
            found = [Blocker(code=Code.LOCAL_DATA, pod=pod.key, cause=f"{cause} copy of some data.", way_out=way_out)]
        yield from (blocker for blocker in found if blockers.PERMISSION_FOR_CODE.get(blocker.code) not in allow)


def other_autoscaler(fleet: Fleet, pool: Pool) -> str:
    """Return the name of another autoscaler that controls the pool's size, or an empty string."""
    for workload in fleet.workloads if pool.autoscaler_discoverable else ():
        if workload.kind == "Deployment" and workload.replicas and "cluster-autoscaler" in workload.name:
            return pool.autoscaler or f"{workload}, which finds the pool by its tags"
    return pool.autoscaler


def require_no_other_autoscaler(fleet: Fleet, pool: Pool) -> None:
    if owner := other_autoscaler(fleet, pool):
        cause = f"The size of pool {pool.name} is owned by {owner}, and the two would undo each other's work."
        way_out = pool.autoscaler_way_out or "Turn that off for this pool, or size the pool through it."
        raise DroverError(Code.ANOTHER_AUTOSCALER, cause, way_out, {REPLACES_RELEASED: pool.replaces_released})
    if pool.why_busy:
        cause = f"The size of pool {pool.name} cannot be changed safely now: {pool.why_busy}."
        raise DroverError(Code.GROUP_BUSY, cause, "Run this again once that is over.")


def nodes_being_released(fleet: Fleet, pool: Pool) -> list[Node]:
    """Return the pool's nodes that a release has claimed, and whose machines still count towards its size."""
    live = {machine.provider_id.lower() for machine in pool.live}
    return [node for node in fleet.nodes if node.record.is_being_released and node.provider_id.lower() in live]
