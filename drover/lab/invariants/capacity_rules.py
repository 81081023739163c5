"""Invariant I1 for graceful drains: a pod stops only once its replacement is available or its placeholder is bound."""

from collections import Counter
from collections.abc import Iterable

from drover.kube.client import Json
from drover.lab.invariants.cluster_state import (
    ClusterState,
    has_left_replica_set,
    is_detached,
    is_live,
    is_out_of_traffic,
    is_placeholder,
    is_serving,
)
from drover.lab.invariants.devices import devices_are_still_free, holds_devices
from drover.lab.invariants.evidence import ChangeStep
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common.enums import Allow

RELEASE_SECONDS = 10  # how long a deleted placeholder still counts as reserved capacity
_READ_TO_EVICT_SECONDS = 2  # from Drover's reading of a Deployment's pods, or a placeholder, until it evicts
JUST_LOST = f", having lost one in the last {_READ_TO_EVICT_SECONDS} s"


def why_stop_is_premature(state: ClusterState, pod: Json, allowed: list[str], now: float) -> str | None:
    reference = state.workload_reference(pod)
    if reference is None:
        return None if Allow.BARE_PODS in allowed else "nothing would replace it"
    # Only the product can predict whether a pod fits elsewhere, so `no-room` excuses any pod that has an owner.
    if Allow.NO_ROOM in allowed or (Allow.LOCAL_DATA in allowed and _has_local_data(state, pod)):
        return None
    if reference["kind"] in ClusterState.WORKLOADS:
        workload = state.owner(pod, reference)
        if workload is None or objects.terminating(workload) or workload["spec"].get("replicas") == 0:
            return None
        if has_left_replica_set(pod):
            return _why_not_replaced(state, pod, workload, now)
    if has_reserved_capacity(state, pod, now):
        return None
    just_lost = now - state.lost_placeholders.get(objects.uid(pod), 0) <= _READ_TO_EVICT_SECONDS
    return f"no placeholder reserved capacity for it on another node{JUST_LOST if just_lost else ''}"


def note_lost_placeholder(state: ClusterState, step: ChangeStep) -> None:
    """Remember when someone else, such as a tool that drains its node, stopped a placeholder that had capacity."""
    pod = step.before
    ends = is_live(pod) and (step.change.deleted or not is_live(step.after))
    if ends and not step.write and is_placeholder(pod) and objects.node_of(pod):
        state.lost_placeholders[objects.labels(pod)[marks.PLACEHOLDER]] = step.change.seen_at


def note_lost_sibling(state: ClusterState, step: ChangeStep) -> None:
    """Remember a Deployment's pods as they were just before it lost a ready pod that was not being replaced.

    No API call can stop one pod on condition that another is ready, so a violation says if this race explains it.
    """
    pod, stays = step.before, is_serving(step.after) and not step.change.deleted
    if not stays and is_serving(pod) and not is_detached(pod):
        reference = state.workload_reference(pod)
        if reference and reference["kind"] == "Deployment" and (deployment := state.owner(pod, reference)):
            state.losses[reference["uid"]].append((state.live_pods_of(deployment), step.change.seen_at))


def _why_not_replaced(state: ClusterState, pod: Json, deployment: Json, now: float) -> str | None:
    served = objects.is_ready(pod) or is_out_of_traffic(pod)

    def counts(other: Json, at: float) -> bool:
        if not served:  # The pod serves no traffic, so its replacement only has to be scheduled.
            return bool(objects.node_of(other))
        since = objects.condition(other, "Ready").get("lastTransitionTime")
        warm_up = deployment["spec"].get("minReadySeconds", 0)
        return objects.is_ready(other) and (not warm_up or (since is not None and objects.epoch(since) + warm_up <= at))

    start, claimed_at = state.at_claim[objects.node_of(pod)]
    at_start = sum(counts(other, claimed_at) for other in start.live_pods_of(deployment))
    needed = min(deployment["spec"]["replicas"], at_start)

    def others_among(pods: Iterable[Json]) -> int:
        return sum(counts(other, now) for other in pods if objects.uid(other) != objects.uid(pod))

    live = state.live_pods_of(deployment)
    if (others := others_among(live)) >= needed:
        return None
    present = set(map(objects.uid, live))
    recent = (pods for pods, at in state.losses[objects.uid(deployment)] if now - at <= _READ_TO_EVICT_SECONDS)
    views = ([other for other in pods if objects.uid(other) in present or not is_detached(other)] for pods in recent)
    race = JUST_LOST if any(others_among(pods) >= needed for pods in views) else ""
    return f"its Deployment had {others} other pods {'available' if served else 'bound'} and needed {needed}{race}"


def has_reserved_capacity(state: ClusterState, pod: Json, now: float) -> bool:
    def elsewhere(placeholder: Json) -> bool:
        return objects.node_of(placeholder) not in ("", objects.node_of(pod))

    for other in state.all("pods"):
        is_its_placeholder = objects.labels(other).get(marks.PLACEHOLDER) == objects.uid(pod)
        if is_its_placeholder and is_live(other) and elsewhere(other) and holds_devices(state, other, pod):
            return True
    # Drover deletes the placeholder first where the replacement pod could otherwise preempt an unrelated pod.
    if objects.uid(pod) not in state.released:
        return False
    placeholder, released_at = state.released[objects.uid(pod)]
    is_free = _still_free(state, placeholder) and devices_are_still_free(state, placeholder, pod)
    return elsewhere(placeholder) and now - released_at <= RELEASE_SECONDS and is_free


def _still_free(state: ClusterState, placeholder: Json) -> bool:
    node = state.node_of(placeholder)
    if node is None:
        return False
    used: Counter[str] = Counter()
    for pod in state.pods_on(objects.name(node)):
        if not objects.finished(pod) and objects.uid(pod) != objects.uid(placeholder):
            used.update(objects.requests(pod))
    return objects.requests(placeholder) <= objects.allocatable(node) - used


def _has_local_data(state: ClusterState, pod: Json) -> bool:
    terms = (term for volume in state.volumes_of(pod) for term in objects.node_affinity_terms(volume))
    keys = (rule["key"] for term in terms for rules in term.values() for rule in rules)
    return any(not key.endswith(("/zone", "/region")) for key in keys)
