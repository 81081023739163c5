"""Builds the ResourceClaims through which a placeholder reserves the kind of devices that its pod uses."""

from drover.kube.client import Json
from drover.model.cluster.devices import placeholder_claim_name
from drover.model.cluster.dra import ClaimTemplate
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common.text import fingerprint
from drover.model.drain.pod_marks import ReservationMark
from drover.plan.scheduling.device_capacity import claims_to_allocate


def placeholder_claim_manifests(fleet: Fleet, pod: Pod, reservation: ReservationMark, attempt: int) -> dict[str, Json]:
    """Return each claim's manifest, by its name in the placeholder's spec.

    Pods that share a claim get placeholders that share one, so the devices are held once and on one node.
    """
    needed, manifests = claims_to_allocate(fleet, pod), {}
    for claim in pod.needs.claims:
        source = fleet.dra.claim_source(pod, claim)
        if source and source in needed and (devices := _devices(source))["requests"]:
            name = placeholder_claim_name(pod.namespace, claim)
            whose = fingerprint(f"{name} {reservation.node} {'' if claim.claim else pod.uid}")
            meta = {"name": f"room-{reservation.operation.key}-{whose}-{attempt}"}
            manifests[name] = {"metadata": meta, "spec": {"devices": devices}}
    return manifests


def with_placeholder_owner(placeholder: Pod, claim: Json) -> Json:
    """Make the placeholder own the claim, so that Kubernetes deletes the claim whoever removes the placeholder."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": placeholder.name, "uid": placeholder.uid}
    return {**claim, "metadata": {**claim["metadata"], "ownerReferences": [owner]}}


def _devices(source: ClaimTemplate) -> Json:
    """Leave out the drivers' configuration, which would set devices up, and admin access, which holds none."""
    requests = [request for request in source.requests if not request.get("exactly", {}).get("adminAccess")]
    names = {request["name"] for request in requests}
    constraints = []
    for constraint in source.constraints:
        named = constraint.get("requests") or ()
        remaining = [name for name in named if name.partition("/")[0] in names]
        if remaining or not named:
            constraints.append({**constraint, "requests": remaining})
    return {"requests": requests, "constraints": constraints}
