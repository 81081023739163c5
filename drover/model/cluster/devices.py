"""Devices that no extended resource counts: those of Dynamic Resource Allocation (DRA), and fractions of a GPU."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from drover.model.common.text import fingerprint

# The KAI scheduler labels the pods that share a card, and the reservation pod that holds the card for them.
GPU_GROUP = "runai-gpu-group"
GPU_FRACTION, GPU_MEMORY, GPU_FRACTION_CARDS = "gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"  # annotations
_CARD_MEMORY = "nvidia.com/gpu.memory"  # a Node's label
_MIB = 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class Device:
    """One entry of a ResourceSlice. Each attribute and capacity is under its full name, `domain/name`."""

    driver: str
    pool: str
    name: str
    attributes: dict[str, bool | int | str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)  # The attributes that are semantic versions.
    capacity: dict[str, int] = field(default_factory=dict)
    taints: tuple[dict[str, Any], ...] = ()
    node_terms: tuple[dict[str, Any], ...] = ()  # The nodes that can reach the device, if it is not on a single node.
    counters: dict[str, int] = field(default_factory=dict)  # How much it consumes of its pool's shared counters.
    counter_limits: dict[str, int] = field(default_factory=dict)  # The pool's total for each of those counters.
    shareable: bool = False  # Several claims may each take a part of its capacity.
    default_share: dict[str, int] = field(default_factory=dict)  # The part for a claim that requests no amount.

    @property
    def id(self) -> str:
        return f"{self.driver}/{self.pool}/{self.name}"

    def attribute(self, name: str) -> str:
        """Return an attribute in the driver's own domain as text, or an empty string."""
        return str(self.attributes.get(f"{self.driver}/{name}", ""))

    @property
    def is_gpu(self) -> bool:
        return "gpu" in self.driver.partition(".")[0] or self.attribute("type") == "gpu"

    @property
    def is_partition(self) -> bool:
        return self.attribute("type") in ("mig", "amdgpu-partition")

    @property
    def model(self) -> str:
        """Return a fingerprint that is the same for interchangeable devices."""
        described = [self.attribute(name) for name in ("type", "productName", "profile")]
        memory = self.capacity.get(f"{self.driver}/memory")
        return fingerprint(repr((self.driver, described, sorted(self.versions.items()), memory)))


@dataclass(frozen=True, slots=True, kw_only=True)
class PodResourceClaim:
    """One entry of a pod's `resourceClaims`."""

    name: str
    template: str = ""  # The ResourceClaimTemplate from which each pod gets its own claim.
    claim: str = ""  # Otherwise, the name of a ResourceClaim, which other pods may share.


@dataclass(frozen=True, slots=True, kw_only=True)
class GpuShare:
    """The part of each of `cards` GPUs that a pod asks of the KAI scheduler, as a fraction or as memory."""

    fraction: float = 0
    memory_mib: int = 0
    cards: int = 1

    def card_fraction(self, node_labels: Mapping[str, str]) -> float:
        """Return the fraction of one GPU, rounded as KAI does. It is 1 if the node has no label for its GPU memory."""
        labelled = node_labels.get(_CARD_MEMORY, "")
        if self.fraction or not labelled.isdecimal():
            return self.fraction or 1
        card_mib = int(labelled) if int(labelled) < _MIB else int(labelled) // _MIB  # Some versions wrote bytes.
        return math.ceil(100 * self.memory_mib / max(1, card_mib - card_mib % 100)) / 100


def devices_for_new_node(devices: Iterable[Device]) -> tuple[Device, ...]:
    """Return copies of the devices, untainted and in a pool of their own so that no claim holds them."""
    return tuple(replace(device, pool="(new)", name=str(place), taints=()) for place, device in enumerate(devices))


def placeholder_claim_name(namespace: str, claim: PodResourceClaim) -> str:
    """Name the entry of a placeholder's `resourceClaims` that stands for one of a pod's."""
    return fingerprint(f"claim {namespace}/{claim.claim}" if claim.claim else f"entry {claim.name}")


def gpu_groups(labels: Mapping[str, str]) -> set[str]:
    """Return KAI's names for the cards that a pod shares, or holds for others."""
    return {group for key, group in labels.items() if key.partition("/")[0] == GPU_GROUP}
