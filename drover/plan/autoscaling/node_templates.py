"""Predicts the labels, taints and capacity of a node that has not been provisioned yet."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import nsmallest

from drover.model.autoscaling.status import NodeTemplate
from drover.model.clouds.common import CloudConventions
from drover.model.clouds.conventions import conventions_of
from drover.model.clouds.hardware import MachineType
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.devices import devices_for_new_node
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, gpu_resources
from drover.model.common import marks
from drover.model.common.enums import Capacity, Cloud, GroupKind, Vendor
from drover.model.common.text import fingerprint
from drover.model.groups.spec import Autoscaling, Taint
from drover.model.groups.status import Group
from drover.plan.autoscaling.device_templates import predict_devices
from drover.plan.autoscaling.scopes import AutoscalingScope, is_in_service
from drover.plan.nodes.labels import hardware_labels

ZONE_LABEL = "topology.kubernetes.io/zone"
_ZONE_KEYS = (ZONE_LABEL, "failure-domain.beta.kubernetes.io/zone")
_VOLUME_ZONE_KEYS = {conventions_of(cloud).volume_zone_label for cloud in Cloud}
_PER_NODE_LABELS = {marks.HOSTNAME, marks.STAGE, marks.ARRIVED, marks.AUTOMATION, *_ZONE_KEYS, *_VOLUME_ZONE_KEYS}
_SAMPLES = 20
_GIB = 2**30
# GKE's formula for what a kubelet reserves. Each pair is a number of units and the share of them that is reserved.
_RESERVED_GIB = ((4, 0.25), (4, 0.2), (8, 0.1), (112, 0.06), (10**9, 0.02))
_RESERVED_CPUS = ((1, 0.06), (1, 0.01), (2, 0.005), (10**9, 0.0025))
_ANY_DISK_GB = 65_536  # Where the cloud chooses the size, assume a large disk until the first node is seen.
_DEFAULT_MAX_PODS = 110


def observe_template(group: Group, nodes: Sequence[Node]) -> NodeTemplate | None:
    """Return what the group's oldest working nodes have in common."""
    oldest = nsmallest(4 * _SAMPLES, nodes, key=lambda node: (node.created, node.name))
    current = (node for node in oldest if group.pool_for_labels(node.labels) is group.status.pool)
    samples = [node for node in current if is_in_service(group, node)][:_SAMPLES]
    if not (samples and group.status.pool):
        return None
    labels = {key: value for key, value in samples[0].labels.items() if key not in _PER_NODE_LABELS}
    return NodeTemplate(
        of=pool_fingerprint(group.status.pool),
        labels={key: value for key, value in labels.items() if all(node.labels.get(key) == value for node in samples)},
        allocatable={name: min(node.allocatable.get(name, 0) for node in samples) for name in samples[0].allocatable},
        devices=devices_for_new_node(min(samples, key=lambda sample: len(sample.devices)).devices),
    )


def missing_labels(fleet: Fleet, scope: AutoscalingScope) -> Iterator[tuple[Node, dict[str, str]]]:
    for name, group in scope.groups.items():
        for node in scope.nodes[name]:
            if marks.CAPACITY_TYPE in node.labels or fleet.group_kind_of(node) is not GroupKind.CUSTOMER:
                continue
            if pool := group.pool_for_labels(node.labels):
                yield node, hardware_labels(pool.spec.capacity_type, pool.gpu)


def pool_fingerprint(pool: PoolSpec) -> str:
    types = [machine.name for machine in pool.machine_types]
    return fingerprint(repr((pool.name, types, sorted(pool.labels.items()), pool.spec.image, pool.spec.disk.size_gb)))


def zone_label(pool: PoolSpec, zone: str) -> str:
    """Return the zone as Nodes spell it. Azure's API says `1` where its Nodes say `eastus-1`."""
    return zone if not zone or zone.startswith(pool.region) else f"{pool.region}-{zone}"


def predict_nodes(
    fleet: Fleet,
    pool: PoolSpec,
    cloud: Cloud | None,
    taints: Sequence[Taint],
    seen: NodeTemplate | None,
    rules: Autoscaling | None,
) -> dict[str, list[Node]]:
    """Return, by zone, a node for each machine type that the cloud may choose, or none if the hardware is unknown."""
    rules, types, conventions = rules or Autoscaling(), pool.machine_types, conventions_of(cloud)
    node_taints = [taint.model_dump(mode="json") for taint in taints]
    node_taints += conventions.spot_taints if pool.spec.capacity_type is Capacity.SPOT else ()  # Known without a pool.
    observed = Node(name="", uid="", taints=node_taints)
    if seen:
        observed = replace(observed, labels=seen.labels, allocatable=seen.allocatable, devices=seen.devices)
    nodes = [observed] if seen and not types else []
    for machine in types:
        guess = _allocatable(pool, machine)
        if machine.gpu and (gpu_resources(observed.allocatable) or any(device.is_gpu for device in observed.devices)):
            guess.pop(machine.gpu.resource)  # The nodes may offer their GPUs in another way.
        devices = seen.devices if seen else predict_devices(fleet, machine)
        allocatable = {**guess, **observed.allocatable}
        if len(types) > 1:  # The observed nodes may have been of the largest type.
            allocatable |= {name: min(guess[name], allocatable[name]) for name in ("cpu", "memory")}
        labels = {**observed.labels, **_labels(pool, conventions, machine), **rules.node_labels}
        nodes.append(replace(observed, labels=labels, allocatable=allocatable | rules.node_resources, devices=devices))
    keys = [*_ZONE_KEYS, *filter(None, [conventions.volume_zone_label])]
    return {
        zone: [_with_labels(node, dict.fromkeys(keys if zone else (), zone_label(pool, zone))) for node in nodes]
        for zone in (pool.zones or [""] if nodes else ())
    }


def with_name(node: Node, name: str) -> Node:
    return replace(node, name=name, uid=name, labels={**node.labels, marks.HOSTNAME: name})


def _with_labels(node: Node, labels: dict[str, str]) -> Node:
    return replace(node, labels={**node.labels, **labels, marks.HOSTNAME: "(a new node)"})


def _allocatable(pool: PoolSpec, machine: MachineType) -> dict[str, int]:
    spec = pool.spec
    allocatable = {
        "cpu": int(1000 * _unreserved(machine.cpus, _RESERVED_CPUS)),
        "memory": int(_GIB * _unreserved(machine.memory_gib, _RESERVED_GIB)),
        "ephemeral-storage": int(0.85 * (spec.disk.size_gb or _ANY_DISK_GB) * _GIB),
        "pods": spec.azure.max_pods or _DEFAULT_MAX_PODS,
    }
    return allocatable | ({machine.gpu.resource: machine.gpu.count} if machine.gpu else {})


def _unreserved(total: float, shares: Sequence[tuple[int, float]]) -> float:
    left, reserved = total, 0.0
    for units, share in shares:
        reserved += min(left, units) * share
        left -= min(left, units)
    return total - reserved


def _labels(pool: PoolSpec, conventions: CloudConventions, machine: MachineType) -> dict[str, str]:
    labels = {
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": machine.architecture,
        "topology.kubernetes.io/region": pool.region,
        marks.INSTANCE_TYPE: machine.name,
        "nvidia.com/gpu.present": "true" if machine.gpu and machine.gpu.vendor is Vendor.NVIDIA else "",
        **conventions.node_labels(pool.name, pool.spec.capacity_type, machine),
    }
    given = {key: value for key, value in labels.items() if value}
    return given | pool.labels | hardware_labels(pool.spec.capacity_type, machine.gpu)
