"""Decides in which zones a group needs machines, so that no pod is left without a node that can reach its disk.

Where a cloud has no zones, a machine's region takes their place.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from drover.model.clouds.pools import Machine, Pool
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Volume
from drover.model.groups.status import Group, ZoneTargets
from drover.plan.autoscaling.node_templates import predict_nodes, zone_label
from drover.plan.scheduling.device_capacity import device_inventory, why_no_devices
from drover.plan.scheduling.predicates import can_access_volume, pod_selects_node, untolerated_taints


def _places_of(volume: Volume, *, has_zones: bool) -> set[str]:
    """Return the zones to which a network disk is bound. Each CSI driver has a zone label of its own."""
    rules = [rule for term in volume.node_affinity for rule in term.get("matchExpressions") or ()]
    allowed = [(rule["key"], rule["values"]) for rule in rules if rule["operator"] == "In"]
    suffix = "/zone" if has_zones else "/region"
    places = {place for key, values in (*allowed, *volume.zones.items()) if key.endswith(suffix) for place in values}
    return set() if volume.local else places


def _zonal_disks(fleet: Fleet, pod: Pod, *, has_zones: bool) -> list[Volume]:
    return [volume for volume in fleet.volumes_of(pod) if _places_of(volume, has_zones=has_zones)]


def pending_with_zonal_disks(fleet: Fleet, *, has_zones: bool) -> list[Pod]:
    return [pod for pod in fleet.pending_pods if _zonal_disks(fleet, pod, has_zones=has_zones)]


def disk_served_by(fleet: Fleet, node: Node, waiting: Sequence[Pod], *, has_zones: bool) -> Volume | None:
    """Return a zonal disk of a pod that runs on the node, or of a `waiting` pod that could run there."""
    running = [pod for pod in fleet.pods_to_drain(node.name) if not pod.finished]
    for pod in (*running, *(pod for pod in waiting if _fits(pod, node) or _was_displaced(fleet, pod, node))):
        disks = _zonal_disks(fleet, pod, has_zones=has_zones)
        if disks and all(can_access_volume(node, disk) for disk in disks):
            return disks[0]
    return None


def _was_displaced(fleet: Fleet, pod: Pod, node: Node) -> bool:
    """Return whether the node's recall stopped the pod. The broken node may no longer offer what the pod requests."""
    recall, workload = node.record.recall, fleet.workload_of(pod)
    return bool(recall and workload and workload.uid in recall.displaced)


def _fits(pod: Pod, node: Node) -> bool:
    """Return whether the pod would fit if the node were empty and in service."""
    own_taints = [taint for taint in node.taints if not taint["key"].startswith(("node.kubernetes.io/", "gpu-drover"))]
    large_enough = all(amount <= node.allocatable.get(name, 0) for name, amount in pod.needs.requests.items())
    return large_enough and pod_selects_node(pod, node) and not untolerated_taints(pod, own_taints)


def zonal_disks_in_use(fleet: Fleet, pools: Sequence[Pool]) -> dict[str, str]:
    """Return one zonal disk in use on each machine, with its zone, for a hibernation to record."""
    nodes = fleet.nodes_by_provider_id()
    return {
        disk.name: machine.zone
        for pool in pools
        for machine in pool.live
        if (node := nodes.get(machine.provider_id.lower()))
        and (disk := disk_served_by(fleet, node, (), has_zones=bool(pool.zones)))
    }


def last_machines_for_disks(fleet: Fleet, pool: Pool) -> set[str]:
    """Return the id of one machine in each zone that has a pod's disk. A scale-down releases these last."""
    nodes, has_zones = fleet.nodes_by_provider_id(), bool(pool.zones)
    waiting, by_zone = pending_with_zonal_disks(fleet, has_zones=has_zones), dict[str, str]()
    joined = [(machine, node) for machine in pool.live if (node := nodes.get(machine.provider_id.lower()))]
    for pods in ([], waiting):  # Prefer a node on which such a pod already runs.
        for machine, node in joined:
            if machine.zone not in by_zone and node.ready and disk_served_by(fleet, node, pods, has_zones=has_zones):
                by_zone[machine.zone] = machine.id
    return set(by_zone.values())


def targets_for_waking(fleet: Fleet, group: Group, elsewhere: Sequence[Machine]) -> ZoneTargets | None:
    """Return the zones that a wake must restore. `elsewhere` are the group's machines outside its current pool."""
    hibernation = group.status.hibernation
    assert hibernation
    if hibernation.zones:
        moved_away = {
            disk.name
            for pod in fleet.pods
            if pod.needs.volume_claims and (node := fleet.nodes.get(pod.node)) and not group.selects(node.labels)
            for disk in fleet.volumes_of(pod)
        }
        disks = hibernation.disks.items()
        needed = Counter(zone for name, zone in disks if fleet.volumes.get(name) and name not in moved_away)
    else:  # The hibernation dates from before Drover recorded zones.
        needed = _needed_by_waiting_pods(fleet, group, hibernation.size)
    return _within_pool(group, missing_by_zone(hibernation.zones, elsewhere), missing_by_zone(needed, elsewhere))


def targets_for_scaling(fleet: Fleet, group: Group, size: int) -> ZoneTargets | None:
    """Prefer the zones in which pending pods have disks. A cloud without zones takes the region from the request."""
    if not (group.status.pool and group.status.pool.zones):
        return None
    return _within_pool(group, _needed_by_waiting_pods(fleet, group, size), {})


def targets_for_replacements(
    fleet: Fleet, group: Group, machines: Iterable[Machine], names: Collection[str], more: int
) -> ZoneTargets | None:
    """Return the zones for `more` machines that replace the nodes in `names`, or nodes that are already released."""
    assert group.status.pool
    nodes, has_zones = fleet.nodes_by_provider_id(), bool(group.status.pool.zones)
    waiting = pending_with_zonal_disks(fleet, has_zones=has_zones)
    needed = Counter(
        machine.zone
        for machine in machines
        if (node := nodes.get(machine.provider_id.lower()))
        and node.name in names
        and disk_served_by(fleet, node, waiting, has_zones=has_zones)
    )
    if group.status.replacement and group.status.replacement.vacancies:
        needed |= _needed_by_waiting_pods(fleet, group, more)
    return _within_pool(group, {}, Counter(list(needed.elements())[:more]))


def _needed_by_waiting_pods(fleet: Fleet, group: Group, most: int) -> Counter[str]:
    """Count by zone the nodes needed for pending pods that fit the group and whose disks no other node can reach."""
    pool, status = group.status.pool, group.status
    assert pool
    has_zones, gpus = bool(pool.zones), Counter[str]()
    seen = status.autoscaler.likenesses.get(group.name)
    by_zone = predict_nodes(fleet, pool, status.provider, status.taints, seen, group.spec.autoscaling)
    templates = next(iter(by_zone.values()), [])
    zones = {zone_label(pool, zone): zone for zone in pool.zones}
    for pod in pending_with_zonal_disks(fleet, has_zones=has_zones):
        disks = _zonal_disks(fleet, pod, has_zones=has_zones)
        places = set.intersection(*(_places_of(disk, has_zones=has_zones) for disk in disks))
        choices = sorted(zones[place] for place in places & zones.keys()) if has_zones else sorted(places)
        others = (node for node in fleet.nodes if not group.selects(node.labels))
        served = any(disk_served_by(fleet, node, [pod], has_zones=has_zones) in disks for node in others)
        suitable = (node for node in templates if _fits(pod, node) and _has_its_devices(fleet, pod, node))
        if choices and not served and any(suitable):
            gpus[choices[0]] += pod.gpus
    needed = Counter(dict.fromkeys(sorted(gpus)[:most], 1))  # Every zone gets a node before any gets a second.
    for zone in needed:
        wanted = math.ceil(gpus[zone] / pool.gpus_per_node) if pool.gpus_per_node else 1
        needed[zone] += max(0, min(wanted - 1, most - needed.total()))
    return needed


def _has_its_devices(fleet: Fleet, pod: Pod, node: Node) -> bool:
    return not why_no_devices(fleet, pod, node, node.allocatable, device_inventory(fleet, node))


def _within_pool(group: Group, preferred: Mapping[str, int], needed: Mapping[str, int]) -> ZoneTargets | None:
    """Limit the targets to the pool's zones, and return None if that leaves nothing to choose."""
    pool = group.status.pool
    assert pool
    # On a cloud without zones, a rollout may be moving the group to another region.
    if len(pool.zones) == 1 or (not pool.zones and group.status.replacement):
        return None
    targets = ZoneTargets(
        preferred={zone: nodes for zone, nodes in preferred.items() if zone in pool.zones or (zone and not pool.zones)},
        needed={zone: nodes for zone, nodes in needed.items() if zone in pool.zones or (zone and not pool.zones)},
    )
    return targets if targets.needed or targets.preferred.keys() - {pool.region} else None


def missing_by_zone(wanted: Mapping[str, int], machines: Iterable[Machine]) -> Counter[str]:
    return Counter(wanted) - Counter(machine.zone for machine in machines)


def next_zone_request(
    targets: ZoneTargets, machines: Sequence[Machine], missing: int, sold_out: Collection[str]
) -> tuple[str, int]:
    """Return the zone to buy in, or an empty string for any, and how many of the `missing` machines to buy there.

    A preferred zone that is sold out is skipped. A needed zone that is sold out keeps its share, and is retried last.
    """
    needed, preferred = missing_by_zone(targets.needed, machines), missing_by_zone(targets.preferred, machines)
    if zone := min(needed.keys() - set(sold_out), default=""):
        return zone, min(needed[zone], missing)
    if (free := missing - needed.total()) <= 0 and needed:
        return min(needed), min(needed[min(needed)], missing)
    zone = min(preferred.keys() - set(sold_out), default="")
    return zone, min(preferred[zone], free) if zone else free


def find_misplaced_machine(
    targets: ZoneTargets, machines: Sequence[Machine], removable: Collection[str]
) -> Machine | None:
    """Return the `removable` machine that can best be given up for one in a needed zone."""
    counts = Counter(machine.zone for machine in machines)
    candidates = (machine for machine in machines if machine.id in removable)
    spare = [machine for machine in candidates if counts[machine.zone] > targets.needed.get(machine.zone, 0)]
    return max(spare, key=lambda machine: counts[machine.zone] - targets.preferred.get(machine.zone, 0), default=None)


def max_extra_machines(targets: ZoneTargets, zones: Sequence[str]) -> int:
    """Return how many machines may arrive in the wrong zones, given that the cloud fills its zones evenly."""
    return max(len(zones) - 1, 0) * (max(targets.needed.values(), default=0) + 1)
