"""What a Node remembers of its alerts, its faults and the repairs that were tried."""

from datetime import datetime

from drover.model.common.record_base import StoredModel
from drover.model.health.results import Remedy

MAX_RECALL_FAULTS = 16
MAX_ATTEMPTS_KEPT = 20


class Fault(StoredModel):
    signature: str  # the same for the same trouble with the same part
    words: str
    remedy: Remedy
    gpu: str = ""  # its UUID, PCI address or index
    pods: list[str] = []  # that the alert places on that GPU
    boot_id: str = ""
    treated: bool = False
    seen_by_check: bool = False  # a check or a validation pod saw it, so it is more than an alert's word
    gpu_down: bool = False  # no process can go on using its GPU


class RepairAttempt(StoredModel):
    key: str
    remedy: Remedy
    at: datetime
    boot_id: str = ""
    gpus: list[str] = []
    for_alert_only: bool = False  # no check had seen the fault that it treated
    ended: datetime | None = None
