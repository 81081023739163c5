"""What a Node's record stores about its faults and the remediations that were tried."""

from datetime import datetime

from drover.model.common.record_base import StoredModel
from drover.model.health.results import Remedy

MAX_RECALL_FAULTS = 16
MAX_ATTEMPTS_KEPT = 20


class Fault(StoredModel):
    signature: str  # Equal for the same fault in the same component, whoever reports it.
    words: str  # The fault's description. The name is stored.
    remedy: Remedy
    gpu: str = ""  # The GPU's UUID, PCI address or index.
    pods: list[str] = []  # The pods that the alert places on that GPU.
    boot_id: str = ""
    treated: bool = False  # A remediation for this fault has been completed. The name is stored.
    seen_by_check: bool = False  # A check or a validation pod confirmed the fault.
    gpu_down: bool = False  # No process can go on using the GPU.


class RepairAttempt(StoredModel):
    key: str
    remedy: Remedy
    at: datetime
    boot_id: str = ""
    gpus: list[str] = []
    for_alert_only: bool = False  # No check had confirmed the fault.
    ended: datetime | None = None
