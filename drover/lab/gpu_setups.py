"""The ways in which a simulated machine offers its GPUs to Kubernetes. A label on its Node chooses one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.kube import objects

DEFAULT = "nvidia"
MIG_PROFILE = "3g.40gb"


@dataclass(frozen=True)
class GpuSetup:
    resource: str  # The extended resource of its device plugin. A DRA driver has none.
    per_card: int = 1  # How many devices each physical GPU is offered as.
    mig: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)

    def capacity(self, cards: int) -> dict[str, str]:
        return {self.resource: str(cards * self.per_card)} if self.resource and cards else {}


SETUPS = {
    DEFAULT: GpuSetup(objects.GPU),
    "dra": GpuSetup(""),
    "dra-mig": GpuSetup("", per_card=2, mig=True),
    "mig": GpuSetup(f"nvidia.com/mig-{MIG_PROFILE}", per_card=2, mig=True, labels={"nvidia.com/mig.strategy": "mixed"}),
    "shared": GpuSetup(
        "nvidia.com/gpu.shared",
        per_card=4,
        labels={"nvidia.com/gpu.replicas": "4", "nvidia.com/gpu.sharing-strategy": "time-slicing"},
    ),
    "gke-shared": GpuSetup(
        objects.GPU,
        per_card=4,
        labels={
            "cloud.google.com/gke-gpu-sharing-strategy": "time-sharing",
            "cloud.google.com/gke-max-shared-clients-per-gpu": "4",
        },
    ),
    "amd": GpuSetup("amd.com/gpu"),
}


def setup_name(labels: Mapping[str, str]) -> str:
    """Return the name of the setup that the labels choose. An unknown name gives the default."""
    name = labels.get(lab_marks.DEVICES, DEFAULT)
    return name if name in SETUPS else DEFAULT


def gpu_setup_of(node: Json) -> GpuSetup:
    return SETUPS[setup_name(objects.labels(node))]


def card_count(node: Json) -> int:
    """Return how many physical GPUs the machine has."""
    setup = gpu_setup_of(node)
    if not setup.resource:
        return int(lab_marks.number(node, lab_marks.CARDS) or 0)
    return int(node["status"].get("capacity", {}).get(setup.resource, 0)) // setup.per_card
