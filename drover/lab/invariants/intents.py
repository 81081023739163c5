"""The history of the intents that Drover recorded, against which the clouds' ledgers are checked."""

import math
from collections import defaultdict
from dataclasses import dataclass

from drover.kube.client import Json
from drover.lab.invariants.cluster_state import run_id
from drover.lab.invariants.evidence import AuditedWrite, ObjectChange
from drover.lab.kube import objects


@dataclass
class Period:
    start: float  # in seconds since the epoch
    end: float = math.inf

    def covers(self, moment: float) -> bool:
        return self.start <= moment <= self.end


@dataclass
class RecordedProvision:
    """One attempt to provision machines, and the period for which its group's status recorded it."""

    attempt: str
    pool: str
    size: int
    period: Period


def sent_intent(intent: object) -> Json:
    """Return the intent if its cloud call may have been sent, and otherwise {}."""
    return intent if isinstance(intent, dict) and intent.get("sent_at") else {}


class IntentHistory:
    """A watch reports changes late, so an intent counts from the request that wrote it until its removal was seen."""

    def __init__(self) -> None:
        self.provisions: list[RecordedProvision] = []
        # A cloud makes one pool of a name, so the machines that come with a new pool need only its group's target.
        self.targets: list[RecordedProvision] = []
        # By cloud action and machine, and then by token: when the intent was first recorded.
        self.tokens: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        self.without_target: defaultdict[str, list[Period]] = defaultdict(list)  # by pool: nobody was resizing it
        self._standing: dict[tuple[str, str], RecordedProvision] = {}  # by group UID and the field of its status
        self._idle: dict[str, Period] = {}  # by pool
        self._protection: defaultdict[str, list[tuple[float, bool]]] = defaultdict(list)  # by provider id

    def note_node(self, change: ObjectChange, write: AuditedWrite | None, intent: Json, is_protected: bool) -> None:
        """Record the node's intent and protection. A protection added after a release is committed does not count."""
        self._note_token(intent, write)
        states = self._protection[change.item["spec"].get("providerID", "").lower()]
        if intent.get("deed") != "release":
            states.append((change.seen_at, is_protected))
        elif states:  # The commit proves that the state before it had begun, however late the watch showed that.
            states[-1] = min(states[-1][0], _recorded_at(intent, write)), states[-1][1]

    def note_group(self, change: ObjectChange, write: AuditedWrite | None) -> None:
        status = change.item.get("status", {})
        pool = status["pool"].get("name", "") if isinstance(status.get("pool"), dict) else ""  # it may be damaged
        lock = status.get("sizing")
        intent = {} if change.deleted else sent_intent(status.get("intent"))
        self._note_token(intent, write)

        provision = target = None
        if intent.get("deed") == "buy":
            period = Period(_recorded_at(intent, write))
            provision = RecordedProvision(intent["attempt"], pool, intent.get("expected_size", 0), period)
        if lock and not change.deleted:
            period = Period(write.sent_at if write else 0)
            target = RecordedProvision(run_id(lock) or "", pool, lock.get("target", 0), period)
        self._replace(change, "intent", provision, self.provisions)
        self._replace(change, "sizing", target, self.targets)

        if lock:
            if idle := self._idle.pop(pool, None):
                idle.end = write.sent_at if write else idle.start
        elif pool not in self._idle:
            self._idle[pool] = Period(change.seen_at)
            self.without_target[pool].append(self._idle[pool])

    def was_protected(self, provider_id: str, moment: float) -> bool:
        states = reversed(self._protection[provider_id.lower()])
        return next((is_protected for since, is_protected in states if since <= moment), False)

    def _replace(
        self, change: ObjectChange, field: str, new: RecordedProvision | None, kept: list[RecordedProvision]
    ) -> None:
        key = objects.uid(change.item), field
        if key in self._standing and self._standing[key].attempt != (new and new.attempt):
            self._standing.pop(key).period.end = change.seen_at
        if new and key not in self._standing:
            self._standing[key] = new
            kept.append(new)

    def _note_token(self, intent: Json, write: AuditedWrite | None) -> None:
        if intent:
            machine = (intent.get("machine") or {}).get("id", "")
            self.tokens[intent["deed"], machine].setdefault(intent["token"], _recorded_at(intent, write))


def _recorded_at(intent: Json, write: AuditedWrite | None) -> float:
    """Use the API server's clock, or the intent's own time if the server was killed before it logged the write."""
    return write.sent_at if write else objects.epoch(intent["sent_at"])
