"""Keeps room for one pod's successor with a placeholder."""

from collections.abc import Collection

from drover.model.cluster.objects import Pod
from drover.model.common.text import join_some
from drover.model.drain.plan import Headcount, ReservationMark
from drover.model.nodes.record import Operation
from drover.plan.drain import blockers
from drover.plan.drain.actions import CreatePlaceholder, DeleteOwnPod, Stop, Wait, WaitLimit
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
        """The pods of `optional`, by UID, do without if they fit nowhere."""
        self._ctx = ctx
        self._operation = operation
        self._simulator = simulator
        self._closed = closed
        self._optional = optional
        self._placeholders = active_placeholders(ctx.fleet, operation)
        self._rejected = rejected_placeholders(ctx.fleet, operation)

    def reserve(self, pod: Pod, headcount: Headcount | None, forecast: str | None) -> str | None:
        """The node, once the room is bound there; nothing if it does without. None while it must wait."""
        ctx, placeholder = self._ctx, self._placeholders.get(pod.uid)
        if placeholder is None:
            return self._ask_for_placeholder(pod, headcount, forecast)
        assert placeholder.reservation
        node = placeholder.reservation.node
        without_it = SchedulingSimulator(ctx.fleet, closed=self._closed, ignoring=placeholder.uid)
        if placeholder.stop_by is not None:
            ctx.progress.waits.append(Wait(f"the placeholder for {pod.key} is stopping"))
        elif not without_it.find_nodes(pod, surge=False, only=node).nodes:
            ctx.progress.actions.append(DeleteOwnPod(placeholder))
        elif not placeholder.node and len(list(ctx.fleet.dra.named_claims(placeholder))) < len(placeholder.needs.claims):
            # Its claims are made after it, and a worker may have died in between.
            ctx.progress.actions.append(
                CreatePlaceholder(pod, placeholder.reservation, attempt=len(self._rejected.get(pod.uid, [])))
            )
        elif not placeholder.node and (displaced := self._simulator.pods_displaced_from(node)):
            self._make_way(displaced, pod)
        elif placeholder.unschedulable and not placeholder.node:
            ctx.progress.waits.append(
                Wait.for_blocker(blockers.no_capacity(pod, placeholder.unschedulable), WaitLimit.LIMITED)
            )
        elif not placeholder.admitted:  # a kubelet can still turn down what the scheduler has bound
            ctx.progress.waits.append(Wait(f"room for {pod.key} is being reserved on {node}"))
        else:
            return node
        return None

    def _make_way(self, displaced: list[Pod], pod: Pod) -> None:
        """Evict expendable pods for a placeholder, which preempts nothing by itself."""
        todo = self._ctx.progress
        for other in displaced:
            eviction = Stop([other], due=True)
            if other.live and eviction not in todo.actions and not self._ctx.wait_if_refused(other):
                todo.actions.append(eviction)
            todo.waits.append(Wait(f"{other.key} is giving its room to {pod.key}", stopping_until=other.stop_by))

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
            why = (
                f"the kubelet of {join_some(sorted(avoided))} turned its placeholder down"
                if fit.nodes
                else fit.failure_reason
            )
            self._ctx.progress.waits.append(Wait.for_blocker(blockers.no_capacity(pod, why), WaitLimit.LIMITED))
        return None
