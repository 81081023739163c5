"""Reserves capacity for one pod's replacement with a placeholder pod."""

from collections.abc import Collection

from drover.model.cluster.objects import Pod
from drover.model.common.text import join_some
from drover.model.drain.plan import Headcount
from drover.model.drain.pod_marks import ReservationMark
from drover.model.nodes.record import Operation
from drover.plan.drain import blockers
from drover.plan.drain.actions import CreatePlaceholder, DeleteOwnPod, Stop, WaitLimit
from drover.plan.drain.context import ReconcileContext
from drover.plan.drain.handover import active_placeholders, rejected_placeholders
from drover.plan.scheduling.simulator import SchedulingSimulator


class CapacityReserver:
    def __init__(
        self,
        ctx: ReconcileContext,
        operation: Operation,
        simulator: SchedulingSimulator,
        *,
        closed: Collection[str],
        optional: Collection[str] = (),
    ) -> None:
        """`optional` has the UIDs of pods that may stop without a reservation if they fit nowhere."""
        self._ctx = ctx
        self._operation = operation
        self._simulator = simulator
        self._closed = closed
        self._optional = optional
        self._placeholders = active_placeholders(ctx.fleet, operation)
        self._rejected = rejected_placeholders(ctx.fleet, operation)

    def reserve(self, pod: Pod, headcount: Headcount | None, forecast: str | None) -> str | None:
        """Return the node once the placeholder runs there, "" if the pod goes without one, or None to wait."""
        fleet, todo, placeholder = self._ctx.fleet, self._ctx.progress, self._placeholders.get(pod.uid)
        if placeholder is None:
            return self._ask_for_placeholder(pod, headcount, forecast)
        assert placeholder.reservation
        node, attempt = placeholder.reservation.node, len(self._rejected.get(pod.uid, []))
        without_it = SchedulingSimulator(fleet, closed=self._closed, ignoring=placeholder.uid)
        if placeholder.stop_by is not None:
            todo.wait(f"the placeholder for {pod.key} is stopping")
        elif not without_it.find_nodes(pod, surge=False, only=node).nodes:
            todo.actions.append(DeleteOwnPod(placeholder))
        elif not placeholder.node and len(list(fleet.dra.named_claims(placeholder))) < len(placeholder.needs.claims):
            # A placeholder's ResourceClaims are created after it, and a worker may have died in between.
            todo.actions.append(CreatePlaceholder(pod, placeholder.reservation, attempt))
        elif not placeholder.node and (displaced := self._simulator.pods_displaced_from(node)):
            self._evict_expendable(displaced, pod)
        elif placeholder.unschedulable and not placeholder.node:
            todo.wait_on_blocker(blockers.no_capacity(pod, placeholder.unschedulable), WaitLimit.LIMITED)
        elif not placeholder.admitted:  # a kubelet can still reject a pod that the scheduler has bound
            todo.wait(f"capacity for {pod.key} is being reserved on {node}")
        else:
            return node
        return None

    def _evict_expendable(self, displaced: list[Pod], pod: Pod) -> None:
        """Evict expendable pods for a placeholder, which preempts nothing by itself."""
        todo = self._ctx.progress
        for other in displaced:
            eviction = Stop([other], skips_checks=True)
            if other.live and eviction not in todo.actions and not self._ctx.wait_if_refused(other):
                todo.actions.append(eviction)
            todo.wait(f"{other.key} is being evicted to free capacity for {pod.key}", other.stop_by)

    def _ask_for_placeholder(self, pod: Pod, headcount: Headcount | None, forecast: str | None) -> str | None:
        rejected = self._rejected.get(pod.uid, [])
        avoided = {placeholder.node for placeholder in rejected}
        fit = self._simulator.find_nodes(pod, surge=False)
        if nodes := [node for node in fit.nodes if node not in avoided]:
            node = forecast if forecast in nodes else nodes[0]
            self._simulator.place(pod, node, surge=False)
            mark = ReservationMark(operation=self._operation, pod=pod.key, uid=pod.uid, node=node, headcount=headcount)
            self._ctx.progress.actions.append(CreatePlaceholder(pod, mark, attempt=len(rejected)))
        elif pod.uid in self._optional:
            return ""
        else:
            rejection = f"the kubelet of {join_some(sorted(avoided))} turned its placeholder down"
            blocker = blockers.no_capacity(pod, rejection if fit.nodes else fit.failure_reason)
            self._ctx.progress.wait_on_blocker(blocker, WaitLimit.LIMITED)
        return None
