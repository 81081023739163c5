"""Reads fields of Kubernetes JSON. The lab checks the product, so it deliberately shares none of its decoding."""

import re
from collections import Counter
from datetime import UTC, datetime

from drover.kube.client import Json

GPU = "nvidia.com/gpu"
IMAGE = "simulated"  # every machine has it from the start
ZONE = "topology.kubernetes.io/zone"

_QUANTITY = re.compile(r"([\d.]+(?:[eE][-+]?\d+)?)([a-zA-Z]*)")
_SCALES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_SCALES |= {unit: 1000.0**power for power, unit in enumerate("kMGTPE", 1)}
_SCALES |= {f"{unit}i": 1024.0**power for power, unit in enumerate("KMGTPE", 1)}


def name(item: Json) -> str:
    return str(item["metadata"]["name"])


def full_name(item: Json) -> str:
    return "/".join(filter(None, (item["metadata"].get("namespace"), name(item))))


def uid(item: Json) -> str:
    return str(item["metadata"]["uid"])


def version(item: Json) -> int:
    """Return the resourceVersion. One etcd stores every kind, so versions order the changes across kinds."""
    return int(item["metadata"]["resourceVersion"])


def labels(item: Json) -> dict[str, str]:
    return item["metadata"].get("labels") or {}


def annotations(item: Json) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def owners(item: Json) -> list[Json]:
    return item["metadata"].get("ownerReferences") or []


def controller(item: Json) -> Json | None:
    return next((owner for owner in owners(item) if owner.get("controller")), None)


def terminating(item: Json) -> bool:
    return "deletionTimestamp" in item["metadata"]


def condition(item: Json, kind: str) -> Json:
    return next((found for found in item.get("status", {}).get("conditions") or [] if found["type"] == kind), {})


def is_ready(item: Json) -> bool:
    return condition(item, "Ready").get("status") == "True"


def taint_keys(node: Json) -> list[str]:
    return [taint["key"] for taint in node["spec"].get("taints") or []]


def node_of(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))


def finished(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def claim_names(pod: Json) -> list[str]:
    volumes = pod["spec"].get("volumes") or []
    named = [volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume]
    return named + [f"{name(pod)}-{volume['name']}" for volume in volumes if "ephemeral" in volume]


def resource_claim_names(pod: Json) -> list[str]:
    """Return the names of the pod's ResourceClaims, with "" for a claim not yet made from its template."""
    statuses = pod.get("status", {}).get("resourceClaimStatuses") or []
    made = {status["name"]: status.get("resourceClaimName", "") for status in statuses}
    claims = pod["spec"].get("resourceClaims") or []
    return [claim.get("resourceClaimName") or made.get(claim["name"], "") for claim in claims]


def thousandths(quantity: str) -> int:
    match = _QUANTITY.fullmatch(quantity)
    return round(float(match[1]) * _SCALES[match[2]] * 1000) if match else 0


def allocatable(node: Json) -> Counter[str]:
    """Return the node's allocatable resources, in thousandths."""
    return _amounts(node.get("status", {}).get("allocatable"))


def requests(pod: Json) -> Counter[str]:
    """Return the pod's requests in thousandths: its containers and sidecars, or its largest init step if larger."""
    spec = pod["spec"]
    lasting: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or []:
        requested = _amounts(container.get("resources", {}).get("requests"))
        peak |= lasting + requested
        if container.get("restartPolicy") == "Always":
            lasting += requested
    for container in spec["containers"]:
        lasting += _amounts(container.get("resources", {}).get("requests"))
    return (lasting | peak) + _amounts(spec.get("overhead")) + Counter(pods=1000)


def selects(selector: Json | None, item: Json) -> bool:
    if selector is None:
        return False
    have = labels(item)
    for term in selector.get("matchExpressions") or []:
        found = have.get(term["key"]) in term["values"] if term.get("values") else term["key"] in have
        if found != (term["operator"] in ("In", "Exists")):
            return False
    return (selector.get("matchLabels") or {}).items() <= have.items()


def same_namespace(first: Json, second: Json) -> bool:
    return bool(first["metadata"]["namespace"] == second["metadata"]["namespace"])


def pdb_covers(pdb: Json, pod: Json) -> bool:
    return same_namespace(pdb, pod) and selects(pdb["spec"].get("selector"), pod)


def node_affinity_terms(volume: Json) -> list[Json]:
    return volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms") or []


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def epoch(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _amounts(resources: dict[str, str] | None) -> Counter[str]:
    return Counter({resource: thousandths(amount) for resource, amount in (resources or {}).items()})
