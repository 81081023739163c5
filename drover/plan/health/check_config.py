"""Works out what hardware a node's checks should expect to find."""

from drover.model.clouds.hardware import Gpu
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, gpu_resources
from drover.model.common.enums import Vendor
from drover.model.common.marks import GPU_COUNT
from drover.model.health.rules import CheckConfig
from drover.model.settings.health import GroupHealthSettings

_GKE_MIG_LABEL = "cloud.google.com/gke-gpu-partition-size"


def provisioned_gpu(fleet: Fleet, node: Node) -> Gpu | None:
    return next((pool.gpu for group in fleet.groups_of(node) if (pool := group.pool_for_labels(node.labels))), None)


def check_config_for(fleet: Fleet, node: Node, rules: GroupHealthSettings, only: list[str]) -> CheckConfig:
    resources = [*gpu_resources(node.capacity), *(node.record.recall.gpus if node.record.recall else ())]
    offered = (vendor for vendor in Vendor if any(f"{vendor}.com" in name for name in resources))
    pools = [pool for group in fleet.groups_of(node) if (pool := group.pool_for_labels(node.labels))]
    gpu, gpus = provisioned_gpu(fleet, node), rules.gpus
    if gpus is None:
        gpus = (gpu.count if gpu else 0) if pools and pools[0].machine_types else _labelled_cards(node)
    return CheckConfig(limits=rules.thresholds, only=only, gpus=gpus, vendor=gpu.vendor if gpu else next(offered, None))


def uses_mig(node: Node) -> bool:
    if any(name.startswith("nvidia.com/mig-") for name in gpu_resources(node.capacity)):
        return True
    return "MIG" in node.labels.get("nvidia.com/gpu.product", "") or _GKE_MIG_LABEL in node.labels


def _labelled_cards(node: Node) -> int | None:
    """Read the GPU count from the label. The Node's capacity may count slices and replicas without saying so."""
    labelled = node.labels.get(GPU_COUNT, "")
    return (int(labelled) or None) if labelled.isdecimal() and not uses_mig(node) else None
