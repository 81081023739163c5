"""One pod's life on its machine: what it is doing now, given its annotations and the time."""

from collections import Counter
from dataclasses import dataclass, field

from drover.kube.client import Json
from drover.lab import knobs, objects
from drover.lab.machines.pod_status import Report, State
from drover.model import marks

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
    gpus: list[int] = field(default_factory=list)
    rejection: Json | None = None
    mounted_at: float | None = None
    started_at: float | None = None
    stopping_at: float | None = None
    stopped_at: float | None = None
    node_faults: set[str] = field(default_factory=set)
    restarts: int = 0
    next_restart_at: float = 0
    reported: Report | None = None
    removed: bool = False

    def living(self, pod: Json, node: Json, pod_start: float, now: float) -> tuple[Report | None, float | None]:
        if self.started_at is None:
            slow = knobs.number(pod, knobs.START_SECONDS)
            takes = pod_start if slow is None else slow
            if self.mounted_at is None:
                return Report(State.CREATING), None
            if marks.PULLER in objects.labels(pod):
                return Report(State.EXITED, exit_code=_NO_SUCH_COMMAND), None
            if (left := self.mounted_at + takes - now) > 0:
                return Report(State.CREATING) if takes > _QUIET_START else None, left
            self.started_at = now
            self.node_faults = {knob for knob in (knobs.CRASH_LOOP, knobs.NEVER_READY) if knobs.is_on(node, knob)}

        def suffers(knob: str) -> bool:
            return knobs.is_on(pod, knob) or (knob in self.node_faults and knobs.is_on(node, knob))

        if suffers(knobs.CRASH_LOOP):
            return self._crashing(pod, now)
        lasts = knobs.number(pod, knobs.FINISH_SECONDS)
        to_go = None if lasts is None else self.started_at + lasts - now
        if to_go is not None and to_go <= 0:
            return Report(State.EXITED, self.restarts), None
        return Report(State.UNREADY if suffers(knobs.NEVER_READY) else State.READY, self.restarts), to_go

    def stopping(self, pod: Json, now: float) -> tuple[Report | None, float | None]:
        self.stopping_at = self.stopping_at or now
        needs = (self.started_at and knobs.number(pod, knobs.STOP_SECONDS)) or 0
        grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
        if (left := self.stopping_at + min(needs, grace) - now) > 0:
            return None, left
        polite = 0 if self.started_at and knobs.is_on(pod, knobs.EXIT_ZERO_ON_SIGTERM) else _SIGTERM_EXIT
        return Report(State.EXITED, self.restarts, _SIGKILL_EXIT if needs > grace else polite), None

    def _crashing(self, pod: Json, now: float) -> tuple[Report, float | None]:
        if pod["spec"].get("restartPolicy") == "Never":
            return Report(State.EXITED, exit_code=1), None
        if now >= self.next_restart_at:
            self.next_restart_at = now + min(2**self.restarts, _LONGEST_BACKOFF)
            self.restarts += 1
        return Report(State.CRASHING, self.restarts), self.next_restart_at - now
