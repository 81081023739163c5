"""What workflows and activities pass each other. It is kept in histories, so a new field needs a default."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.nodes.record import Entry, NodeRef, Operation


class NodeLookupInput(BaseModel):
    name: str
    operation: Operation
    asks: list[str] = []  # the permissions that the request uses
    automatic: bool = False
    patient: bool = False  # with a cluster that is out of reach


class OperationContext(BaseModel):
    """Which operation acts, and on whose word."""

    operation: Operation
    reason: str = ""
    by: str = ""
    patient: bool = False  # as its lookup was
    revision: str = ""  # of its node or groups, when they were looked up

    def history_entry(self, key: str, action: str, detail: str, at: datetime, by: str | None = None) -> Entry:
        return self.operation.history_entry(
            f"{self.operation.key}-{key}", action, detail, at, self.by if by is None else by
        )


class NodeTarget(OperationContext):
    node: NodeRef


class NodeInput(BaseModel):
    target: NodeTarget


class HaltWaitInput(BaseModel):
    operation: Operation
    group: str = ""  # whose size it is changing
