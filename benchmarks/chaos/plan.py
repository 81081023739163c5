"""Turns a seed into a plan: a sequence of operations with faults among them. It does no I/O."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import cycle, islice
from random import Random
from typing import TypeVar

from benchmarks.chaos.scenario import AUTOSCALED, CREATED, METAL, RESIZABLE, SIZES, SPARSE
from drover.kube.client import Json
from drover.lab.clouds.faults import ApiFaultKind
from drover.lab.owners.drainers import CLUSTER_AUTOSCALER, DESCHEDULER, KARPENTER, KURED
from drover.model.common.enums import Cloud

Choice = TypeVar("Choice")


class KillTarget(StrEnum):
    WORKER = "worker"
    RECEIVER = "receiver"
    TEMPORAL = "Temporal"
    API_SERVER = "API server"


class EarlyStop(StrEnum):
    CANCEL = "cancel"
    TERMINATE = "terminate"


@dataclass(frozen=True)
class PlannedOperation:
    number: int
    kind: str
    group: str
    pick: float  # A number from 0 to 1 that selects among the nodes that are suitable when the operation starts.
    fields: Json
    ending: EarlyStop | None = None
    ends_after: float = 0


@dataclass(frozen=True)
class KillProcess:
    target: KillTarget
    down_for: float


@dataclass(frozen=True)
class FreezeWorker:
    seconds: float
    lasting_worker: bool


@dataclass(frozen=True)
class CutConnections:
    """Drops the API server's replies for a moment, and then closes its connections."""


@dataclass(frozen=True)
class InjectCloudFault:
    cloud: Cloud | None  # None is for the BMCs.
    kind: ApiFaultKind
    calls: int


@dataclass(frozen=True)
class ScaleWorkload:
    """Scales the autoscaled group's workload to this many pods."""

    replicas: int


@dataclass(frozen=True)
class LoseDatabase:
    """Restarts Temporal with an empty database, after which an operator runs `drover recover`."""

    down_for: float


ChaosStep = (
    PlannedOperation | KillProcess | FreezeWorker | CutConnections | InjectCloudFault | ScaleWorkload | LoseDatabase
)

OTHER_DRAIN = "other-drain"
KUBECTL = "kubectl"
_OTHER_TOOLS = {KUBECTL: 3, KARPENTER.name: 3, CLUSTER_AUTOSCALER.name: 2, KURED.name: 2, DESCHEDULER.name: 1}
OPERATION_WEIGHTS = {
    "pause": 5,
    "resume": 15,
    "drain": 12,
    "evict": 5,
    "reboot": 6,
    "power-cycle": 2,
    "release": 6,
    "protect": 2,
    "unprotect": 3,
    "recall": 4,
    "auto-recall": 2,
    "repair": 5,
    "production": 6,
    "undo": 4,
    "check": 4,
    "sweep": 2,
    "alert": 8,
    "scale": 6,
    "apply": 2,
    "replace": 1,
    "hibernate": 1,
    "wake": 2,
    "group-reboot": 1,
    "defrag": 8,
    OTHER_DRAIN: 12,
}
ALERTS = ("xid", "lasting-xid", "false-xid", "critical", "notice", "harmless")
TIMEOUT_SECONDS = 40
TRIAL = "trial"
_TRIAL_EVERY = 25  # A trial runs six other runbooks, so it has a fixed share of the operations.
_ON_GROUPS = ("scale", "apply", "replace", "hibernate", "wake", "group-reboot", "defrag")
# The groups that allow an operation, if not all of them do.
_ALLOWED_IN = {
    "power-cycle": (METAL,),
    OTHER_DRAIN: (*CREATED, METAL),  # The other groups have little room, and their owners drain them in any case.
    "release": (*(group for group in SIZES if group != METAL), AUTOSCALED),
    **dict.fromkeys(("scale", "hibernate", "wake"), RESIZABLE),
    **dict.fromkeys(("apply", "replace", "defrag"), tuple(CREATED)),
}
_SPARSE_WEIGHTS = {"defrag": 70, OTHER_DRAIN: 8}  # These go more often to the group in which they can move pods.
_DRAINING = ("drain", "evict", "reboot", "power-cycle", "release", "recall", "auto-recall")
_INTERRUPTED = (*_DRAINING, *_ON_GROUPS, TRIAL, OTHER_DRAIN)
_MAY_MEET_LOCAL_DATA = (*_DRAINING, "scale", "replace", "hibernate", "defrag")
_ALLOW_DATA_LOSS_SHARE = 0.25  # The share of those operations that are allowed to lose local data.
_NO_CAPACITY_OPTIONS: tuple[Json, ...] = ({}, {"allow": ["no-room"]}, {"surge": True})
_TARGETS = (
    KillTarget.WORKER,
    KillTarget.API_SERVER,
    KillTarget.TEMPORAL,
    KillTarget.RECEIVER,
    KillTarget.WORKER,
    KillTarget.WORKER,
)
_BURSTS = (3, 3, 0, 6, 6)  # The autoscaled group starts full. These leave it underused, empty it and fill it again.
_FREEZE_SECONDS = (6, 9)  # An activity's heartbeat times out after 5 seconds.


def build_plan(seed: int, operations: int, kills: int) -> list[ChaosStep]:
    random = Random(seed)
    placed: list[tuple[float, ChaosStep]] = [(number, _operation(random, number)) for number in range(operations)]

    def scatter(steps: list[ChaosStep], *, in_order: bool = False) -> None:
        """Place one step in each equal part of the run."""
        if not in_order:
            random.shuffle(steps)
        placed.extend(((index + random.random()) * operations / len(steps), step) for index, step in enumerate(steps))

    scatter([KillProcess(_TARGETS[number % len(_TARGETS)], round(random.uniform(0, 2), 1)) for number in range(kills)])
    scatter(
        [FreezeWorker(round(random.uniform(*_FREEZE_SECONDS), 1), random.random() < 0.5) for _ in range(-(-kills // 5))]
    )
    scatter([CutConnections() for _ in range(kills)])
    fault_kinds = (
        ApiFaultKind.DROP_REPLY,
        ApiFaultKind.DROP_REPLY,
        ApiFaultKind.BREAK,
        ApiFaultKind.LOSE,
        ApiFaultKind.THROTTLE,
        ApiFaultKind.THROTTLE,
    )
    scatter([_cloud_fault(random, random.choice(fault_kinds)) for _ in range(operations // 5)])
    scatter([ScaleWorkload(replicas) for replicas in islice(cycle(_BURSTS), -(-operations // 30))], in_order=True)
    placed.append((random.uniform(0.3, 0.7) * operations, LoseDatabase(round(random.uniform(0, 2), 1))))
    return [step for _, step in sorted(placed, key=lambda entry: entry[0])]


def _operation(random: Random, number: int) -> PlannedOperation:
    kind = _weighted(random, OPERATION_WEIGHTS) if (number + 1) % _TRIAL_EVERY else TRIAL
    groups = SIZES if kind in _ON_GROUPS else SIZES | {AUTOSCALED: 1}
    groups = groups | {SPARSE: _SPARSE_WEIGHTS[kind]} if kind in _SPARSE_WEIGHTS else groups
    group = _weighted(random, {name: groups[name] for name in _ALLOWED_IN.get(kind, groups)})
    ending = (
        _weighted(random, {None: 75, EarlyStop.CANCEL: 18, EarlyStop.TERMINATE: 7}) if kind in _INTERRUPTED else None
    )
    ends_after = round(random.uniform(0, 5), 2) if ending else 0
    return PlannedOperation(
        number, kind, group, round(random.random(), 3), _fields(random, kind, group), ending, ends_after
    )


def _fields(random: Random, kind: str, group: str) -> Json:
    fields: Json = {"timeout": TIMEOUT_SECONDS} if kind in _INTERRUPTED else {}
    if kind in _DRAINING:
        fields |= random.choices(_NO_CAPACITY_OPTIONS, (7, 2, 1))[0]
    if kind in _MAY_MEET_LOCAL_DATA and random.random() < _ALLOW_DATA_LOSS_SHARE:
        fields["allow"] = [*fields.get("allow", ()), "local-data"]
    match kind:
        case "evict":
            fields["policy"] = "evict"
        case "power-cycle":
            fields["power_cycle"] = True
        case "release":
            fields["policy"] = _weighted(random, {"graceful": 3, "evict": 1})
        case "recall":
            fields["policy"] = _weighted(random, {"graceful": 6, "evict": 2, "wait": 1})
        case "auto-recall":
            fields["auto"] = True
        case "scale":
            fields["count"] = SIZES[group] + random.randint(-1, 2)
        case "trial":
            fields["account"] = random.choice(list(Cloud)).value
        case "defrag":
            fields["allow"] = [*fields.get("allow", ()), *random.choice(((), ("downtime",), ("downtime",)))]
        case "other-drain":
            fields = {"tool": _weighted(random, _OTHER_TOOLS)}
        case "alert":
            fields["about"] = random.choice(ALERTS)
    return fields


def _cloud_fault(random: Random, kind: ApiFaultKind) -> InjectCloudFault:
    return InjectCloudFault(
        random.choice([*Cloud, None]), kind, random.randint(1, 8) if kind is ApiFaultKind.THROTTLE else 1
    )


def _weighted(random: Random, weights: dict[Choice, int]) -> Choice:
    return random.choices(list(weights), list(weights.values()))[0]
