"""One pod's life on its machine: what it is doing now, given its annotations and the time."""

from collections import Counter
from dataclasses import dataclass, field

from drover.kube.client import Json
from drover.lab import knobs, objects
from drover.lab.machines.pod_status import LOST_EXIT, Report, State, gates_are_open
from drover.model.common import marks

_SIGKILL_EXIT, _SIGTERM_EXIT = 137, 143
_NO_SUCH_COMMAND = 128
_LONGEST_BACKOFF = 30
_QUIET_START = 1.0  # a quicker start is not worth a write of its own


@dataclass
class Run:
    """Each method returns what to report, and in how many seconds that may change by itself."""

    requests: Counter[str]
    address: str
    admitted_at: float
    boot_id: str
    gpus: list[int] = field(default_factory=list)  # the numbers of the cards that its devices are on
    plugin_devices: list[int] = field(default_factory=list)  # by their numbers among the node's
    claimed_devices: list[Json] | None = None  # the allocation results of its ResourceClaims, once they are known
    rejection: Json | None = None
    mounted_at: float | None = None
    started_at: float | None = None
    stopping_at: float | None = None
    stopped_at: float | None = None
    node_faults: set[str] = field(default_factory=set)
    restarts: int = 0
    next_restart_at: float = 0
    reported: Report | None = None
    correct_at: float | None = None  # when to overwrite what someone else has written into its status
    interrupted: bool = False  # it was running when its machine went down, and has not started again
    removed: bool = False

    def note_reboot(self) -> None:
        self.interrupted |= self.started_at is not None
        self.mounted_at = self.started_at = self.reported = None

    def living(self, pod: Json, node: Json, pod_start: float, now: float) -> tuple[Report | None, float | None]:
        if self.started_at is None:
            slow = knobs.number(pod, knobs.START_SECONDS)
            takes = pod_start if slow is None else slow
            if self.interrupted and pod["spec"].get("restartPolicy") == "Never":
                return Report(State.EXITED, exit_code=LOST_EXIT), None
            starting = Report(State.RESTARTING, self.restarts) if self.interrupted else Report(State.CREATING)
            if self.mounted_at is None:
                return starting, None
            if marks.PULLER in objects.labels(pod):
                return Report(State.EXITED, exit_code=_NO_SUCH_COMMAND), None
            if (left := self.mounted_at + takes - now) > 0:
                return starting if takes > _QUIET_START or self.interrupted else None, left
            if self.interrupted:
                self.restarts += 1
            self.started_at, self.interrupted = now, False
            self.node_faults = {knob for knob in (knobs.CRASH_LOOP, knobs.NEVER_READY) if knobs.is_on(node, knob)}

        def suffers(knob: str) -> bool:
            return knobs.is_on(pod, knob) or (knob in self.node_faults and knobs.is_on(node, knob))

        if suffers(knobs.CRASH_LOOP):
            return self._crashing(pod, now)
        lasts = knobs.number(pod, knobs.FINISH_SECONDS)
        to_go = None if lasts is None else self.started_at + lasts - now
        if to_go is not None and to_go <= 0:
            return Report(State.EXITED, self.restarts), None
        state = State.UNREADY if suffers(knobs.NEVER_READY) else State.READY
        return Report(state, self.restarts, gates_open=gates_are_open(pod)), to_go

    def stopping(self, pod: Json, now: float) -> tuple[Report | None, float | None]:
        if self.interrupted:
            return Report(State.EXITED, self.restarts, LOST_EXIT), None
        if self.started_at is None:
            return Report(State.ABANDONED, exit_code=_SIGKILL_EXIT), None
        self.stopping_at = self.stopping_at or now
        needs = knobs.number(pod, knobs.STOP_SECONDS) or 0
        grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
        if (left := self.stopping_at + min(needs, grace) - now) > 0:
            return None, left
        polite = 0 if knobs.is_on(pod, knobs.EXIT_ZERO_ON_SIGTERM) else _SIGTERM_EXIT
        return Report(State.EXITED, self.restarts, _SIGKILL_EXIT if needs > grace else polite), None

    def _crashing(self, pod: Json, now: float) -> tuple[Report, float | None]:
        if pod["spec"].get("restartPolicy") == "Never":
            return Report(State.EXITED, exit_code=1), None
        if now >= self.next_restart_at:
            self.next_restart_at = now + min(2**self.restarts, _LONGEST_BACKOFF)
            self.restarts += 1
        return Report(State.CRASHING, self.restarts), self.next_restart_at - now
