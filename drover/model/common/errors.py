"""Drover's errors. Each has a stable code, a cause, and a `way_out` that tells the user what to do."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum, StrEnum
from typing import Any, Self


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    REFUSED = 3


class Code(StrEnum):
    """Programs match on these values, so none is ever renamed."""

    exit: ExitCode

    def __new__(cls, value: str, exit: ExitCode) -> Self:
        code = str.__new__(cls, value)
        code._value_ = value
        code.exit = exit
        return code

    BAD_INPUT = "BadInput", ExitCode.BAD_INPUT
    BAD_SETTINGS = "BadSettings", ExitCode.BAD_INPUT
    BAD_MANIFEST = "BadManifest", ExitCode.BAD_INPUT
    BAD_KUBECONFIG = "BadKubeconfig", ExitCode.BAD_INPUT
    UNKNOWN_ACCOUNT = "UnknownAccount", ExitCode.BAD_INPUT
    UNKNOWN_GROUP = "UnknownGroup", ExitCode.BAD_INPUT
    UNKNOWN_NODE = "UnknownNode", ExitCode.BAD_INPUT
    UNKNOWN_OPERATION = "UnknownOperation", ExitCode.BAD_INPUT

    AGENT_FAILED = "AgentFailed", ExitCode.FAILED
    AGENT_SILENT = "AgentSilent", ExitCode.FAILED
    CANCELLED = "Cancelled", ExitCode.FAILED
    CLOUD_GONE = "CloudGone", ExitCode.FAILED
    CLOUD_NOT_ALLOWED = "CloudNotAllowed", ExitCode.FAILED
    CLOUD_REFUSED = "CloudRefused", ExitCode.FAILED
    CLOUD_UNAVAILABLE = "CloudUnavailable", ExitCode.FAILED
    CLUSTER_UNREACHABLE = "ClusterUnreachable", ExitCode.FAILED
    CREDENTIALS_FAILED = "CredentialsFailed", ExitCode.FAILED
    DEFRAG_INCOMPLETE = "DefragIncomplete", ExitCode.FAILED
    DRAIN_TIMED_OUT = "DrainTimedOut", ExitCode.FAILED
    FORBIDDEN = "Forbidden", ExitCode.FAILED
    GROUP_GONE = "GroupGone", ExitCode.FAILED
    JOB_DID_NOT_STOP = "JobDidNotStop", ExitCode.FAILED
    KUBERNETES_ERROR = "KubernetesError", ExitCode.FAILED
    LAB_FAILED = "LabFailed", ExitCode.FAILED
    MACHINES_NOT_READY = "MachinesNotReady", ExitCode.FAILED
    MACHINE_TIMED_OUT = "MachineTimedOut", ExitCode.FAILED
    MAINTENANCE_FAILED = "MaintenanceFailed", ExitCode.FAILED
    NODE_GONE = "NodeGone", ExitCode.FAILED
    NOT_INSTALLED = "NotInstalled", ExitCode.FAILED
    NOT_DELIVERED = "NotDelivered", ExitCode.FAILED
    NO_WORKER = "NoWorker", ExitCode.FAILED
    OPERATION_FAILED = "OperationFailed", ExitCode.FAILED
    OPERATION_LOST = "OperationLost", ExitCode.FAILED
    OUT_OF_QUOTA = "OutOfQuota", ExitCode.FAILED
    OUT_OF_STOCK = "OutOfStock", ExitCode.FAILED
    RECORD_UNREADABLE = "RecordUnreadable", ExitCode.FAILED
    RECOVERY_UNFINISHED = "RecoveryUnfinished", ExitCode.FAILED
    REPLACEMENT_FAILED = "ReplacementFailed", ExitCode.FAILED
    SERVERS_UNAVAILABLE = "ServersUnavailable", ExitCode.FAILED
    SUPERSEDED = "Superseded", ExitCode.FAILED
    TEMPORAL_UNREACHABLE = "TemporalUnreachable", ExitCode.FAILED
    SERVER_BUSY = "ServerBusy", ExitCode.FAILED
    TERMINATED = "Terminated", ExitCode.FAILED
    TRIAL_FAILED = "TrialFailed", ExitCode.FAILED

    ABILITY_MISSING = "AbilityMissing", ExitCode.REFUSED
    ACCELERATOR_UNAVAILABLE = "AcceleratorUnavailable", ExitCode.REFUSED
    ALREADY_ENDED = "AlreadyEnded", ExitCode.REFUSED
    ALREADY_RECALLED = "AlreadyRecalled", ExitCode.REFUSED
    AMBIGUOUS_ACCELERATOR = "AmbiguousAccelerator", ExitCode.REFUSED
    ANOTHER_AUTOSCALER = "AnotherAutoscaler", ExitCode.REFUSED
    ANOTHER_DROVER = "AnotherDrover", ExitCode.REFUSED
    APPROVAL_EXPIRED = "ApprovalExpired", ExitCode.REFUSED
    BAD_ANNOTATION = "BadAnnotation", ExitCode.REFUSED
    BARE_POD = "BarePod", ExitCode.REFUSED
    BMC_MISMATCH = "BmcMismatch", ExitCode.REFUSED
    BUDGET_NEVER_ALLOWS = "BudgetNeverAllows", ExitCode.REFUSED
    BUDGET_REFUSED = "BudgetRefused", ExitCode.REFUSED
    BUDGET_TOO_SMALL = "BudgetTooSmall", ExitCode.REFUSED
    BUDGETS_OVERLAP = "BudgetsOverlap", ExitCode.REFUSED
    CAPACITY_TYPE_NOT_OFFERED = "CapacityTypeNotOffered", ExitCode.REFUSED
    CHANGE_BLOCKED = "ChangeBlocked", ExitCode.REFUSED
    CHANGE_NOT_SUPPORTED = "ChangeNotSupported", ExitCode.REFUSED
    CROSS_SITE_REQUEST = "CrossSiteRequest", ExitCode.REFUSED
    DEFRAG_BLOCKED = "DefragBlocked", ExitCode.REFUSED
    DELETE_BLOCKED = "DeleteBlocked", ExitCode.REFUSED
    DENIED = "Denied", ExitCode.REFUSED
    DO_NOT_DISRUPT = "DoNotDisrupt", ExitCode.REFUSED
    DRAIN_BLOCKED = "DrainBlocked", ExitCode.REFUSED
    DRIVER_OWNER_MISSING = "DriverOwnerMissing", ExitCode.REFUSED
    EVICTION_DENIED = "EvictionDenied", ExitCode.REFUSED
    FIELD_MISSING = "FieldMissing", ExitCode.REFUSED
    FIELD_NOT_ACCEPTED = "FieldNotAccepted", ExitCode.REFUSED
    FORBIDDEN_BY_SETTINGS = "ForbiddenBySettings", ExitCode.REFUSED
    FRACTIONAL_GPU = "FractionalGpu", ExitCode.REFUSED
    GROUPS_OVERLAP = "GroupsOverlap", ExitCode.REFUSED
    GROUP_AT_MINIMUM = "GroupAtMinimum", ExitCode.REFUSED
    GROUP_BUSY = "GroupBusy", ExitCode.REFUSED
    GROUP_DELETED = "GroupDeleted", ExitCode.REFUSED
    GROUP_DELETING = "GroupDeleting", ExitCode.REFUSED
    GROUP_HIBERNATED = "GroupHibernated", ExitCode.REFUSED
    GROUP_REFUSED = "GroupRefused", ExitCode.REFUSED
    HALTED = "Halted", ExitCode.REFUSED
    JOB_OWNER_REFUSED = "JobOwnerRefused", ExitCode.REFUSED
    JOB_OWNER_UNKNOWN = "JobOwnerUnknown", ExitCode.REFUSED
    JOB_WOULD_FAIL = "JobWouldFail", ExitCode.REFUSED
    JOB_WOULD_RETRY = "JobWouldRetry", ExitCode.REFUSED
    STOP_WOULD_LOSE_WORK = "StopWouldLoseWork", ExitCode.REFUSED
    JUST_MOVED = "JustMoved", ExitCode.REFUSED
    KIND_FORBIDS = "KindForbids", ExitCode.REFUSED
    KUBERNETES_TOO_OLD = "KubernetesTooOld", ExitCode.REFUSED
    LOCAL_DATA = "LocalData", ExitCode.REFUSED
    MACHINE_MISMATCH = "MachineMismatch", ExitCode.REFUSED
    MONITORING_ONLY_ROOM = "MonitoringOnlyRoom", ExitCode.REFUSED
    MULTI_NODE_JOB = "MultiNodeJob", ExitCode.REFUSED
    NAME_NOT_ACCEPTED = "NameNotAccepted", ExitCode.REFUSED
    NEEDS_DOWNTIME = "NeedsDowntime", ExitCode.REFUSED
    NEEDS_PERSON = "NeedsPerson", ExitCode.REFUSED
    NODE_BUSY = "NodeBusy", ExitCode.REFUSED
    NODE_NOT_EMPTY = "NodeNotEmpty", ExitCode.REFUSED
    NODE_RECALLED = "NodeRecalled", ExitCode.REFUSED
    NODE_UNHEALTHY = "NodeUnhealthy", ExitCode.REFUSED
    NOT_AWAITING_APPROVAL = "NotAwaitingApproval", ExitCode.REFUSED
    NOT_PERMITTED = "NotPermitted", ExitCode.REFUSED
    NOT_SIGNED_IN = "NotSignedIn", ExitCode.REFUSED
    NOT_HIBERNATED = "NotHibernated", ExitCode.REFUSED
    NO_BMC = "NoBmc", ExitCode.REFUSED
    NO_CLOUD = "NoCloud", ExitCode.REFUSED
    NO_MACHINE = "NoMachine", ExitCode.REFUSED
    NO_ROOM = "NoRoom", ExitCode.REFUSED
    OUT_OF_BOUNDS = "OutOfBounds", ExitCode.REFUSED
    OUT_OF_SERVICE_LIMIT = "OutOfServiceLimit", ExitCode.REFUSED
    PLAN_CHANGED = "PlanChanged", ExitCode.REFUSED
    POD_RETURNED = "PodReturned", ExitCode.REFUSED
    POOL_ADOPTED = "PoolAdopted", ExitCode.REFUSED
    POOL_EXISTS = "PoolExists", ExitCode.REFUSED
    QUOTA_EXCEEDED = "QuotaExceeded", ExitCode.REFUSED
    QUOTA_TOO_LOW = "QuotaTooLow", ExitCode.REFUSED
    RELEASE_COMMITTED = "ReleaseCommitted", ExitCode.REFUSED
    RELEASE_PROTECTED = "ReleaseProtected", ExitCode.REFUSED
    REPLACEMENT_REFUSED = "ReplacementRefused", ExitCode.REFUSED
    SCALE_BLOCKED = "ScaleBlocked", ExitCode.REFUSED
    TOO_MANY_MACHINE_TYPES = "TooManyMachineTypes", ExitCode.REFUSED
    TOO_MANY_PROPOSALS = "TooManyProposals", ExitCode.REFUSED
    UNKNOWN_ACCELERATOR = "UnknownAccelerator", ExitCode.REFUSED
    UNKNOWN_GPU_COUNT = "UnknownGpuCount", ExitCode.REFUSED
    UNKNOWN_MACHINE_TYPE = "UnknownMachineType", ExitCode.REFUSED
    UNKNOWN_POOL = "UnknownPool", ExitCode.REFUSED
    UNKNOWN_ZONE = "UnknownZone", ExitCode.REFUSED
    VERSION_NOT_ALLOWED = "VersionNotAllowed", ExitCode.REFUSED
    WORKER_STRANDED = "WorkerStranded", ExitCode.REFUSED
    WRONG_STAGE = "WrongStage", ExitCode.REFUSED


_WORTH_RETRYING = (Code.CLUSTER_UNREACHABLE, Code.CREDENTIALS_FAILED, Code.TEMPORAL_UNREACHABLE)


class DroverError(Exception):
    """A failure that a person can act on, shown without a traceback. `details` is JSON for programs."""

    def __init__(
        self,
        code: Code,
        cause: str,
        way_out: str = "",
        details: dict[str, Any] | None = None,
        *,
        transient: bool | None = None,
    ) -> None:
        super().__init__(cause)
        self.code = code
        self.cause = cause
        self.way_out = way_out
        self.details = details or {}
        self.transient = code in _WORTH_RETRYING if transient is None else transient

    def __str__(self) -> str:
        return f"{self.cause} {self.way_out}".strip()

    def to_json(self) -> dict[str, Any]:
        return {"code": self.code.value, "cause": self.cause, "way_out": self.way_out, **self.details}


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the most similar known word, or an empty string if none is similar."""
    by_folded = {name.casefold(): name for name in sorted(known)}
    nearest = get_close_matches(typed.casefold()[:300], by_folded, n=1, cutoff=0.5)
    return f"Did you mean {by_folded[nearest[0]]}?" if nearest else ""
