"""What the scaling workflows and their activities pass each other. Histories store it: a new field needs a default."""

from datetime import datetime
from enum import Enum, auto
from typing import Self

from pydantic import BaseModel

from drover.model.common.enums import Allow
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Blocker
from drover.model.groups.payloads import GroupInput, GroupTarget
from drover.model.groups.results import MachineView


class ScaleUpProgress(BaseModel):
    """The state of a scale-up, which each `scale_up_pool` activity returns and the next one is given."""

    earlier: list[str] | None = None  # Fingerprints of the machines that were there at the start. The name is stored.
    exhausted: list[str] = []  # the places that have had no stock since `retry_at` was last reached
    retry_at: float = 0
    shortage: Blocker | None = None
    short_since: float = 0
    given_up: bool = False  # no more machines will be requested
    failed: list[str] = []  # the new nodes whose checks have found a fault
    withdrawing: bool = False  # a request is being withdrawn, which takes several calls on some clouds
    sold_out: list[str] = []  # the zones that were asked for and had no stock
    cloud_chooses_zones: bool = False  # the cloud takes no zone in a request, or has refused one
    unserved_zones: list[str] = []  # the zones that hold a pod's disk and lack a machine for that pod
    zone_notes: list[str] = []  # warnings for the result
    summary: str = ""
    waiting_for: list[str] = []
    size: int = 0
    ready: int = 0
    bought: list[MachineView] = []
    bought_count: int = 0
    late: list[MachineView] = []  # the machines that are not ready yet, whoever bought them
    enough: bool = False  # the scale-up has reached its goal
    done: bool = False  # it has reached its goal, or waiting longer would not help


class ScaleUpMode(Enum):
    """What a scale-up must achieve. `ScaleUpInput` has a constructor for each mode."""

    TO_SIZE = auto()
    EXTRA_NODES = auto()
    REPLACEMENTS = auto()
    REQUEST_ONLY = auto()
    WATCH_ONLY = auto()

    @property
    def counts_only_new_nodes(self) -> bool:
        return self not in (ScaleUpMode.TO_SIZE, ScaleUpMode.WATCH_ONLY)

    @property
    def ends_at_failed_checks(self) -> bool:
        return self in (ScaleUpMode.REPLACEMENTS, ScaleUpMode.WATCH_ONLY)


class ScaleUpInput(GroupInput):
    size: int
    region: str | None = None
    deadline: datetime
    more: int = 1  # how many new nodes are wanted, in the modes that count only those
    awaited: list[str] = []  # ids of machines that exist already and count as new
    waits_for_stock: bool = True  # if not, it soon gives up on a cloud that is out of stock
    zone: str = ""  # the zone to ask for, if the cloud takes one
    watched: list[str] | None = None  # the `machine_key` of each machine to watch
    number: int = 0  # how many activities this scale-up has run
    growth: ScaleUpProgress = ScaleUpProgress()  # The progress so far. The name is stored.
    # These flags and `watched` are how histories store the mode. Only the constructors and `mode` use them.
    one_more: bool = False
    stops_at_failure: bool = False
    until_filled: bool = False

    @property
    def mode(self) -> ScaleUpMode:
        if self.watched is not None:
            return ScaleUpMode.WATCH_ONLY
        if self.until_filled:
            return ScaleUpMode.REQUEST_ONLY
        if self.stops_at_failure:
            return ScaleUpMode.REPLACEMENTS
        return ScaleUpMode.EXTRA_NODES if self.one_more else ScaleUpMode.TO_SIZE

    @classmethod
    def to_size(
        cls, target: GroupTarget, size: int, deadline: datetime, region: str | None = None, *, new_pool: bool = False
    ) -> Self:
        """Provision until `size` nodes are ready. In a new pool, every machine counts as bought."""
        progress = ScaleUpProgress(earlier=[] if new_pool else None)
        return cls(target=target, size=size, deadline=deadline, region=region, growth=progress)

    @classmethod
    def extra_nodes(cls, target: GroupTarget, size: int, deadline: datetime, more: int) -> Self:
        """Provision until `more` new nodes are ready, whatever the state of the pool's other nodes."""
        return cls(target=target, size=size, deadline=deadline, one_more=True, more=more)

    @classmethod
    def replacements(
        cls, target: GroupTarget, size: int, deadline: datetime, more: int, awaited: list[str], *, waits_for_stock: bool
    ) -> Self:
        """Provision `more` new nodes and also wait for `awaited`, but stop as soon as one fails its checks."""
        extra = cls.extra_nodes(target, size, deadline, more + len(awaited))
        extra.stops_at_failure, extra.awaited, extra.waits_for_stock = True, awaited, waits_for_stock
        return extra

    @classmethod
    def request_only(
        cls, target: GroupTarget, size: int, deadline: datetime, more: int, earlier: list[str], zone: str
    ) -> Self:
        """Request `more` machines, trying each place only once, and end when they exist, before they have booted."""
        extra = cls.extra_nodes(target, size, deadline, more)
        extra.until_filled, extra.growth, extra.zone = True, ScaleUpProgress(earlier=earlier), zone
        return extra

    @classmethod
    def watch_only(cls, target: GroupTarget, machines: list[str], deadline: datetime) -> Self:
        """Take existing machines through the readiness gate. This buys nothing, so it needs no resize lock."""
        progress = ScaleUpProgress(earlier=[])
        return cls(target=target, size=len(machines), deadline=deadline, watched=machines, growth=progress)


class ResizeLockInput(GroupInput):
    count: int | None  # the target size, or None for `more` nodes than the pool has
    more: int = 1
    successors: bool = False  # The new nodes are replacements, so `maxNodes` does not limit them. The name is stored.
    stands_in_for: list[str] = []  # the nodes whose pods the new nodes are for
    replaces: bool = False  # Supersede an older target, instead of waiting until the lock is free. The name is stored.
    asked_at: datetime
    deadline: datetime
    why: str = ""


class PlanScaleInput(GroupInput):
    count: int
    region: str | None = None
    allow: list[Allow] = []
    skip: list[str] = []  # machines that could not be released
    ending: list[str] = []  # released machines, which the cloud may still list
    only: list[str] = []  # if given, no other machine may be released
    under_way: bool = False  # the operation has begun, so the GPU limit and the quota are not checked again


class ReleaseUnjoinedInput(GroupInput):
    machine: str
    deadline: datetime


class ScaleDownProgress(BaseModel):
    """What a scale-down has done so far, which is carried over a continue-as-new."""

    batches: int = 0
    count: int = 0
    released: list[str] = []
    ending: list[str] = []  # the machines released most recently, which the cloud may still list
    failed: list[str] = []
    refusals: list[Blocker] = []
    chosen_again: int = 0  # how many releases were dropped because the pool had changed since the plan

    @property
    def summary(self) -> str:
        names = join_some(self.released, 10, total=self.count)
        return f"Released {pluralise(self.count, 'machine')}: {names}." if self.count else "Nothing was released."
