"""The stage changes that can be requested, and their conditions. workflows/repair/workflow.py lists all the changes."""

from collections import Counter
from collections.abc import Mapping, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, gpu_resources
from drover.model.common.enums import Stage, StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import GPU_COUNT
from drover.model.common.text import join_some

REQUESTED_MOVES = {
    (Stage.RECALLED, StageMove.UNDO): Stage.PRODUCTION,
    (Stage.READY_TO_REPAIR, StageMove.UNDO): Stage.PRODUCTION,
    (Stage.READY_TO_REPAIR, StageMove.REPAIR): Stage.REPAIRING,
    (Stage.REPAIRING, StageMove.PRODUCTION): Stage.PRODUCTION,
}
_NEXT_COMMANDS = {
    Stage.PRODUCTION: "To recall it, run `drover recall {node}`.",
    Stage.RECALLED: "It becomes Ready to Repair once it is drained. To cancel, run `drover recall --undo {node}`.",
    Stage.READY_TO_REPAIR: "Run `drover repair {node}` when you start work, or `drover recall --undo {node}`.",
    Stage.REPAIRING: "When the node is fixed, run `drover production {node}`.",
}
_MAX_LISTED = 20
# Both are labels of the GPU Operator.
_WORKLOAD_LABEL = "nvidia.com/gpu.workload.config"
_MIG_STATE_LABEL = "nvidia.com/mig.config.state"


def describe_stage_moves(node: str, stage: Stage) -> str:
    return _NEXT_COMMANDS[stage].format(node=node)


def describe_manual_repair(node: str) -> str:
    automatic = f"For an automatic repair, run `drover recall {node} --auto`."
    return f"This only records that a person is repairing it. {automatic}"


def next_stage(node: str, stage: Stage, move: StageMove) -> Stage:
    if (stage, move) not in REQUESTED_MOVES:
        cause = f"{node} is in stage {stage.display_name}, where `{move}` is not allowed."
        raise DroverError(Code.WRONG_STAGE, cause, describe_stage_moves(node, stage))
    return REQUESTED_MOVES[stage, move]


def remaining_on_node(fleet: Fleet, node: Node) -> list[str]:
    """List the pods, volumes and operations that keep the node from being Ready to Repair."""
    drain = [str(node.record.claim.operation)] if node.record.claim else []
    return fleet.describe_undrained(node.name)[:_MAX_LISTED] + drain


def validate_stage_move(
    fleet: Fleet, node: Node, move: StageMove, *, override: bool = False, also: Sequence[str] = ()
) -> Stage:
    """Return the next stage, or raise if the move is not allowed or not safe. `also` lists the gate's findings."""
    stage = next_stage(node.name, node.record.stage, move)
    if move is StageMove.REPAIR and (remaining := remaining_on_node(fleet, node)):
        cause = f"{node.name} is no longer empty: {join_some(remaining)}."
        raise DroverError(Code.NODE_NOT_EMPTY, cause, f"Drain it with `drover drain {node.name}`.")
    if move is StageMove.PRODUCTION and not override and (findings := [*node_readiness_problems(node), *also]):
        cause = f"{node.name} cannot return to production: {join_some(findings, 4, '; and ' if also else ' and ')}."
        way_out = f"Fix the node, or return it anyway with `drover production {node.name} --override --reason TEXT`."
        raise DroverError(Code.NODE_UNHEALTHY, cause, way_out)
    return stage


def _bypasses_device_plugin(node: Node) -> bool:
    """Return whether the node offers no GPU resource because its GPUs go to DRA claims or to virtual machines."""
    for_virtual_machines = node.labels.get(_WORKLOAD_LABEL, "").startswith("vm-")
    return not gpu_resources(node.capacity) and (for_virtual_machines or bool(node.gpu_devices))


def _devices_by_driver(node: Node) -> dict[str, int]:
    return dict(Counter(device.driver for device in node.gpu_devices))


def expected_gpus(node: Node) -> dict[str, int]:
    """Count the node's GPUs by the name of their resource or of their DRA driver.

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
    """List the problems visible in Kubernetes that keep the node from production."""
    missing = describe_missing_gpus(node, node.record.recall.gpus if node.record.recall else {})
    return missing if node.ready else ["it is not Ready", *missing]


def describe_missing_gpus(node: Node, earlier: Mapping[str, int]) -> list[str]:
    """Describe each GPU shortfall. `earlier` resources are not required if the node now offers its GPUs another way."""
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
