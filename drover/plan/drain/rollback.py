"""Plans the undo of a drain from the marks on objects alone. A move whose pod has stopped is finished instead."""

from collections import defaultdict
from collections.abc import Iterable

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common import marks
from drover.model.nodes.record import Operation
from drover.model.settings.drain import MoveSettings
from drover.plan.cutover.reconcile import CutoverOptions, CutoverReconciler
from drover.plan.drain.actions import DeleteOwnPod, NextActions, Reattach, Stop, TakeOutOfTraffic, Unmark
from drover.plan.drain.handover import all_placeholders, is_pod_stopped, plan_handovers
from drover.plan.drain.image_prepull import pullers_of
from drover.plan.drain.replica_counts import ReplicaCount


def plan_undo(
    fleet: Fleet,
    operation: Operation,
    now: float,
    settings: MoveSettings,
    *,
    giving_up: bool = False,
    cuts_over: bool = True,
) -> NextActions:
    """Plan the next actions of an undo. With `giving_up`, remove the marks without waiting for anything."""
    todo = NextActions()
    plan_handovers(todo, fleet, operation, now, giving_up=giving_up)
    for uid, placeholder in all_placeholders(fleet, operation):
        if placeholder.stop_by is None and not is_pod_stopped(fleet, uid):
            todo.actions.append(DeleteOwnPod(placeholder))
    todo.actions += map(DeleteOwnPod, pullers_of(fleet, operation).values())
    withdraw_checkpoint_requests(todo, fleet.marked_pods, operation)
    cutovers = CutoverReconciler(fleet, todo, settings, now, enabled=cuts_over and not giving_up)
    _restore_pods(todo, fleet, operation, now, cutovers)
    _clear_surplus_marks(todo, fleet, operation, giving_up)
    return todo


def plan_orphan_restore(fleet: Fleet, operation: Operation, now: float, settings: MoveSettings) -> NextActions:
    """Plan to restore pods that an undo had to leave detached or out of traffic, while their operation is open."""
    todo = NextActions()
    marked = any(mark.operation.key == operation.key for pod in fleet.marked_pods for mark in pod.marks)
    if marked and not operation.is_job_move and not any(node.record.claimed_by(operation) for node in fleet.nodes):
        _restore_pods(todo, fleet, operation, now, CutoverReconciler(fleet, todo, settings, now))
    return todo


def _restore_pods(
    todo: NextActions, fleet: Fleet, operation: Operation, now: float, cutovers: CutoverReconciler
) -> None:
    detached = (pod for pod in _detached_pods(fleet, operation) if not _is_in_other_drain(fleet, pod, operation, now))
    plan_reattaching(todo, fleet, detached, now, cutovers)
    cutovers.keep_out_of_traffic([pod for pod in fleet.marked_pods if pod.cutover and _is_being_deleted(fleet, pod)])
    cutovers.return_others_to_traffic([operation])


def _is_in_other_drain(fleet: Fleet, pod: Pod, operation: Operation, now: float) -> bool:
    """Tell whether another drain has the pod's node, or a cloud's notice is about to start one."""
    if not (node := fleet.nodes.get(pod.node)):
        return False
    if node.record.claim and not node.record.claimed_by(operation):
        return True
    deadline, is_own_notice = node.record.notice_deadline, node.record.claim and node.record.claim.notice
    return bool(deadline and now < deadline.timestamp() and not is_own_notice)


def _is_being_deleted(fleet: Fleet, pod: Pod) -> bool:
    """Tell whether the undo has left the pod to its ReplicaSet to delete."""
    replica_set = fleet.workloads.get(pod.detached.replica_set_uid) if pod.detached else None
    return bool(pod.surplus or (replica_set and not replica_set.replicas and not pod.outside_replica_set))


def withdraw_checkpoint_requests(todo: NextActions, pods: Iterable[Pod], operation: Operation) -> None:
    for pod in pods:
        if pod.checkpoint_request and pod.checkpoint_request.belongs_to(operation) and pod.stop_by is None:
            todo.actions.append(Unmark(pod, marks.CHECKPOINT_REQUESTED))


def _detached_pods(fleet: Fleet, operation: Operation) -> list[Pod]:
    not_deleted = (pod for pod in fleet.marked_pods if pod.stop_by is None)
    return [pod for pod in not_deleted if pod.detached and pod.detached.belongs_to(operation)]


def plan_reattaching(
    todo: NextActions, fleet: Fleet, pods: Iterable[Pod], now: float, cutovers: CutoverReconciler
) -> None:
    """Return detached pods to their ReplicaSets. A pod that becomes surplus as a result is cut over first."""
    returning: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        assert pod.detached
        replica_set = fleet.workloads.get(pod.detached.replica_set_uid)
        count = ReplicaCount.from_fleet(fleet, pod.detached.headcount, now)
        if pod.finished or (pod.owner and not pod.outside_replica_set):
            todo.actions.append(Unmark(pod, marks.DETACHED))
        elif replica_set and not pod.outside_replica_set:
            todo.wait(f"{replica_set} is taking {pod.key} back")
        elif replica_set and (replica_set.replicas or count.can_spare(pod)):
            returning[replica_set.uid].append(pod)
        elif not replica_set and pod.outside_replica_set and _is_spare(pod, count):
            _evict(todo, pod, pod.detached.operation, cutovers)
        elif count.workload:
            # A rollout has retired its ReplicaSet, which would delete it while it is still needed.
            todo.left_for_later.append(f"{pod.key} serves on until the new pods of {count.workload} are available")
    for uid, group in returning.items():
        _reattach(todo, fleet, uid, group, cutovers)


def _is_spare(pod: Pod, count: ReplicaCount) -> bool:
    """Tell whether a pod whose ReplicaSet is gone may go. A Rollout deletes one only when it needs none of its pods."""
    return count.can_spare(pod) if count.workload else bool(pod.detached and pod.detached.owner_uid)


def _evict(todo: NextActions, pod: Pod, operation: Operation, cutovers: CutoverReconciler) -> None:
    def begin(take_out: TakeOutOfTraffic) -> None:
        todo.actions.append(Stop([pod], take_out=take_out))

    if cutovers.advance([pod], CutoverOptions(operation=operation), begin):
        todo.actions.append(Stop([pod]))


def _reattach(
    todo: NextActions, fleet: Fleet, replica_set_uid: str, pods: list[Pod], cutovers: CutoverReconciler
) -> None:
    assert pods[0].detached
    surplus, replica_set = _surplus(fleet, replica_set_uid, len(pods)), fleet.workloads.get(replica_set_uid)
    # A ReplicaSet deletes a pod that is not Ready before any other.
    leaving = surplus[: sum(pod.would_be_ready for pod in pods)] if replica_set and replica_set.replicas else pods
    still_out = any(pod.out_of_traffic and pod not in leaving for pod in pods)
    options = CutoverOptions(operation=pods[0].detached.operation, ignores_budgets=True)
    if cutovers.advance(leaving, options, todo.actions.append) and not still_out:
        todo.actions.append(Reattach(pods, [pod for pod in surplus if not pod.surplus]))


def _surplus(fleet: Fleet, replica_set_uid: str, returning: int) -> list[Pod]:
    """Choose the pods to delete. A ReplicaSet with one pod too many might otherwise delete a healthy sibling."""
    replica_set = fleet.workloads.get(replica_set_uid)
    pods = [pod for pod in fleet.pods.where(owner=replica_set_uid) if pod.live]
    pods.sort(key=lambda pod: (not pod.surplus, bool(pod.node), pod.ready, -pod.created, -(pod.ready_since or 0)))
    excess = len(pods) + returning - (replica_set.replicas or 0 if replica_set else 0)
    return pods[: max(0, min(excess, returning))]


def _clear_surplus_marks(todo: NextActions, fleet: Fleet, operation: Operation, giving_up: bool) -> None:
    returning = {pod.detached.replica_set_uid for pod in _detached_pods(fleet, operation) if pod.detached}
    for pod in fleet.marked_pods:
        if not (pod.surplus and pod.surplus.belongs_to(operation)) or pod.stop_by is not None:
            continue
        replica_set = fleet.workloads.get(pod.owner.uid) if pod.owner else None
        if replica_set and pod.live and not giving_up:
            live = sum(peer.live for peer in fleet.pods.where(owner=replica_set.uid))
            if live > (replica_set.replicas or 0):
                todo.wait(f"{replica_set} is deleting the replacement {pod.key}")
            if live > (replica_set.replicas or 0) or replica_set.uid in returning:
                continue
        todo.actions.append(Unmark(pod, marks.SURPLUS))
