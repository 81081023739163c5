"""What workflows and activities pass each other. It is kept in histories, so a new field needs a default."""

from pydantic import BaseModel

from drover.model.common.payloads import Step
from drover.model.drain.payloads import DrainOrder
from drover.model.nodes.record import MachineRef


class HoldChange(Step):
    dry_run: bool = False


class MachineStep(BaseModel):
    order: DrainOrder
    machine: MachineRef


class Boot(MachineStep):
    gpus: dict[str, int] = {}  # by resource name, what the node must offer again
    gated: bool = False  # it must also pass its checks
    number: int = 0
    waiting_for: list[str] = []
