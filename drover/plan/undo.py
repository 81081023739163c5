"""Undoes what can be undone of a drain, and finishes what cannot. It goes by the marks on the objects alone."""

from collections import defaultdict
from collections.abc import Iterable

from drover.model import marks
from drover.model.cluster import Pod
from drover.model.fleet import Fleet
from drover.model.move_settings import MoveSettings
from drover.model.record import Operation
from drover.plan.agenda import Agenda, Reattach, Release, Stop, Unmark, Wait
from drover.plan.cutover import CutoverRules, Cutovers
from drover.plan.handover import all_placeholders, is_stopped, plan_handovers
from drover.plan.headcount import Census
from drover.plan.pulling import pullers_of


def plan_undo(
    fleet: Fleet, operation: Operation, now: float, settings: MoveSettings, *, giving_up: bool = False
) -> Agenda:
    agenda = Agenda()
    plan_handovers(agenda, fleet, operation, now, giving_up=giving_up)
    for uid, placeholder in all_placeholders(fleet, operation):
        if placeholder.stop_by is None and not is_stopped(fleet, uid):
            agenda.actions.append(Release(placeholder))
    agenda.actions += map(Release, pullers_of(fleet, operation).values())
    withdraw_checkpoint_requests(agenda, fleet, operation)
    _give_back(agenda, fleet, operation, detached_by(fleet, operation), Cutovers(fleet, agenda, settings, now), now)
    _clear_surplus_marks(agenda, fleet, operation, giving_up)
    return agenda


def plan_return_of_strays(fleet: Fleet, operation: Operation, now: float, settings: MoveSettings) -> Agenda:
    """For pods that an undo had to leave detached or out of traffic, while their operation is still open."""
    agenda = Agenda()
    marked = any(mark.operation.key == operation.key for pod in fleet.marked_pods for mark in pod.marks)
    if marked and not operation.is_job_move and not any(node.record.claimed_by(operation) for node in fleet.nodes):
        # Another drain that has claimed a pod's node since will take the pod over.
        unclaimed = [
            pod
            for pod in detached_by(fleet, operation)
            if (node := fleet.nodes.get(pod.node)) and not node.record.claim
        ]
        _give_back(agenda, fleet, operation, unclaimed, Cutovers(fleet, agenda, settings, now), now)
    return agenda


def _give_back(
    agenda: Agenda, fleet: Fleet, operation: Operation, detached: list[Pod], cutovers: Cutovers, now: float
) -> None:
    plan_reattaching(agenda, fleet, detached, now, cutovers)
    cutovers.keep_out([pod for pod in fleet.marked_pods if pod.cutover and _is_being_deleted(fleet, pod)])
    cutovers.return_the_rest([operation])


def _is_being_deleted(fleet: Fleet, pod: Pod) -> bool:
    """Tell whether the undo has left the pod to its ReplicaSet to delete."""
    replica_set = fleet.workloads.get(pod.detached.replica_set_uid) if pod.detached else None
    return bool(pod.surplus or (replica_set and not replica_set.replicas and not pod.outside_replica_set))


def withdraw_checkpoint_requests(agenda: Agenda, fleet: Fleet, operation: Operation, *, finished: bool = False) -> None:
    """With `finished`, only from pods that have run to their end."""
    for pod in fleet.marked_pods:
        ours = pod.checkpoint_request and pod.checkpoint_request.operation.key == operation.key
        if ours and pod.stop_by is None and (pod.finished or not finished):
            agenda.actions.append(Unmark(pod, marks.CHECKPOINT_REQUESTED))


def detached_by(fleet: Fleet, operation: Operation) -> list[Pod]:
    return [
        pod
        for pod in fleet.marked_pods
        if pod.detached and pod.detached.operation.key == operation.key and pod.stop_by is None
    ]


def plan_reattaching(agenda: Agenda, fleet: Fleet, pods: Iterable[Pod], now: float, cutovers: Cutovers) -> None:
    """Give detached pods back to their ReplicaSets. Whichever pod that makes surplus is cut over first."""

    def is_cut_over(leaving: list[Pod], detached: Pod) -> bool:
        assert detached.detached
        rules = CutoverRules(operation=detached.detached.operation, ignores_budgets=True)
        return cutovers.is_over(leaving, rules, agenda.actions.append)

    returning: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        assert pod.detached
        replica_set = fleet.workloads.get(pod.detached.replica_set_uid)
        census = Census.take(fleet, pod.detached.headcount, now)
        if pod.finished or (pod.owner and not pod.outside_replica_set):
            agenda.actions.append(Unmark(pod, marks.DETACHED))
        elif replica_set and not pod.outside_replica_set:
            agenda.waits.append(Wait(f"{replica_set} is taking {pod.key} back"))
        elif replica_set and (replica_set.replicas or census.can_spare(pod)):
            returning[replica_set.uid].append(pod)
        elif not replica_set and census.workload and pod.outside_replica_set and census.can_spare(pod):
            if is_cut_over([pod], pod):
                agenda.actions.append(Stop([pod]))
        elif census.workload:
            # A rollout has retired its ReplicaSet, which would delete it while it is still needed.
            agenda.left_for_later.append(f"{pod.key} serves on until the new pods of {census.workload} are available")
    for uid, group in returning.items():
        surplus, replica_set = _surplus(fleet, uid, len(group)), fleet.workloads.get(uid)
        # A ReplicaSet deletes a pod that is not Ready before any other.
        leaving = surplus[: sum(pod.healthy for pod in group)] if replica_set and replica_set.replicas else group
        still_out = [pod for pod in group if pod.out_of_traffic and pod not in leaving]
        if is_cut_over(leaving, group[0]) and not still_out:
            agenda.actions.append(Reattach(group, surplus))


def _surplus(fleet: Fleet, replica_set_uid: str, returning: int) -> list[Pod]:
    """Left to itself, a ReplicaSet with one pod too many may delete a healthy sibling."""
    replica_set = fleet.workloads.get(replica_set_uid)
    pods = [pod for pod in fleet.pods.where(owner=replica_set_uid) if pod.live]
    pods.sort(key=lambda pod: (not pod.surplus, bool(pod.node), pod.ready, -pod.created, -(pod.ready_since or 0)))
    excess = len(pods) + returning - (replica_set.replicas or 0 if replica_set else 0)
    return [pod for pod in pods[: max(0, min(excess, returning))] if not pod.surplus]


def _clear_surplus_marks(agenda: Agenda, fleet: Fleet, operation: Operation, giving_up: bool) -> None:
    returning = {pod.detached.replica_set_uid for pod in detached_by(fleet, operation) if pod.detached}
    for pod in fleet.marked_pods:
        if not pod.surplus or pod.surplus.operation.key != operation.key or pod.stop_by is not None:
            continue
        replica_set = fleet.workloads.get(pod.owner.uid) if pod.owner else None
        if replica_set and pod.live and not giving_up:
            live = sum(peer.live for peer in fleet.pods.where(owner=replica_set.uid))
            if live > (replica_set.replicas or 0):
                agenda.waits.append(Wait(f"{replica_set} is deleting the replacement {pod.key}"))
            if live > (replica_set.replicas or 0) or replica_set.uid in returning:
                continue
        agenda.actions.append(Unmark(pod, marks.SURPLUS))
