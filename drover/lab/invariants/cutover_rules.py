"""I10: a graceful operation stops no pod that still serves. I13: what it reports of a pod's requests is true.

A pod's requests are known only where the lab has put them there, by the `requests` annotation of a simulated pod.
"""

from collections.abc import Iterator
from contextlib import suppress

from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.invariants.cluster_state import (
    ClusterState,
    claim_on,
    is_detached,
    is_live,
    is_out_of_traffic,
    read_mark,
)
from drover.lab.invariants.evidence import ChangeStep, Violation
from drover.lab.invariants.failed_gpus import is_on_failed_gpu
from drover.lab.invariants.stop_rules import is_notice_due, pdb_would_refuse
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common.durations import parse_delay
from drover.model.common.enums import Allow, Policy

_LAST_LOOK_SECONDS = 3  # an endpoint that became Ready so shortly before the stop may have come after Drover's decision


def check_serving_pod_stop(world: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    pod, write = step.before, step.write
    if not (write and write.removes and _must_be_cut_over(world, pod, write.done_at)):
        return
    name, out_since = objects.full_name(pod), world.out_of_traffic.get(objects.uid(pod))
    # A detached pod is stopped because its replacement is Ready, so Drover has seen that endpoint however new it is.
    known_by = write.done_at + 1 if is_detached(pod) else write.done_at - _LAST_LOOK_SECONDS
    services = _services_of(world, pod)
    if not services or not all(_other_endpoints(world, service, pod, known_by) for service in services):
        return
    if objects.is_ready(pod) and not (out_since and _budget_needs_readiness(world, pod)):
        yield Violation("I10", f"{name} was stopped while Service {objects.name(services[0])} still sent to it")
    elif out_since and _requests(pod) and write.done_at < out_since + _least_wait(pod):
        yield Violation("I10", f"{name} was stopped with {_requests(pod)} requests running, before its time limit")


def check_traffic_removal(world: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    pod = step.before
    if not (step.write and objects.is_ready(pod) and not objects.is_ready(step.after)):
        return
    name, claim = objects.full_name(pod), claim_on(world.get("nodes", objects.node_of(pod)))
    world.out_of_traffic[objects.uid(pod)] = step.write.sent_at
    for service in _services_of(world, pod):
        just_lost = world.became_unready.get(objects.uid(service), 0) >= step.write.sent_at - _LAST_LOOK_SECONDS
        if not _other_endpoints(world, service, pod, float("inf")) and not just_lost:
            yield Violation("I10", f"taking {name} out of traffic left Service {objects.name(service)} empty")
    # On a node that is not being drained it is a surplus replacement, which its ReplicaSet deletes in any case.
    if claim and Allow.BUDGET_OVERRIDE not in claim.get("allow", ()):
        for budget in world.all("poddisruptionbudgets"):
            if pdb_would_refuse(budget, [pod]) and _is_short_without(world, budget, pod):
                yield Violation("I1", f"taking {name} out of traffic went round budget {objects.name(budget)}")
    if objects.labels(step.after) != objects.labels(pod):
        yield Violation("I10", f"taking {name} out of traffic changed the labels by which policies select it")


def note_lost_endpoint(world: ClusterState, step: ChangeStep) -> None:
    """Note when a Service lost an endpoint through no write of Drover's, which no check of Drover's can exclude."""
    if not step.write and _serves(step.before) and (step.change.deleted or not _serves(step.after)):
        for service in _services_of(world, step.before):
            world.became_unready[objects.uid(service)] = step.change.seen_at


def check_cutover_result(world: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    result = (read_mark(step.after, marks.OUT_OF_TRAFFIC) or {}).get("result")
    if not (step.write and result) or (read_mark(step.before, marks.OUT_OF_TRAFFIC) or {}).get("result"):
        return
    name = objects.full_name(step.after)
    if result["outcome"] == "finished" and (running := _requests(step.after)):
        yield Violation("I13", f"the requests of {name} were reported as finished, but {running} were running")
    if result.get("running") is not None and not result.get("evidence"):
        yield Violation("I13", f"a count of the requests of {name} was reported, but nothing observed them")


def _must_be_cut_over(world: ClusterState, pod: Json, now: float) -> bool:
    claim = claim_on(world.get("nodes", objects.node_of(pod)))
    together = [pod]
    if move := world.job_move_of(pod):
        ranks = {rank["uid"] for rank in move["ranks"]}
        together = [other for other in world.all("pods") if objects.uid(other) in ranks]
    stricken = any(is_on_failed_gpu(world, other) for other in together)
    is_graceful = bool(move) or claim.get("policy") == Policy.GRACEFUL
    is_healthy = objects.is_ready(pod) or is_out_of_traffic(pod)
    return is_graceful and is_healthy and not stricken and _limit(pod) != 0 and not is_notice_due(world, together, now)


def _services_of(world: ClusterState, pod: Json) -> list[Json]:
    return [
        service
        for service in world.all("services")
        if not service["spec"].get("publishNotReadyAddresses") and _selects(service, pod)
    ]


def _selects(service: Json, pod: Json) -> bool:
    selector = service["spec"].get("selector")
    beside = service["metadata"]["namespace"] == pod["metadata"]["namespace"]
    return bool(beside and selector) and objects.selects({"matchLabels": selector}, pod)


def _other_endpoints(world: ClusterState, service: Json, pod: Json, ready_by: float) -> list[Json]:
    """Leave out the pods that stop together with this one."""
    stopping = {objects.uid(pod), *(rank["uid"] for rank in (world.job_move_of(pod) or {}).get("ranks", ()))}
    others = (other for other in world.all("pods") if objects.uid(other) not in stopping and _selects(service, other))
    return [other for other in others if _serves(other) and _ready_since(other) <= ready_by]


def _serves(pod: Json) -> bool:
    return is_live(pod) and objects.is_ready(pod)


def _ready_since(pod: Json) -> float:
    since = objects.condition(pod, "Ready").get("lastTransitionTime")
    return objects.epoch(since) if since else 0


def _budgets_of(world: ClusterState, pod: Json) -> list[Json]:
    beside = (
        one for one in world.all("poddisruptionbudgets") if one["metadata"]["namespace"] == pod["metadata"]["namespace"]
    )
    return [budget for budget in beside if objects.selects(budget["spec"].get("selector"), pod)]


def _is_short_without(world: ClusterState, budget: Json, pod: Json) -> bool:
    """A budget's status lags, so its pods are counted too."""
    others = (other for other in world.all("pods") if objects.uid(other) != objects.uid(pod) and _serves(other))
    healthy = sum(budget in _budgets_of(world, other) for other in others)
    return bool(healthy < budget.get("status", {}).get("desiredHealthy", 0))


def _budget_needs_readiness(world: ClusterState, pod: Json) -> bool:
    return any(not budget.get("status", {}).get("desiredHealthy") for budget in _budgets_of(world, pod))


def _requests(pod: Json) -> int:
    return int(lab_marks.number(pod, lab_marks.REQUESTS) or 0)


def _limit(pod: Json) -> float | None:
    with suppress(KeyError, ValueError):
        return parse_delay(objects.annotations(pod)[marks.CUTOVER_TIMEOUT]).total_seconds()
    return None


def _least_wait(pod: Json) -> float:
    """The limit that the pod states, or the shorter of the two defaults."""
    return _limit(pod) or min(300, pod["spec"].get("terminationGracePeriodSeconds", 30))
