"""The moves between a node's stages, and the gate back to production."""

from collections import Counter
from collections.abc import Mapping, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, gpu_resources
from drover.model.common.enums import Stage, StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import GPU_COUNT
from drover.model.common.text import join_some

NEXT_STAGE = {
    (Stage.RECALLED, StageMove.UNDO): Stage.PRODUCTION,
    (Stage.READY_TO_REPAIR, StageMove.UNDO): Stage.PRODUCTION,
    (Stage.READY_TO_REPAIR, StageMove.REPAIR): Stage.REPAIRING,
    (Stage.REPAIRING, StageMove.PRODUCTION): Stage.PRODUCTION,
}
_OPEN_MOVES = {
    Stage.PRODUCTION: "Open now: `drover recall {node}`.",
    Stage.RECALLED: "It becomes Ready to Repair by itself once it is empty. Open now: `drover recall --undo {node}`.",
    Stage.READY_TO_REPAIR: "Open now: `drover repair {node}` and `drover recall --undo {node}`.",
    Stage.REPAIRING: "Open now: `drover production {node}`.",
}
_LISTED = 20
# Both are labels of the GPU Operator.
_WORKLOAD_LABEL = "nvidia.com/gpu.workload.config"
_MIG_STATE_LABEL = "nvidia.com/mig.config.state"


def describe_stage_moves(node: str, stage: Stage) -> str:
    return _OPEN_MOVES[stage].format(node=node)


def next_stage(node: str, stage: Stage, move: StageMove) -> Stage:
    if (stage, move) not in NEXT_STAGE:
        cause = f"{node} is in stage {stage.display_name}, where `{move}` is not open."
        raise DroverError(Code.WRONG_STAGE, cause, describe_stage_moves(node, stage))
    return NEXT_STAGE[stage, move]


def remaining_on_node(fleet: Fleet, node: Node) -> list[str]:
    """What keeps the node from being Ready to Repair."""
    drain = [str(node.record.claim.operation)] if node.record.claim else []
    return fleet.describe_undrained(node.name)[:_LISTED] + drain


def validate_stage_move(
    fleet: Fleet, node: Node, move: StageMove, *, override: bool = False, also: Sequence[str] = ()
) -> Stage:
    """The stage that the move leads to. Raises if it is not open, or not safe. `also` is what its checks found."""
    stage = next_stage(node.name, node.record.stage, move)
    if move is StageMove.REPAIR and (occupants := remaining_on_node(fleet, node)):
        cause = f"{node.name} is no longer empty: {join_some(occupants)}."
        raise DroverError(Code.NODE_NOT_EMPTY, cause, f"Empty it with `drover drain {node.name}`.")
    if move is StageMove.PRODUCTION and not override and (findings := [*node_readiness_problems(node), *also]):
        cause = f"{node.name} cannot return to production: {join_some(findings, 4, '; and ' if also else ' and ')}."
        way_out = f"Mend it, or put it on record: `drover production {node.name} --override --reason TEXT`."
        raise DroverError(Code.NODE_UNHEALTHY, cause, way_out)
    return stage


def _bypasses_device_plugin(node: Node) -> bool:
    """Whether it offers no GPU resource because its GPUs go to DRA claims or to virtual machines."""
    for_virtual_machines = node.labels.get(_WORKLOAD_LABEL, "").startswith("vm-")
    return not gpu_resources(node.capacity) and (for_virtual_machines or bool(node.gpu_devices))


def _devices_by_driver(node: Node) -> dict[str, int]:
    return dict(Counter(device.driver for device in node.gpu_devices))


def expected_gpus(node: Node) -> dict[str, int]:
    """Counts the node's GPUs by the name of their resource or of their DRA driver.

    A GPU that has just fallen off the bus may already be missing from the node's capacity, but not from its label.
    """
    gpus = gpu_resources(node.capacity)
    labelled = node.labels.get(GPU_COUNT, "")
    # The kubelet leaves a resource at 0 when its plugin goes. A node that never had it offers its GPUs in another way.
    has_had_resource = "nvidia.com/gpu" in node.capacity and not _bypasses_device_plugin(node)
    if labelled.isdecimal() and int(labelled) and has_had_resource and set(gpus) <= {"nvidia.com/gpu"}:
        gpus["nvidia.com/gpu"] = max(gpus.get("nvidia.com/gpu", 0), int(labelled))
    return gpus | _devices_by_driver(node)


def node_readiness_problems(node: Node) -> list[str]:
    """What keeps the node from production. Unknown is not healthy."""
    recalled_with = node.record.recall.gpus if node.record.recall else {}
    return ["it is not Ready"] * (not node.ready) + describe_missing_gpus(node, recalled_with)


def describe_missing_gpus(node: Node, earlier: Mapping[str, int]) -> list[str]:
    """What it offered earlier is no longer demanded once it has been set up to offer its GPUs in another way."""
    now, findings = expected_gpus(node), []
    partitioned_anew = node.labels.get(_MIG_STATE_LABEL) == "success" and not now.keys() <= earlier.keys()
    if partitioned_anew or _bypasses_device_plugin(node):
        earlier = {name: amount for name, amount in earlier.items() if name not in gpu_resources(earlier)}
    offers = {**node.allocatable, **_devices_by_driver(node)}
    for name in sorted({*earlier, *now}):
        wanted, offered = max(earlier.get(name, 0), now.get(name, 0)), offers.get(name, 0)
        if offered < wanted:
            findings.append(f"only {offered} of its {wanted} {name} are allocatable")
    return findings
