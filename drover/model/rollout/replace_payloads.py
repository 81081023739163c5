"""What a rolling replacement and its activities pass each other. Histories store it: a new field needs a default."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.common.enums import Allow
from drover.model.common.text import pluralise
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
    skip: list[str] = []  # machines whose release was refused
    buys: bool = True  # if not, the wave uses only the replacements that exist


class RolloutWave(BaseModel):
    """What a rollout does next: wait, provision or release. Machines are given by id."""

    left: int  # how many machines the old pools have
    size: int = 0
    window_opens: datetime | None = None
    waiting_for: list[str] = []
    buy_for: list[str] = []  # the old machines that need a replacement
    fills_vacancies: bool = False  # those machines have been released already
    spares: int = 0  # how many of the wave's replacements exist already
    awaited: list[str] = []  # replacements that were bought earlier and have yet to pass their checks
    outgoing: list[Victim] = []  # all the old machines of this wave
    release: list[Victim] = []
    kept: list[Blocker] = []
    protected: int = 0


class ReplacementsInput(GroupInput):
    buy_for: list[str]
    awaited: list[str]
    machines: list[MachineView]  # the replacements, including the awaited ones
    failed: list[str] = []


class ReleaseFirstInput(GroupInput):
    machines: list[str]


class EndRolloutInput(GroupInput):
    deadline: datetime
    trouble: str = ""  # why the rollout stopped early
    back_to: str = ""  # the pool to which the group returns, if nothing was bought or released


class RolloutProgress(GroupInput):
    """What a rollout has done so far, which is carried over a continue-as-new."""

    changes: list[Difference] = []
    back_to: str = ""
    bought: list[MachineView] = []  # the first 200
    bought_count: int = 0
    released: list[str] = []  # the first 200
    released_count: int = 0
    skip: list[str] = []
    refusals: list[Blocker] = []
    setbacks: int = 0  # waves since a machine was last released
    worth_retrying: bool = False  # a machine has been released since the last one was skipped
    releases_first: bool = False  # someone has approved releasing old nodes before their replacements exist

    @property
    def summary(self) -> str:
        return f"Bought {pluralise(self.bought_count, 'machine')} and released {self.released_count}."

    def status_line(self, wave: RolloutWave) -> str:
        return f"Replacing nodes: {self.released_count} released, {wave.left} to go"
