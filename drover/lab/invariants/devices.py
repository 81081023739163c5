"""The part of invariant I1 that resource requests miss: a placeholder must hold its pod's DRA devices or KAI share."""

from collections.abc import Collection

from drover.kube.client import Json
from drover.lab.invariants.cluster_state import ClusterState
from drover.lab.kube import objects

_KAI_ANNOTATIONS = ("gpu-fraction", "gpu-memory")


def holds_devices(state: ClusterState, placeholder: Json, pod: Json) -> bool:
    """Return whether the placeholder has been allocated a match for each claim that ties the pod to its node."""
    held = [_requests(claim) for claim in _reserved_claims(state, placeholder)]
    for claim in _tying_claims(state, pod):
        if _requests(claim) not in held:
            return False
        held.remove(_requests(claim))
    return _keeps_its_fraction(placeholder, pod)


def devices_are_still_free(state: ClusterState, placeholder: Json, pod: Json) -> bool:
    """Count the unallocated devices on a deleted placeholder's node, since its claims were deleted with it."""
    claims = _tying_claims(state, pod)
    drivers = {driver for claim in claims for driver, _, _ in _devices(claim)}
    own = _reserved_claims(state, placeholder)
    taken = {device for claim in state.all("resourceclaims") if claim not in own for device in _devices(claim)}
    free = published_devices(state, objects.node_of(placeholder), drivers) - taken
    needed = sum(_fewest_devices(request) for claim in claims for request in _requests(claim))
    had_claims = len(placeholder["spec"].get("resourceClaims") or ()) >= len(claims)
    return had_claims and len(free) >= needed and _keeps_its_fraction(placeholder, pod)


def published_devices(state: ClusterState, node: str, drivers: Collection[str]) -> set[tuple[str, str, str]]:
    """Return the driver, pool and name of each device that the drivers offer on the node."""
    return {
        (spec["driver"], spec["pool"]["name"], device["name"])
        for spec in (resource_slice["spec"] for resource_slice in state.all("resourceslices"))
        if spec.get("nodeName") == node and spec["driver"] in drivers
        for device in spec.get("devices") or ()
    }


def _keeps_its_fraction(placeholder: Json, pod: Json) -> bool:
    annotations = objects.annotations(pod)
    cards = int(annotations.get("gpu-fraction-num-devices", 1)) if annotations.keys() & _KAI_ANNOTATIONS else 0
    return objects.requests(placeholder)[objects.GPU] >= 1000 * cards


def _reserved_claims(state: ClusterState, pod: Json) -> list[Json]:
    def is_reserved(claim: Json) -> bool:
        return any(user["uid"] == objects.uid(pod) for user in claim.get("status", {}).get("reservedFor") or ())

    claims = (state.get_in_namespace(pod, "resourceclaims", name) for name in set(objects.resource_claim_names(pod)))
    return [claim for claim in claims if claim and is_reserved(claim)]


def _tying_claims(state: ClusterState, pod: Json) -> list[Json]:
    def is_on_one_node(claim: Json) -> bool:
        terms = claim["status"]["allocation"].get("nodeSelector", {}).get("nodeSelectorTerms") or ()
        return any(term.get("matchFields") for term in terms)

    return [claim for claim in _reserved_claims(state, pod) if is_on_one_node(claim) and _devices(claim)]


def _requests(claim: Json) -> list[Json]:
    requests = claim["spec"]["devices"].get("requests") or ()
    return [request for request in requests if not request.get("exactly", {}).get("adminAccess")]


def _devices(claim: Json) -> set[tuple[str, str, str]]:
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results") or ()
    return {(result["driver"], result["pool"], result["device"]) for result in results if not result.get("adminAccess")}


def _fewest_devices(request: Json) -> int:
    return int(min(option.get("count") or 1 for option in request.get("firstAvailable") or [request["exactly"]]))
