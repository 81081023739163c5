"""Defines the chaos run's workloads, settings and groups, which span every backend and include DRA and autoscaling."""

from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.bmc import bare_metal
from drover.lab.clouds.aws.offers import A as ONE_ZONE
from drover.lab.manifests import volumes
from drover.lab.manifests import workloads as make
from drover.lab.runtime.mixed_fleet import AUTO_SCALING, CLUSTER_API, KARPENTER
from drover.model.common import marks
from drover.model.common.enums import Cloud

# This group runs only its own small pods, so there is room to move them. Of its workloads, `wide` needs whole nodes,
# and `loose` is restarted to scatter it over the nodes again.
SPARSE, WIDE, LOOSE = "sparse", "wide", "loose"
# Drover makes these pools, with these sizes.
CREATED = {"serve": 4, "train": 4, "batch": 3, "spare": 3, "claims": 3, SPARSE: 4}
STATIC, METAL = "static", bare_metal.GROUP
# These groups adopt what the lab has made. Each has the name of its pool, and of its own workload.
ADOPTED: dict[str, Json] = {
    KARPENTER: {"account": "aws", "adopt": f"karpenter/{KARPENTER}", "maxNodes": 8},
    STATIC: {"account": "aws", "adopt": f"karpenter/{STATIC}", "maxNodes": 8},
    CLUSTER_API: {"account": "aws", "adopt": f"cluster-api/default/{CLUSTER_API}", "maxNodes": 8},
    AUTO_SCALING: {"account": "aws", "adopt": f"asg/{AUTO_SCALING}", "maxNodes": 8},
    METAL: {"nodeSelector": bare_metal.SELECTOR, "bmc": {"account": bare_metal.ACCOUNT}},
}
ADOPTED_SIZE = 2
SIZES = CREATED | dict.fromkeys(ADOPTED, ADOPTED_SIZE)
RESIZABLE = (*CREATED, CLUSTER_API, AUTO_SCALING)
# Karpenter also sizes this pool by itself, for pending pods and empty nodes.
KARPENTER_SPEC: Json = {"limits": {"nodes": 4}, "disruption": {"consolidateAfter": "20s"}}
AUTOSCALED = "burst"  # This is the name of both the group and its workload.
NAMESPACE = "work"
# A StatefulSet keeps data here, which blocks any operation on its nodes that does not allow `local-data`.
DATA_PATH = "/var/lib/journal-db"
# A Deployment uses this path and a StatefulSet declares it a cache, so it blocks no operation.
CACHE_PATH = "/var/cache/models"

EVICTION_LIMIT_SECONDS = 25  # Another tool gives up later than this, so some evictions do reach the limit.
SETTINGS: Json = {
    "cleanup_interval": "2s",
    "give_up_after": "40s",
    "budget": {"maxDisrupted": 2, "maxOutOfService": "100%"},
    "automation": {"enabled": True, "bootGrace": "0s", "timeout": "40s"},
    "autoscaling": {"idleAfter": "3s", "readyWithin": "40s", "retryAfter": "2s"},
    "moves": {"join_window": "1s", "keep_room": "15s", "routing_delay": "1s", "cutover_wait": "1s"},
    "health": {"sweep_interval": "30s"},
    "alert_rules": [{"match": {"source": "generic", "notice": "maintenance"}, "action": "drain"}],
}
_CLOUDS = {
    "serve": Cloud.AWS,
    "train": Cloud.GCP,
    "batch": Cloud.AZURE,
    "spare": Cloud.LAMBDA,
    "claims": Cloud.GCP,
    SPARSE: Cloud.AWS,
    AUTOSCALED: Cloud.AWS,
}
_SPEC_OVERRIDES: dict[str, Json] = {
    "serve": {"availabilityZones": [ONE_ZONE]},  # With one zone, a disk always has another node to attach to.
    "batch": {"azure": {"managedGpu": True}},
    "spare": {"driver": {"owner": "self"}},
    SPARSE: {"taints": [f"{SPARSE}=only:NoSchedule"]},
    AUTOSCALED: {"autoscaling": {"consolidate": True}, "maxNodes": 3, "taints": [f"{AUTOSCALED}=only:NoSchedule"]},
}


def group_spec(group: str, labelled: int = 0, replaced: int = 0) -> Json:
    """Return the group's spec after `labelled` in-place changes and `replaced` changes that replace its nodes."""
    if group in ADOPTED:
        return ADOPTED[group]
    other = "A100-40GB" if _CLOUDS[group] is Cloud.GCP else "A100-80GB"
    return {
        "account": _CLOUDS[group].value,
        "accelerator": {"gpu": {"model": other if replaced % 2 else "H100", "countPerNode": 8}},
        "maxNodes": 8,
        "labels": {"edition": str(labelled), **({lab_marks.DEVICES: "dra"} if group == "claims" else {})},
        **_SPEC_OVERRIDES.get(group, {}),
    }


def training_job() -> Json:
    return make.indexed_job("pretrain", 2, gpus=6, pod_spec=_on("train"))


def adopted_workload(group: str, selector: dict[str, str]) -> Json:
    """Return an adopted group's own workload. Only one of its two nodes can be drained without a surge."""
    return make.deployment(group, 3, gpus=4, pod_spec=_on() | {"nodeSelector": selector})


def workload_manifests() -> list[Json]:
    """Return workloads that use about half of the GPUs, so that free capacity is sometimes short."""
    slow_to_stop = {lab_marks.STOP_SECONDS: "1"}
    cached = slow_to_stop | {marks.CACHE: CACHE_PATH}
    store = {"volumeClaimTemplates": [volumes.claim("data")]}
    endless = {"parallelism": 3, "completions": 10_000, "backoffLimit": 10_000}
    return [
        *(make.deployment("chat", gpus=2, pod_spec=_on()), make.service("chat"), make.pdb("chat", minAvailable=1)),
        make.deployment("embed", 6, gpus=2, annotations=slow_to_stop, host_paths=[CACHE_PATH], pod_spec=_on()),
        *(make.service("embed"), make.pdb("embed", maxUnavailable=1)),
        *(make.deployment("rank", 4, pod_spec=_on()), make.pdb("rank", minAvailable=3)),
        make.deployment("tuner", 2, {"strategy": {"type": "Recreate"}}, gpus=2, pod_spec=_on()),
        make.stateful_set("store", 2, store, gpus=2, pod_spec=_on("serve")),
        make.stateful_set("index", 3, annotations=cached, host_paths=[CACHE_PATH], pod_spec=_on()),
        *(make.service("index"), make.pdb("index", maxUnavailable=1), make.service("store")),
        make.stateful_set("journal", 2, host_paths=[DATA_PATH], pod_spec=_on()),
        make.job("encode", endless, annotations={lab_marks.FINISH_SECONDS: "8"}, pod_spec=_on("batch")),
        make.job("fragile", {"backoffLimit": 0}, gpus=2, pod_spec=_on()),
        *(make.claim_template("two-gpus", 2), make.resource_claim("one-model", 2)),
        make.deployment("draft", 2, claim_template="two-gpus", pod_spec=_on()),
        make.stateful_set("vision", 2, claim_template="two-gpus", annotations=slow_to_stop, pod_spec=_on()),
        make.deployment("pair", 2, resource_claim="one-model", pod_spec=_on()),
        *(make.deployment("small", 3, pod_spec=_on(SPARSE)), make.service("small"), make.pdb("small", minAvailable=3)),
        make.stateful_set("shard", pod_spec=_on(SPARSE)),
        make.deployment(LOOSE, 4, pod_spec=_on(SPARSE)),
        burst_deployment(6),
    ]


def wide_deployment(replicas: int) -> Json:
    return make.deployment(WIDE, replicas, gpus=8, pod_spec=_on(SPARSE))


def burst_deployment(replicas: int) -> Json:
    return make.deployment(AUTOSCALED, replicas, gpus=4, pod_spec=_on(AUTOSCALED))


def _on(group: str = "") -> Json:
    """Return a pod spec that runs in the given group, or else in any group that has no taint of its own."""
    taints = ["nvidia.com/gpu", group] if group in (SPARSE, AUTOSCALED) else ["nvidia.com/gpu"]
    tolerations = [{"key": key, "operator": "Exists"} for key in taints]
    return {"tolerations": tolerations, "nodeSelector": {marks.GROUP: group} if group else {}}
