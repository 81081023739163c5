"""Activity inputs that all subjects share. They are stored in histories, so a new field needs a default."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.nodes.record import Entry, NodeRef, Operation


class NodeLookupInput(BaseModel):
    name: str
    operation: Operation
    asks: list[str] = []  # the permissions that the request uses
    automatic: bool = False
    patient: bool = False  # keep retrying if the cluster is unreachable, instead of failing fast


class OperationContext(BaseModel):
    """The operation that is acting, who asked for it, and why."""

    operation: Operation
    reason: str = ""
    by: str = ""
    patient: bool = False  # copied from the lookup's input
    revision: str = ""  # of the node or groups, at the time of the lookup

    def history_entry(self, key: str, action: str, detail: str, at: datetime, by: str | None = None) -> Entry:
        by = self.by if by is None else by
        return self.operation.history_entry(f"{self.operation.key}-{key}", action, detail, at, by)


class NodeTarget(OperationContext):
    node: NodeRef


class NodeInput(BaseModel):
    target: NodeTarget


class HaltWaitInput(BaseModel):
    operation: Operation
    group: str = ""  # the group that the operation is resizing, if any
