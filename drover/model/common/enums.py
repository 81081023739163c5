"""The choices that operators give in flags and manifests. `--help` imports this, so it uses only the stdlib."""

from enum import StrEnum


class Policy(StrEnum):
    GRACEFUL = "graceful"
    EVICT = "evict"
    WAIT = "wait"


class Allow(StrEnum):
    BARE_PODS = "bare-pods"
    DO_NOT_DISRUPT = "do-not-disrupt"
    LOCAL_DATA = "local-data"
    NO_ROOM = "no-room"  # stop a pod although no other node has free capacity for it
    JOB_RETRY = "job-retry"
    LOST_WORK = "lost-work"
    BUDGET_OVERRIDE = "budget-override"  # concerns PDBs, not the node budget


class Stage(StrEnum):
    PRODUCTION = "production"
    RECALLED = "recalled"
    READY_TO_REPAIR = "ready-to-repair"
    REPAIRING = "repairing"

    @property
    def display_name(self) -> str:
        return "Ready to Repair" if self is Stage.READY_TO_REPAIR else self.value.title()


class StageMove(StrEnum):
    """A change of stage that a person or an automatic repair requests. The values also name signals and updates."""

    REPAIR = "repair"
    PRODUCTION = "production"
    UNDO = "undo"


class Cloud(StrEnum):
    AWS = "aws"
    AZURE = "azure"
    GCP = "gcp"
    LAMBDA = "lambda"


class GroupKind(StrEnum):
    """From the most that Drover may do to the least."""

    CUSTOMER = "customer"
    MANAGED = "managed"
    MONITORING_ONLY = "monitoring-only"


class Capacity(StrEnum):
    ON_DEMAND = "OnDemand"
    SPOT = "Spot"
    CAPACITY_BLOCK = "CapacityBlock"
    RESERVED = "Reserved"  # falls back to OnDemand

    @property
    def is_reserved(self) -> bool:
        """Whether the capacity is for one machine type, and is paid for even when it is unused."""
        return self in (Capacity.RESERVED, Capacity.CAPACITY_BLOCK)


class Vendor(StrEnum):
    NVIDIA = "nvidia"
    AMD = "amd"


class DriverOwner(StrEnum):
    """Who installs the GPU driver and the device plugin."""

    CLOUD = "cloud"
    GPU_OPERATOR = "gpu-operator"
    SELF = "self"  # the user's image, start-up script or DaemonSets
