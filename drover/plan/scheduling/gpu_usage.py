"""Counts the GPUs of nodes and pods, whether they come from a device plugin, a DRA driver or KAI's sharing."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from drover.model.cluster.devices import Device, gpu_groups
from drover.model.cluster.objects import Node, Pod, Resources, gpu_resources

_MIG_SLICES = re.compile(r"(?:nvidia\.com/mig-)?(?:\d+c\.)?(\d+)g\.")
_SLICES_OF_A_CARD = 7
_REPLICAS = "nvidia.com/gpu.replicas"  # a Node's label


def gpus_offered(node: Node) -> int:
    """Count the node's GPUs. A GPU that is offered both whole and as overlapping partitions counts once."""
    separate = sum(not device.counters for device in node.gpu_devices)
    return sum(gpu_resources(node.allocatable).values()) + separate + _partitionable_cards(node)


def gpus_held(pods: Iterable[Pod]) -> int:
    """Count the GPUs that the pods hold. A device that several of them share counts once."""
    whole, fractions = 0, 0.0
    shared: set[str] = set()
    for pod in pods:
        groups, share = gpu_groups(pod.labels) if pod.gpus else set(), pod.needs.gpu_share
        claimed = [device for device in pod.devices if device.is_gpu]
        shared.update(groups, *(_counter_sets(device) or {device.id} for device in claimed))
        if share and not groups:
            fractions += share.cards * (share.fraction or 1)
        elif not groups:  # A KAI reservation pod requests its group's GPU, which `shared` already counts.
            whole += pod.gpus - len(claimed)
    return whole + len(shared) + math.ceil(round(fractions, 6))


def gpu_fraction(pods: Iterable[Pod], node: Node) -> float:
    """Add up the fractions of a GPU that the pods have from KAI."""
    shares = (pod.needs.gpu_share for pod in pods)
    return round(sum(share.cards * share.card_fraction(node.labels) for share in shares if share), 4)


def physical_gpus_of(node: Node) -> float:
    """Return the node's number of physical GPUs, in the same unit as `physical_gpu_usage`."""
    separate = sum(_part_of_a_card(device.attribute("profile")) for device in node.gpu_devices if not device.counters)
    return _cards_in(node.capacity, node) + separate + _partitionable_cards(node)


def physical_gpu_usage(pods: Sequence[Pod], node: Node) -> Iterator[tuple[Pod, int, float]]:
    """Yield each pod that uses the node's GPUs, the GPUs that it adds to its workload, and its share of physical GPUs.

    A device that several pods claim is split evenly. The card of KAI's reservation pod goes to the pods that share it.
    """
    users = Counter(device.id for pod in pods for device in pod.devices)
    siblings: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        share, claimed = pod.needs.gpu_share, [device for device in pod.devices if device.is_gpu]
        if not (share or claimed):
            if (cards := _cards_in(pod.needs.requests, node)) and not gpu_groups(pod.labels):
                yield pod, pod.gpus, cards
            continue
        cards = _cards_in(pod.needs.requests, node) + gpu_fraction([pod], node)
        cards += sum(_part_of_a_card(device.attribute("profile")) / users[device.id] for device in claimed)
        earlier = siblings[pod.owner.uid if pod.owner else pod.uid]
        yield pod, gpus_held([*earlier, pod]) - gpus_held(earlier), cards
        earlier.append(pod)


def _cards_in(resources: Resources, node: Node) -> float:
    labelled = node.labels.get(_REPLICAS, "")
    replicas = max(1, int(labelled)) if labelled.isdecimal() else 1
    gpus = gpu_resources(resources).items()
    return sum(count * _part_of_a_card(name) / (replicas if name.endswith(".shared") else 1) for name, count in gpus)


def _partitionable_cards(node: Node) -> int:
    return len({name for device in node.gpu_devices for name in _counter_sets(device)})


@lru_cache(maxsize=256)
def _part_of_a_card(resource_or_profile: str) -> float:
    slices = _MIG_SLICES.match(resource_or_profile)
    return max(int(slices[1]), 1) / _SLICES_OF_A_CARD if slices else 1


def _counter_sets(device: Device) -> set[str]:
    return {f"{device.driver}/{device.pool} {counter.partition('/')[0]}" for counter in device.counters}
