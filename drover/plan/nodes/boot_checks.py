"""What proves that a node has come back from a reboot."""

from collections.abc import Mapping

from drover.model.clouds.hardware import Gpu
from drover.model.cluster.objects import Node
from drover.model.cluster.snapshot import Fleet
from drover.model.common.marks import OUT_OF_SERVICE_TAINT
from drover.model.nodes.record import Deed
from drover.plan.repair.stages import expected_gpus, missing_gpus
from drover.plan.scheduling.predicates import untolerated


def gpus_to_come_back(node: Node, bought_with: Gpu | None) -> dict[str, int]:
    """A GPU that fell off the bus is expected back too. A node that slices its GPUs is taken at its own word."""
    gpus = expected_gpus(node)
    if bought_with and set(gpus) <= {bought_with.resource}:
        gpus[bought_with.resource] = max(gpus.get(bought_with.resource, 0), bought_with.count)
    return gpus


def boot_findings(node: Node, gpus: Mapping[str, int]) -> list[str]:
    """A node may never be seen NotReady, so only a new boot id shows that the reboot happened."""
    intent = node.record.intent
    if not (intent and intent.deed is Deed.REBOOT and intent.sent_at):
        return ["the cloud has not taken the reboot yet"]
    if node.boot_id in ("", intent.boot_id):
        return ["it has no new boot id" + ", and the cloud's answer to the reboot was lost" * (not intent.accepted)]
    return ["it is not Ready"] * (not node.ready) + missing_gpus(node, gpus)


def stuck_on(fleet: Fleet, node: str) -> bool:
    """Whether anything is left that the out-of-service taint frees."""
    pods = [pod for pod in fleet.work_on(node) if not pod.live or untolerated(pod, [OUT_OF_SERVICE_TAINT])]
    return bool(pods) or (not fleet.work_on(node) and bool(fleet.attached_to(node)))
