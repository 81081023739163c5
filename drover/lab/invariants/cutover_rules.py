"""Invariants I10 and I13: a graceful drain stops no pod that is still serving, and reports a pod's requests truthfully.

The checker knows a pod's requests only where the lab has set the `requests` annotation of a simulated pod.
"""

from collections.abc import Iterator
from contextlib import suppress

from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.invariants.cluster_state import ClusterState, is_detached, is_out_of_traffic, is_serving, read_mark
from drover.lab.invariants.evidence import ChangeStep, Violation
from drover.lab.invariants.failed_gpus import is_on_failed_gpu
from drover.lab.invariants.notices import is_notice_due
from drover.lab.invariants.stop_rules import pdb_would_refuse
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common.durations import parse_delay
from drover.model.common.enums import Allow, Policy

_UNSEEN_SECONDS = 3  # An endpoint that changed this shortly before a write may have changed after Drover's decision.


def check_serving_pod_stop(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    pod, write = step.before, step.write
    if not (write and write.removes and _must_be_cut_over(state, pod, write.done_at)):
        return
    name, out_since = objects.full_name(pod), state.out_of_traffic.get(objects.uid(pod))
    # A detached pod is stopped because its replacement is Ready, so Drover has seen that endpoint however new it is.
    known_by = write.done_at + 1 if is_detached(pod) else write.done_at - _UNSEEN_SECONDS
    services = _services_of(state, pod)
    if not services or not all(_other_endpoints(state, service, pod, known_by) for service in services):
        return
    if objects.is_ready(pod) and not (out_since and _pdb_needs_readiness(state, pod)):
        yield Violation("I10", f"{name} was stopped while Service {objects.name(services[0])} still sent to it")
    elif out_since and _requests(pod) and write.done_at < out_since + _shortest_wait(pod):
        yield Violation("I10", f"{name} was stopped with {_requests(pod)} requests running, before its time limit")


def check_traffic_removal(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    pod = step.before
    if not (step.write and objects.is_ready(pod) and not objects.is_ready(step.after)):
        return
    name, claim = objects.full_name(pod), state.node_claim(pod)
    state.out_of_traffic[objects.uid(pod)] = step.write.sent_at
    for service in _services_of(state, pod):
        just_lost = state.became_unready.get(objects.uid(service), 0) >= step.write.sent_at - _UNSEEN_SECONDS
        if not _other_endpoints(state, service, pod, float("inf")) and not just_lost:
            yield Violation("I10", f"taking {name} out of traffic left Service {objects.name(service)} empty")
    # On a node that is not being drained, the pod is a surplus replacement that its ReplicaSet deletes in any case.
    if claim and Allow.BUDGET_OVERRIDE not in claim.get("allow", ()):
        for pdb in state.all("poddisruptionbudgets"):
            if pdb_would_refuse(pdb, [pod]) and _is_short_without(state, pdb, pod):
                yield Violation("I1", f"taking {name} out of traffic bypassed PDB {objects.name(pdb)}")
    if objects.labels(step.after) != objects.labels(pod):
        yield Violation("I10", f"taking {name} out of traffic changed the labels by which policies select it")


def note_lost_endpoint(state: ClusterState, step: ChangeStep) -> None:
    """Remember when a Service lost an endpoint without a write from Drover, which Drover cannot guard against."""
    if not step.write and is_serving(step.before) and (step.change.deleted or not is_serving(step.after)):
        for service in _services_of(state, step.before):
            state.became_unready[objects.uid(service)] = step.change.seen_at


def check_cutover_result(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    result = (read_mark(step.after, marks.OUT_OF_TRAFFIC) or {}).get("result")
    if not (step.write and result) or (read_mark(step.before, marks.OUT_OF_TRAFFIC) or {}).get("result"):
        return
    name = objects.full_name(step.after)
    if result["outcome"] == "finished" and (running := _requests(step.after)):
        yield Violation("I13", f"the requests of {name} were reported as finished, but {running} were running")
    if result.get("running") is not None and not result.get("evidence"):
        yield Violation("I13", f"a count of the requests of {name} was reported, but nothing observed them")


def _must_be_cut_over(state: ClusterState, pod: Json, now: float) -> bool:
    move = state.job_move_of(pod)
    together = state.ranks_of(move) if move else [pod]
    has_failed_gpu = any(is_on_failed_gpu(state, other) for other in together)
    is_graceful = bool(move) or state.node_claim(pod).get("policy") == Policy.GRACEFUL
    is_healthy = objects.is_ready(pod) or is_out_of_traffic(pod)
    is_exempt = has_failed_gpu or _cutover_timeout(pod) == 0
    return is_graceful and is_healthy and not is_exempt and not is_notice_due(state, together, now)


def _services_of(state: ClusterState, pod: Json) -> list[Json]:
    selecting = (service for service in state.all("services") if _selects(service, pod))
    return [service for service in selecting if not service["spec"].get("publishNotReadyAddresses")]


def _selects(service: Json, pod: Json) -> bool:
    selector = service["spec"].get("selector")
    return bool(selector) and objects.same_namespace(service, pod) and objects.selects({"matchLabels": selector}, pod)


def _other_endpoints(state: ClusterState, service: Json, pod: Json, ready_by: float) -> list[Json]:
    """Return the Service's ready pods, leaving out this pod and the pods that stop together with it."""
    stopping = {objects.uid(pod), *(rank["uid"] for rank in (state.job_move_of(pod) or {}).get("ranks", ()))}
    others = (other for other in state.all("pods") if objects.uid(other) not in stopping and _selects(service, other))
    return [other for other in others if is_serving(other) and _ready_since(other) <= ready_by]


def _ready_since(pod: Json) -> float:
    since = objects.condition(pod, "Ready").get("lastTransitionTime")
    return objects.epoch(since) if since else 0


def _is_short_without(state: ClusterState, pdb: Json, pod: Json) -> bool:
    """Return whether the PDB is short of healthy pods without this one. Its status lags, so count the pods."""
    others = (other for other in state.all("pods") if objects.uid(other) != objects.uid(pod) and is_serving(other))
    healthy = sum(objects.pdb_covers(pdb, other) for other in others)
    return bool(healthy < pdb.get("status", {}).get("desiredHealthy", 0))


def _pdb_needs_readiness(state: ClusterState, pod: Json) -> bool:
    pdbs = (pdb for pdb in state.all("poddisruptionbudgets") if objects.pdb_covers(pdb, pod))
    return any(not pdb.get("status", {}).get("desiredHealthy") for pdb in pdbs)


def _requests(pod: Json) -> int:
    return int(lab_marks.number(pod, lab_marks.REQUESTS) or 0)


def _cutover_timeout(pod: Json) -> float | None:
    with suppress(KeyError, ValueError):
        return parse_delay(objects.annotations(pod)[marks.CUTOVER_TIMEOUT]).total_seconds()
    return None


def _shortest_wait(pod: Json) -> float:
    """Return the pod's own cutover timeout, or else the shorter of the two defaults."""
    return _cutover_timeout(pod) or min(300, pod["spec"].get("terminationGracePeriodSeconds", 30))
