"""Another tool's eviction, as the webhook receives it and as the pod's Node remembers it."""

from dataclasses import dataclass
from enum import StrEnum

from drover.model.common.record_base import StoredModel
from drover.model.common.text import fingerprint

MAX_ASKED_PODS = 200  # on one Node
MAX_CALLERS = 4  # of one pod


@dataclass(frozen=True)
class Eviction:
    namespace: str
    name: str
    uid: str = ""  # the precondition in `deleteOptions`, if the caller gave one
    user: str = ""
    dry_run: bool = False  # in the admission request or in `deleteOptions`
    by_drover: bool = False  # the Eviction has the annotation that a worker gives its own

    @property
    def pod(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def caller(self) -> str:
        """A short hash of the user's name, which may be of any length."""
        return fingerprint(self.user)

    @property
    def is_from_controller(self) -> bool:
        """Whether the caller is a service account, or EKS or AKS itself."""
        return self.user.startswith(("system:serviceaccount:", "eks:", "aksService"))


class AskState(StrEnum):
    MOVING = "moving"  # its eviction waits
    MOVED = "moved"
    PASSED = "passed"  # Drover has left it to its eviction
    UNDONE = "undone"  # the other tool gave up before the pod had moved


class AskedPod(StoredModel):
    """A pod that another tool has asked to evict. Times are in seconds since the epoch."""

    pod: str  # namespace/name
    uid: str
    state: AskState
    at: int  # when the state last changed
    until: float  # its eviction does not wait past this
    cordon: str = ""  # identifies the cordon that the node had, and so the drain
    callers: list[str] = []
    persists: bool = False  # a move of it has been undone before, so this one goes on if the tool gives up again

    @property
    def is_moving(self) -> bool:
        return self.state is AskState.MOVING
