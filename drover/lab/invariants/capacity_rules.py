"""I1, for graceful operations: a pod stops only once its replacement is available or room for it is bound."""

from collections import Counter
from collections.abc import Iterable

from drover.kube.client import Json
from drover.lab.invariants.cluster_state import WORKLOADS, ClusterState, is_detached, is_live, is_out_of_traffic
from drover.lab.invariants.devices import devices_are_still_free, holds_devices
from drover.lab.invariants.evidence import ChangeStep
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common.enums import Allow

RELEASE_SECONDS = 10
LAST_LOOK_SECONDS = 2  # from Drover's reading of a Deployment's pods until its eviction of one
JUST_LOST = f", having lost one in the last {LAST_LOOK_SECONDS} s"


def why_stop_is_premature(world: ClusterState, pod: Json, allowed: list[str], now: float) -> str | None:
    reference = world.workload_reference(pod)
    if reference is None:
        return None if Allow.BARE_PODS in allowed else "nothing would replace it"
    # Whether there was room is a forecast that only the product makes, so `no-room` fits any pod with an owner.
    if Allow.NO_ROOM in allowed or (Allow.LOCAL_DATA in allowed and _has_local_data(world, pod)):
        return None
    if reference["kind"] in WORKLOADS:
        workload = world.owner(pod, reference)
        if workload is None or objects.terminating(workload) or workload["spec"].get("replicas") == 0:
            return None
        if is_detached(pod) and not objects.controller(pod):
            return _why_not_replaced(world, pod, workload, now)
    return None if has_reserved_capacity(world, pod, now) else "no placeholder kept room for it on another node"


def note_lost_sibling(world: ClusterState, step: ChangeStep) -> None:
    """No call can stop one pod on condition that another is ready. A violation says if it was that race, so this keeps
    a Deployment's pods as they were just before it lost one that was not being replaced, and when."""
    pod, stays = step.before, is_live(step.after) and objects.is_ready(step.after) and not step.change.deleted
    if not stays and is_live(pod) and objects.is_ready(pod) and not is_detached(pod):
        reference = world.workload_reference(pod)
        if reference and reference["kind"] == "Deployment" and (deployment := world.owner(pod, reference)):
            world.losses[reference["uid"]].append((world.live_pods_of(deployment), step.change.seen_at))


def _why_not_replaced(world: ClusterState, pod: Json, deployment: Json, now: float) -> str | None:
    served = objects.is_ready(pod) or is_out_of_traffic(pod)

    def counts(other: Json, at: float) -> bool:
        if not served:  # it serves nobody, so its replacement need only have a place
            return bool(objects.node_of(other))
        since = objects.condition(other, "Ready").get("lastTransitionTime")
        warm_up = deployment["spec"].get("minReadySeconds", 0)
        return objects.is_ready(other) and (not warm_up or (since is not None and objects.epoch(since) + warm_up <= at))

    start, claimed_at = world.at_claim[objects.node_of(pod)]
    at_start = sum(counts(other, claimed_at) for other in start.live_pods_of(deployment))
    needed = min(deployment["spec"]["replicas"], at_start)

    def others_among(pods: Iterable[Json]) -> int:
        return sum(counts(it, now) for it in pods if objects.uid(it) != objects.uid(pod))

    live = world.live_pods_of(deployment)
    if (others := others_among(live)) >= needed:
        return None
    present = set(map(objects.uid, live))
    just_now = (pods for pods, at in world.losses[objects.uid(deployment)] if now - at <= LAST_LOOK_SECONDS)
    looks = ([it for it in pods if objects.uid(it) in present or not is_detached(it)] for pods in just_now)
    race = JUST_LOST if any(others_among(pods) >= needed for pods in looks) else ""
    state = "available" if served else "bound"
    return f"its Deployment had {others} other pods {state} and needed {needed}{race}"


def has_reserved_capacity(world: ClusterState, pod: Json, now: float) -> bool:
    def elsewhere(placeholder: Json) -> bool:
        return objects.node_of(placeholder) not in ("", objects.node_of(pod))

    for other in world.all("pods"):
        stands_for_it = objects.labels(other).get(marks.PLACEHOLDER) == objects.uid(pod)
        if stands_for_it and is_live(other) and elsewhere(other) and holds_devices(world, other, pod):
            return True
    # Releasing first is the safe order where the successor could otherwise preempt a stranger.
    if objects.uid(pod) not in world.released:
        return False
    placeholder, released_at = world.released[objects.uid(pod)]
    is_free = _still_free(world, placeholder) and devices_are_still_free(world, placeholder, pod)
    return elsewhere(placeholder) and now - released_at <= RELEASE_SECONDS and is_free


def _still_free(world: ClusterState, placeholder: Json) -> bool:
    node = world.get("nodes", objects.node_of(placeholder))
    if node is None:
        return False
    used: Counter[str] = Counter()
    for pod in world.all("pods"):
        there = objects.node_of(pod) == objects.name(node) and not objects.finished(pod)
        if there and objects.uid(pod) != objects.uid(placeholder):
            used.update(objects.requests(pod))
    return objects.requests(placeholder) <= objects.allocatable(node) - used


def _has_local_data(world: ClusterState, pod: Json) -> bool:
    for name in objects.claim_names(pod):
        claim = world.get_in_namespace(pod, "persistentvolumeclaims", name)
        if volume := claim and world.get("persistentvolumes", claim["spec"].get("volumeName", "")):
            terms = volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [])
            keys = [rule["key"] for term in terms for rules in term.values() for rule in rules]
            if any(not key.endswith(("/zone", "/region")) for key in keys):
                return True
    return False
