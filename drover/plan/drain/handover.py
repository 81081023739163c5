"""Hands a placeholder's capacity to the replacement of a pod that has stopped. From here a move cannot be undone."""

from collections import defaultdict

from drover.model.cluster.devices import placeholder_claim_name
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common import marks
from drover.model.drain.plan import Headcount
from drover.model.nodes.record import Operation
from drover.plan.drain import actions
from drover.plan.drain.actions import DeleteOwnPod, HandOver, NextActions, Wait
from drover.plan.drain.replica_counts import ReplicaCount
from drover.plan.scheduling.predicates import untolerated_taints
from drover.plan.scheduling.preemption import competing_pods
from drover.plan.scheduling.simulator import SchedulingSimulator


def active_placeholders(fleet: Fleet, operation: Operation) -> dict[str, Pod]:
    """Return the placeholders by the UID of the pod for which each reserves capacity."""
    return {uid: pod for uid, pod in all_placeholders(fleet, operation) if not pod.finished}


def rejected_placeholders(fleet: Fleet, operation: Operation) -> dict[str, list[Pod]]:
    """Return the placeholders that a kubelet rejected. They are kept so that no worker tries the same node again."""
    rejected = defaultdict(list)
    for uid, pod in all_placeholders(fleet, operation):
        if pod.finished:
            rejected[uid].append(pod)
    return rejected


def all_placeholders(fleet: Fleet, operation: Operation) -> list[tuple[str, Pod]]:
    marked = ((pod.reservation, pod) for pod in fleet.marked_pods)
    return [(mark.uid, pod) for mark, pod in marked if mark and mark.belongs_to(operation)]


def is_pod_stopped(fleet: Fleet, uid: str) -> bool:
    """Tell whether the pod is gone or stopping. A pod of a Job that Drover has suspended counts as stopping."""
    pod = fleet.pods.get(uid)
    if pod is None or not pod.live:
        return True
    workload = fleet.workload_of(pod)
    return bool(workload and workload.job and workload.job.suspended and workload.job.suspended_by)


def plan_handovers(
    todo: NextActions, fleet: Fleet, operation: Operation, now: float, *, giving_up: bool = False
) -> None:
    _resume_jobs(todo, fleet, operation, giving_up)
    for uid, rejected in rejected_placeholders(fleet, operation).items():
        if is_pod_stopped(fleet, uid):
            todo.actions += [DeleteOwnPod(placeholder) for placeholder in rejected if placeholder.stop_by is None]
    waiting: dict[Headcount, list[Pod]] = defaultdict(list)
    for uid, placeholder in sorted(active_placeholders(fleet, operation).items()):
        if placeholder.reservation and placeholder.stop_by is None and is_pod_stopped(fleet, uid):
            headcount = placeholder.reservation.headcount
            if giving_up or headcount is None or not _still_holds_capacity(fleet, placeholder):
                todo.actions.append(DeleteOwnPod(placeholder))
            else:
                waiting[headcount].append(placeholder)
    for headcount, placeholders in waiting.items():
        _hand_over(todo, fleet, ReplicaCount.from_fleet(fleet, headcount, now), placeholders)
    _reconcile_fences(todo, fleet, operation, giving_up)


def _still_holds_capacity(fleet: Fleet, placeholder: Pod) -> bool:
    node = fleet.nodes.get(placeholder.node)
    return node is not None and not node.cordoned


def _resume_jobs(todo: NextActions, fleet: Fleet, operation: Operation, giving_up: bool) -> None:
    for job in fleet.suspended_jobs:
        if not (job.job and job.job.suspended_by and job.job.suspended_by.operation.key == operation.key):
            continue
        # If it were resumed early, the Job would run old and new pods side by side.
        remaining = [pod for pod in fleet.pods_of(job.uid) if not pod.finished]
        if giving_up or not remaining or not job.job.suspended:
            todo.actions.append(actions.ResumeJob(job))
        else:
            until = max(pod.stop_by or 0 for pod in remaining)
            todo.waits.append(Wait(f"{job} is suspended until its pods stop", stopping_until=until, must_finish=True))


def _hand_over(todo: NextActions, fleet: Fleet, count: ReplicaCount, placeholders: list[Pod]) -> None:
    if count.workload and count.workload.job and count.workload.job.suspended_by:
        return
    promised = {pod.handover.placeholder_uid: pod for pod in count.pending if pod.handover}
    unassigned = [pod for pod in count.pending if not pod.handover]
    still_needed = count.short_of_bound - len(promised)
    for placeholder in placeholders:
        assert placeholder.reservation
        old = fleet.pods.get(placeholder.reservation.uid)
        replacement = promised.get(placeholder.uid)
        if replacement is None:
            still_needed -= 1
            if still_needed < 0:  # the replacement was scheduled elsewhere, or is no longer wanted
                todo.actions.append(DeleteOwnPod(placeholder))
                continue
            if old and not old.finished:
                todo.wait(f"{old.key} is stopping", old.stop_by)
                continue
            if not unassigned and _holds_shared_devices(fleet, placeholder):
                todo.actions.append(DeleteOwnPod(placeholder))
                continue
            if not unassigned:
                todo.wait(f"{placeholder.reservation.pod} has stopped; its replacement is not created yet")
                continue
            replacement = unassigned.pop(0)
        waiting = competing_pods(fleet, SchedulingSimulator(fleet, closed=()), placeholder, placeholder.node)
        todo.actions.append(HandOver(placeholder, replacement, any(pod.uid != replacement.uid for pod in waiting)))


def _holds_shared_devices(fleet: Fleet, placeholder: Pod) -> bool:
    """Tell whether the placeholder holds a ResourceClaim that another pod's replacement is waiting for.

    An ordered StatefulSet creates no second pod until the first is Ready, and the first needs the claim they share.
    """
    held = {claim.name for claim in placeholder.needs.claims}
    waiting = (pod for pod in fleet.pending_pods if pod.handover and pod.handover.node == placeholder.node)
    named = ((pod.namespace, claim) for pod in waiting for claim in pod.needs.claims if claim.claim)
    return any(placeholder_claim_name(namespace, claim) in held for namespace, claim in named)


def _reconcile_fences(todo: NextActions, fleet: Fleet, operation: Operation, giving_up: bool) -> None:
    needed = {action.placeholder.node for action in todo.actions if isinstance(action, HandOver)}
    for replacement in fleet.marked_pods:
        mark = replacement.handover
        if not (mark and mark.belongs_to(operation) and replacement.live):
            continue
        node = fleet.nodes.get(mark.node)
        if replacement.node or giving_up or node is None:
            todo.actions.append(actions.Unmark(replacement, marks.HANDOVER))
            continue
        needed.add(node.name)
        # Two drains may fence one node at once. Each has reserved its own capacity, so each tolerates both fences.
        fences = [taint for taint in node.taints if taint["key"].startswith(marks.FENCE_PREFIX)]
        if not fleet.pods.get(mark.placeholder_uid) and (taints := untolerated_taints(replacement, fences)):
            todo.actions.append(actions.AddTolerations(replacement, taints))
        todo.wait(f"{replacement.key} is being placed on {node.name}")
    for node in fleet.fenced_nodes:
        if node.name not in needed and any(fence.key == operation.key for fence in node.record.fences):
            todo.actions.append(actions.SetFence(node.name, operation, up=False))
