"""Decides which pods a defragmentation may move, by asking the drain planner how each would move if it had room."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.common.enums import Allow, GroupKind, Policy
from drover.model.common.errors import Code
from drover.model.common.text import as_sentence
from drover.model.defrag.plan import DOWNTIME, drain_permissions
from drover.model.drain.plan import Blocker, Method, Move, Plan
from drover.model.jobs.job import Job
from drover.plan.defrag.inputs import DefragInputs
from drover.plan.drain.blockers import pod_blocker
from drover.plan.drain.plan import plan_drain
from drover.plan.scheduling.simulator import FitResult, SchedulingSimulator


@dataclass(frozen=True)
class Verdict:
    move: Move
    blocker: Blocker | None = None
    together: str = ""  # The node's pods with the same key can only stop together. A job's key spans its nodes.
    restarts: int = 1  # how many pods stop with this one, on any node
    job: Job | None = None


class _RoomySimulator(SchedulingSimulator):
    """Finds room for every pod. Where a pod really fits is the search's question."""

    draining = ""

    def find_nodes(self, pod: Pod, *, surge: bool, only: str | None = None) -> FitResult:
        return FitResult(["another node"])

    def place(self, pod: Pod, node: str, *, surge: bool) -> None:
        """Take no capacity."""

    def is_closed_to(self, pod: Pod, node: Node) -> bool:
        return node.name == self.draining


def why_node_keeps_pods(fleet: Fleet, node: Node) -> Blocker | None:
    """Return why no pod may be moved off a node that is in service."""
    if (kind := fleet.group_kind_of(node)) is not GroupKind.CUSTOMER:
        cause = f"{node.name} is in a {kind} group, whose pods Drover does not move."
        return Blocker(code=Code.KIND_FORBIDS, cause=cause, way_out="Make its group's kind `customer`.")
    if node.record.protected:
        way_out = f"Run `drover unprotect {node.name}`."
        return Blocker(code=Code.RELEASE_PROTECTED, cause=f"{node.name} is protected.", way_out=way_out)
    return None


class Mobility:
    def __init__(self, fleet: Fleet, inputs: DefragInputs, in_service: Collection[str]) -> None:
        self._fleet = fleet
        self._in_service = in_service
        self._pinned = frozenset(inputs.pinned)
        self._may_restart = DOWNTIME in inputs.allow
        self._simulator = _RoomySimulator(fleet, closed=())
        # Nothing is gained by leaving one pod Pending for another, so `no-room` is never used.
        allow = [permission for permission in drain_permissions(inputs.allow) if permission is not Allow.NO_ROOM]
        self._drain = replace(
            inputs.drain, policy=Policy.GRACEFUL, allow=allow, ahead=(), only=None, brief=True, counts_replicas=False
        )

    def judge(self, node: str) -> dict[str, Verdict]:
        """Return a verdict for each pod of the node, by UID."""
        self._simulator.draining = node
        plan = plan_drain(self._fleet, replace(self._drain, node=node), self._simulator)
        pods = ((pod, move) for move in plan.pods if (pod := self._fleet.pods.get(move.uid)))
        return {pod.uid: self._verdict(plan, pod, move) for pod, move in pods}

    def _verdict(self, plan: Plan, pod: Pod, move: Move) -> Verdict:
        blocker = self._why_immovable(plan, pod, move)
        if move.method is Method.JOB:
            job = next(job for job in plan.jobs if job.name == move.workload)
            return Verdict(move, blocker or self._why_job_cannot_restart(job), job.name, job.pods, job)
        if move.suspend:
            return Verdict(move, blocker, move.workload)
        sharing = self._fleet.dra.pods_sharing_claims(pod) if pod.needs.device_claims else []
        return Verdict(move, blocker, min(other.uid for other in (pod, *sharing)) if sharing else "")

    def _why_job_cannot_restart(self, job: Job) -> Blocker | None:
        """A job's other ranks restart where they are, so their nodes must be ones that the plan may disrupt."""
        for name in job.nodes:
            if not (name in self._in_service and (node := self._fleet.nodes.get(name))):
                cause, way_out = f"{job.name} also runs on {name}, which is cordoned or busy.", "Try again later."
                return Blocker(code=Code.NODE_BUSY, workload=job.name, cause=cause, way_out=way_out)
            if blocker := why_node_keeps_pods(self._fleet, node):
                return blocker
        return None

    def _why_immovable(self, plan: Plan, pod: Pod, move: Move) -> Blocker | None:
        if move.method is Method.BLOCKED:
            own = (found for found in plan.blockers if found.pod == pod.key)
            blocker = next(own, None) or next(found for found in plan.blockers if found.code == move.why)
            way_out = blocker.way_out.partition(f", or pass --allow {Allow.NO_ROOM}")[0]
            return blocker.model_copy(update={"way_out": as_sentence(way_out)})
        if pod.marks or not move.will_stop:
            cause = f"{pod.key} is not Drover's to move now: {move.why or 'another operation is moving it'}."
            return pod_blocker(Code.NODE_BUSY, pod, cause, "Try again when that has ended.")
        if pod.is_helper:
            return None
        if pod.uid in self._pinned:
            return pod_blocker(Code.JUST_MOVED, pod, f"{pod.key} has just been moved.", "Try again later.")
        if move.may_return:
            cause = f"{pod.key} tolerates every taint, so its replacement could come back to {pod.node}."
            return pod_blocker(Code.POD_RETURNED, pod, cause, "Narrow its tolerations.")
        if move.waits_for_local_volume:
            cause = f"{pod.key} can run only on {pod.node}, which has its volume."
            return pod_blocker(Code.LOCAL_DATA, pod, cause, "Move its data, or delete the pod.")
        if move.method is not Method.LABEL and not self._may_restart:
            cause = f"{pod.key} cannot move without downtime: {move.why or 'nothing would replace it'}."
            return pod_blocker(Code.NEEDS_DOWNTIME, pod, cause, f"Pass --allow {DOWNTIME} to restart it.")
        return None
