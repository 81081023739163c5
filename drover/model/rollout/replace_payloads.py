"""What a replacement of nodes and its activities pass each other. Kept in histories: a new field needs a default."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.common.enums import Allow
from drover.model.drain.plan import Blocker
from drover.model.groups.diff import Difference
from drover.model.groups.payloads import ApplyPlanInput, GroupInput
from drover.model.groups.results import MachineView
from drover.model.scaling.results import Victim


class SwitchPoolInput(ApplyPlanInput):
    deadline: datetime


class PlanWaveInput(GroupInput):
    allow: list[Allow] = []
    urgent: bool = False
    skip: list[str] = []
    buys: bool = True  # otherwise it makes do with the successors that there are


class RolloutWave(BaseModel):
    """What is to be done next: wait, buy, or release. Machines are by id."""

    left: int  # in the old pools
    size: int = 0
    window_opens: datetime | None = None
    waiting_for: list[str] = []
    buy_for: list[str] = []
    fills_vacancies: bool = False
    spares: int = 0  # successors that it has already
    awaited: list[str] = []  # successors that were bought earlier, and have yet to pass
    outgoing: list[Victim] = []  # all that this wave is for
    release: list[Victim] = []
    kept: list[Blocker] = []
    protected: int = 0


class ReplacementsInput(GroupInput):
    buy_for: list[str]
    awaited: list[str]
    machines: list[MachineView]  # the awaited ones too
    failed: list[str] = []


class ReleaseFirstInput(GroupInput):
    machines: list[str]


class EndRolloutInput(GroupInput):
    deadline: datetime
    trouble: str = ""  # why it stopped
    back_to: str = ""  # the pool to which the group returns, if nothing was bought or released


class RolloutProgress(GroupInput):
    """What a replacement has done, which it takes into its next run."""

    changes: list[Difference] = []
    back_to: str = ""
    bought: list[MachineView] = []  # the first 200
    bought_count: int = 0
    released: list[str] = []  # likewise
    released_count: int = 0
    skip: list[str] = []
    refusals: list[Blocker] = []
    setbacks: int = 0  # since it last released a machine
    worth_retrying: bool = False  # a machine has gone since the last was skipped
    releases_first: bool = False  # someone has approved of that

    def status_line(self, wave: RolloutWave) -> str:
        return f"Replacing nodes: {self.released_count} released, {wave.left} to go"
