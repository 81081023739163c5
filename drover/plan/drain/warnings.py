"""The plan's warnings about moves that can go ahead."""

from collections.abc import Iterator

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod, Workload
from drover.model.common.enums import Policy
from drover.model.common.text import join_some
from drover.model.drain.plan import Caution, Method, Move, Plan
from drover.plan.drain.checkpoints import PreStopLimits, describe_preferences
from drover.plan.drain.methods import eviction_fails_job
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.jobs.discovery import job_of
from drover.plan.scheduling.device_capacity import device_warnings
from drover.plan.scheduling.predicates import tolerates_drain
from drover.plan.scheduling.preemption import competing_pods, preemption_victim
from drover.plan.scheduling.simulator import SchedulingSimulator


def move_warnings(fleet: Fleet, sim: SchedulingSimulator, inputs: PlanInputs, pod: Pod, move: Move) -> Iterator[str]:
    if pod.busy and move.method is not Method.BLOCKED:
        if pod.is_per_node or (inputs.policy is Policy.GRACEFUL and not inputs.notice):
            yield f"{pod.busy}: the drain waits for its operator to let them end, or until its timeout"
        else:
            yield f"{pod.busy}: the drain does not wait for them, and they end with the pod"
    if move.method is Method.STAYS and pod.uses_gpu and not pod.finished:
        yield "stays, and holds a GPU"
    if not move.will_stop or pod.is_helper:
        return
    if pod.scratch_volumes:
        yield f"loses what it has on disk in {join_some(pod.scratch_volumes)} (emptyDir or ephemeral)"
    if pod.host_paths:
        yield f"leaves behind what it wrote to {join_some(pod.host_paths)} (hostPath)"
    if move.destination and (displaced := [other.key for other in sim.pods_displaced_from(move.destination)]):
        yield f"needs capacity on {move.destination} that expendable pods give up: {join_some(displaced, 3)}"
    if move.method is Method.JOB or inputs.ended_job_of(fleet, pod):
        return
    if pod.owner_kind.stop_loses:
        yield f"loses {pod.owner_kind.stop_loses}"
    if workload := fleet.workload_of(pod):
        yield from _owner_warnings(fleet, pod, workload, move)
        yield from _capacity_warnings(fleet, sim, inputs, pod, move)
    else:
        yield "has no controller, so nothing will replace it"


def add_pre_stop_waits(plan: Plan, inputs: PlanInputs, name: str, pods: list[Pod]) -> None:
    """Warn of the time that the pods ask for before they stop, and add that time to the drain's timeout."""
    limits = PreStopLimits.from_settings(inputs.settings, faulty=inputs.faulty)
    if not (warnings := describe_preferences(pods, limits)):
        return
    if inputs.policy is Policy.EVICT:
        warnings = ["asks for time to finish or to checkpoint, which --policy evict does not give"]
    elif not inputs.notice:
        plan.extra_seconds = max(plan.extra_seconds, limits.finish_seconds(pods) + limits.checkpoint_seconds(pods))
    plan.warnings += [Caution(message=f"{name} {text}") for text in warnings]


def _owner_warnings(fleet: Fleet, pod: Pod, workload: Workload, move: Move) -> Iterator[str]:
    if tolerates_drain(pod):
        yield "tolerates every taint of a drain, so its replacement may come back to this node"
    if move.method is Method.EVICT and (job := job_of(fleet, pod)):
        yield f"is one rank of {job.name}, which may stall or restart"
    if workload.job and move.suspend:
        reset = ", and so does the clock of its activeDeadlineSeconds" if workload.job.has_deadline else ""
        yield f"starts again from the beginning or from its own checkpoint{reset}"
    elif workload.job and eviction_fails_job(fleet, pod, workload):
        yield f"has no retry left: its eviction fails {workload}"
    elif workload.job:
        yield "is replaced after its Job's back-off, and counts as completed if it exits 0 on SIGTERM"
    alone = pod.ready and sum(peer.ready for peer in fleet.pods_of(workload.uid)) == 1
    if move.method is Method.PLACEHOLDER and alone and not workload.job:
        yield f"is the only ready pod of {workload}, which is offline until its replacement has started"
    has_exclusive_volume = not all(claim.shareable for claim in fleet.volume_claims_of(pod))
    never_overlaps = move.suspend or workload.kind == "StatefulSet" or has_exclusive_volume
    if move.method is Method.PLACEHOLDER and not never_overlaps:
        yield "gets its replacement while it is still stopping: if that is scheduled at once, the two can overlap"
    if move.migrates and workload.replicas is None and not pod.owner_kind.departure:
        yield f"belongs to a {workload.kind}, which Drover does not know: it is trusted to create a replacement"


def _capacity_warnings(
    fleet: Fleet, simulator: SchedulingSimulator, inputs: PlanInputs, pod: Pod, move: Move
) -> Iterator[str]:
    if move.migrates:
        yield from device_warnings(fleet, pod, by_placeholder=move.method is Method.PLACEHOLDER)
    if move.migrates and pod.needs.scheduler != "default-scheduler":
        yield f"is placed by {pod.needs.scheduler}, whose rules the forecast does not know, so it may not fit"
    waiting = competing_pods(fleet, simulator, pod, move.destination) if move.destination else []
    if move.method is Method.LABEL:
        if waiting and inputs.only is None:  # The warnings about chosen pods are read only after they have moved.
            yield f"could lose its capacity to waiting pod {waiting[0].key}; it then stays where it is"
        return
    if move.migrates and (unfenced := [rival for rival in waiting if tolerates_drain(rival)]):
        yield f"could lose its capacity to waiting pod {unfenced[0].key}, which tolerates every taint"
    preempted = preemption_victim(fleet, simulator, pod)
    if preempted and move.migrates and not waiting:
        yield "outranks running pods, so its reserved capacity is freed just before it stops: a new pod could take it"
    elif preempted:
        both = f", and waiting pod {waiting[0].key} wants its capacity, so no order of steps is safe" if waiting else ""
        yield f"outranks running pods{both}: its replacement may preempt one, such as {preempted.key}"
    if move.migrates:
        others = (other for other in fleet.pods_to_drain(pod.node) if other is not pod)
        neighbours = [other for other in others if other.namespace == pod.namespace]
        for claim in fleet.volume_claims_of(pod):
            if not claim.shareable and any(claim.name in other.needs.volume_claims for other in neighbours):
                yield f"shares ReadWriteOnce claim {claim.name}: only pods on the same new node can mount it"
