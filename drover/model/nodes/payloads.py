"""What workflows and activities pass each other. It is kept in histories, so a new field needs a default."""

from pydantic import BaseModel

from drover.model.common.payloads import NodeInput
from drover.model.drain.payloads import DrainInput
from drover.model.nodes.record import MachineRef


class NodeChangeInput(NodeInput):
    dry_run: bool = False


class MachineInput(BaseModel):
    order: DrainInput
    machine: MachineRef


class RebootInput(MachineInput):
    gpus: dict[str, int] = {}  # by resource name, what the node must offer again
    gated: bool = False  # it must also pass its checks
    number: int = 0
    waiting_for: list[str] = []
