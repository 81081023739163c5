"""Describes each pod's cutover for a drain's plan: whether it has one, what it waits for, and for how long."""

from collections.abc import Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod, Service
from drover.model.common.enums import Policy
from drover.model.cutover.results import CutoverPlan
from drover.model.drain.plan import Method, Move
from drover.model.settings.drain import MoveSettings
from drover.plan.cutover import endpoints
from drover.plan.cutover.request_wait import CutoverLimits
from drover.plan.drain.plan_inputs import PlanInputs


def plan_cutover(fleet: Fleet, inputs: PlanInputs, pod: Pod, move: Move, together: Sequence[Pod]) -> CutoverPlan | None:
    """Say how the pod will leave its Services, if it is behind any. `together` are the pods that stop with it."""
    names = tuple(map(str, endpoints.services_selecting(fleet, pod))) if pod.would_be_ready else ()
    if not names or not move.will_stop:
        return None
    services, stopping = endpoints.services_that_follow_readiness(fleet, pod), {peer.uid for peer in together}
    limits = CutoverLimits.for_pod(pod, services, inputs.settings)

    def remains(peer: Pod) -> bool:
        return peer.would_be_ready and peer.uid not in stopping

    if inputs.policy is not Policy.GRACEFUL:
        why_not = "--policy evict waits for no request"
    elif any(peer.key in inputs.failed_gpu_pods for peer in together) and move.method in (Method.EVICT, Method.JOB):
        why_not = "a GPU that it needs has failed"
    elif not services:
        why_not = f"{names[0]} also sends to pods that are not Ready (publishNotReadyAddresses)"
    elif not limits.timeout:
        why_not = "its cutover timeout is 0"
    elif move.method is not Method.LABEL and (lost := endpoints.service_losing_all_pods(fleet, [pod], remains)):
        why_not = f"{lost} has no other ready endpoint"
    else:
        sources = ["the server's metric"] if has_request_metrics(pod, services) else []
        sources += ["its open connections"] if inputs.has_agent and has_countable_connections(services) else []
        description = limits.describe(sources)
        if regardless := endpoints.service_that_ignores_readiness(fleet, pod):
            description += f"; but {regardless} goes on sending to it (publishNotReadyAddresses)"
        return CutoverPlan(services=names, cuts_over=True, description=description, longest_seconds=limits.max_seconds)
    return CutoverPlan(services=names, cuts_over=False, description=f"it is not cut over, as {why_not}")


def has_request_metrics(pod: Pod, services: Sequence[Service]) -> bool:
    """Tell whether to ask the pod for its metrics. Drover sends no HTTP request to a server that it does not know."""
    in_pool = any(service.kind == "InferencePool" for service in services)
    return bool(pod.preferences.cutover.metrics) or pod.runs_model_server or in_pool


def has_countable_connections(services: Sequence[Service]) -> bool:
    """An agent counts TCP connections, which say nothing of a Service that also takes UDP."""
    return any(service.ports for service in services) and not any(service.has_udp for service in services)


def max_deadline_extension(fleet: Fleet, moves: Sequence[Move], out: Sequence[Pod], settings: MoveSettings) -> float:
    """Return how far cutovers may postpone a drain's deadline: one cutover a pod, however often it starts again."""
    seconds = {move.uid: move.cutover.longest_seconds for move in moves if move.cutover}
    for pod in out:
        services = endpoints.services_that_follow_readiness(fleet, pod)
        seconds[pod.uid] = CutoverLimits.for_pod(pod, services, settings).max_seconds
    return sum(seconds.values())
