"""What the group runbooks and their activities pass each other. Kept in histories: a new field needs a default."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.common.enums import Allow
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Blocker
from drover.model.groups.payloads import GroupInput
from drover.model.groups.results import MachineView


class ScaleUpProgress(BaseModel):
    """How far a pool has come. One round hands it to the next."""

    earlier: list[str] | None = None  # fingerprints of the machines that were there at the start
    exhausted: list[str] = []  # the places that have had no stock since `retry_at` was last reached
    retry_at: float = 0
    shortage: Blocker | None = None
    short_since: float = 0
    given_up: bool = False  # on buying more
    failed: list[str] = []  # the new nodes whose checks have found a fault
    withdrawing: bool = False  # which takes some clouds several calls
    sold_out: list[str] = []  # the zones that were asked for, and had no stock
    cloud_chooses_zones: bool = False  # it cannot be told one, or has refused to be
    unserved_zones: list[str] = []  # those that hold a pod's disk, and lack a machine for it
    zone_notes: list[str] = []  # warnings for the result
    summary: str = ""
    waiting_for: list[str] = []
    size: int = 0
    ready: int = 0
    bought: list[MachineView] = []
    bought_count: int = 0
    late: list[MachineView] = []  # those that are not ready yet, whoever bought them
    enough: bool = False
    done: bool = False  # it has enough, or nothing more is to come


class ScaleUpInput(GroupInput):
    size: int
    region: str | None = None
    deadline: datetime
    one_more: bool = False  # only the new nodes need be usable
    more: int = 1  # how many those are
    awaited: list[str] = []  # machines that are there already, and count among them
    stops_at_failure: bool = False  # of a new node's checks
    waits_for_stock: bool = True  # until the deadline
    until_filled: bool = False  # it ends once the machines exist, and asks each place for stock only once
    zone: str = ""  # where the cloud can be told one
    watched: list[str] | None = None  # it buys nothing, needs no turn, and looks only at these, as in `Purchase`
    number: int = 0
    growth: ScaleUpProgress = ScaleUpProgress()


class ResizeLockInput(GroupInput):
    count: int | None  # None: `more` nodes than it has
    more: int = 1
    successors: bool = False  # they take the place of others, so `maxNodes` does not limit them
    stands_in_for: list[str] = []  # the nodes whose work the `more` nodes are to take
    replaces: bool = False  # any older target; otherwise it waits until no operation has the turn
    asked_at: datetime
    deadline: datetime
    why: str = ""


class PlanScaleInput(GroupInput):
    count: int
    region: str | None = None
    allow: list[Allow] = []
    skip: list[str] = []  # machines that could not be released
    ending: list[str] = []
    only: list[str] = []
    under_way: bool = False


class ReleaseUnjoinedInput(GroupInput):
    machine: str
    deadline: datetime


class ScaleDownProgress(BaseModel):
    """What a shrinking group has done, which it takes into its next run."""

    batches: int = 0
    count: int = 0
    released: list[str] = []
    ending: list[str] = []  # the latest machines, which the cloud may still list
    failed: list[str] = []
    refusals: list[Blocker] = []
    chosen_again: int = 0

    @property
    def summary(self) -> str:
        names = join_some(self.released, 10, total=self.count)
        return f"Released {pluralise(self.count, 'machine')}: {names}." if self.count else "Nothing was released."
