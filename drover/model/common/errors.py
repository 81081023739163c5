"""Every way that Drover says no: a stable code, the cause and the way out."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum, StrEnum
from typing import Any, Self


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    REFUSED = 3


class Code(StrEnum):
    """Programs match on these values, so none is ever renamed."""

    exit: Exit

    def __new__(cls, value: str, exit: Exit) -> Self:
        code = str.__new__(cls, value)
        code._value_ = value
        code.exit = exit
        return code

    BAD_INPUT = "BadInput", Exit.BAD_INPUT
    BAD_SETTINGS = "BadSettings", Exit.BAD_INPUT
    BAD_MANIFEST = "BadManifest", Exit.BAD_INPUT
    BAD_KUBECONFIG = "BadKubeconfig", Exit.BAD_INPUT
    UNKNOWN_ACCOUNT = "UnknownAccount", Exit.BAD_INPUT
    UNKNOWN_GROUP = "UnknownGroup", Exit.BAD_INPUT
    UNKNOWN_NODE = "UnknownNode", Exit.BAD_INPUT
    UNKNOWN_OPERATION = "UnknownOperation", Exit.BAD_INPUT

    AGENT_FAILED = "AgentFailed", Exit.FAILED
    AGENT_SILENT = "AgentSilent", Exit.FAILED
    CANCELLED = "Cancelled", Exit.FAILED
    CLOUD_GONE = "CloudGone", Exit.FAILED
    CLOUD_NOT_ALLOWED = "CloudNotAllowed", Exit.FAILED
    CLOUD_REFUSED = "CloudRefused", Exit.FAILED
    CLOUD_UNAVAILABLE = "CloudUnavailable", Exit.FAILED
    CLUSTER_UNREACHABLE = "ClusterUnreachable", Exit.FAILED
    CREDENTIALS_FAILED = "CredentialsFailed", Exit.FAILED
    DRAIN_TIMED_OUT = "DrainTimedOut", Exit.FAILED
    FORBIDDEN = "Forbidden", Exit.FAILED
    GROUP_GONE = "GroupGone", Exit.FAILED
    JOB_DID_NOT_STOP = "JobDidNotStop", Exit.FAILED
    KUBERNETES_ERROR = "KubernetesError", Exit.FAILED
    LAB_FAILED = "LabFailed", Exit.FAILED
    MACHINES_NOT_READY = "MachinesNotReady", Exit.FAILED
    MACHINE_TIMED_OUT = "MachineTimedOut", Exit.FAILED
    MAINTENANCE_FAILED = "MaintenanceFailed", Exit.FAILED
    NODE_GONE = "NodeGone", Exit.FAILED
    NOT_INSTALLED = "NotInstalled", Exit.FAILED
    NOT_DELIVERED = "NotDelivered", Exit.FAILED
    NO_WORKER = "NoWorker", Exit.FAILED
    OPERATION_FAILED = "OperationFailed", Exit.FAILED
    OPERATION_LOST = "OperationLost", Exit.FAILED
    OUT_OF_QUOTA = "OutOfQuota", Exit.FAILED
    OUT_OF_STOCK = "OutOfStock", Exit.FAILED
    RECORD_UNREADABLE = "RecordUnreadable", Exit.FAILED
    RECOVERY_UNFINISHED = "RecoveryUnfinished", Exit.FAILED
    REPLACEMENT_FAILED = "ReplacementFailed", Exit.FAILED
    SERVERS_UNAVAILABLE = "ServersUnavailable", Exit.FAILED
    SUPERSEDED = "Superseded", Exit.FAILED
    TEMPORAL_UNREACHABLE = "TemporalUnreachable", Exit.FAILED
    SERVER_BUSY = "ServerBusy", Exit.FAILED
    TERMINATED = "Terminated", Exit.FAILED

    ACCELERATOR_UNAVAILABLE = "AcceleratorUnavailable", Exit.REFUSED
    ALREADY_ENDED = "AlreadyEnded", Exit.REFUSED
    ALREADY_RECALLED = "AlreadyRecalled", Exit.REFUSED
    AMBIGUOUS_ACCELERATOR = "AmbiguousAccelerator", Exit.REFUSED
    ANOTHER_AUTOSCALER = "AnotherAutoscaler", Exit.REFUSED
    ANOTHER_DROVER = "AnotherDrover", Exit.REFUSED
    APPROVAL_EXPIRED = "ApprovalExpired", Exit.REFUSED
    BAD_ANNOTATION = "BadAnnotation", Exit.REFUSED
    BARE_POD = "BarePod", Exit.REFUSED
    BUDGET_NEVER_ALLOWS = "BudgetNeverAllows", Exit.REFUSED
    BUDGET_REFUSED = "BudgetRefused", Exit.REFUSED
    BUDGET_TOO_SMALL = "BudgetTooSmall", Exit.REFUSED
    BUDGETS_OVERLAP = "BudgetsOverlap", Exit.REFUSED
    CAPACITY_TYPE_NOT_OFFERED = "CapacityTypeNotOffered", Exit.REFUSED
    CHANGE_BLOCKED = "ChangeBlocked", Exit.REFUSED
    CHANGE_NOT_SUPPORTED = "ChangeNotSupported", Exit.REFUSED
    CROSS_SITE_REQUEST = "CrossSiteRequest", Exit.REFUSED
    DELETE_BLOCKED = "DeleteBlocked", Exit.REFUSED
    DENIED = "Denied", Exit.REFUSED
    DO_NOT_DISRUPT = "DoNotDisrupt", Exit.REFUSED
    DRAIN_BLOCKED = "DrainBlocked", Exit.REFUSED
    DRIVER_OWNER_MISSING = "DriverOwnerMissing", Exit.REFUSED
    EVICTION_DENIED = "EvictionDenied", Exit.REFUSED
    FIELD_MISSING = "FieldMissing", Exit.REFUSED
    FIELD_NOT_ACCEPTED = "FieldNotAccepted", Exit.REFUSED
    FORBIDDEN_BY_SETTINGS = "ForbiddenBySettings", Exit.REFUSED
    FRACTIONAL_GPU = "FractionalGpu", Exit.REFUSED
    GROUPS_OVERLAP = "GroupsOverlap", Exit.REFUSED
    GROUP_AT_MINIMUM = "GroupAtMinimum", Exit.REFUSED
    GROUP_BUSY = "GroupBusy", Exit.REFUSED
    GROUP_DELETED = "GroupDeleted", Exit.REFUSED
    GROUP_DELETING = "GroupDeleting", Exit.REFUSED
    GROUP_HIBERNATED = "GroupHibernated", Exit.REFUSED
    GROUP_REFUSED = "GroupRefused", Exit.REFUSED
    HALTED = "Halted", Exit.REFUSED
    JOB_OWNER_REFUSED = "JobOwnerRefused", Exit.REFUSED
    JOB_OWNER_UNKNOWN = "JobOwnerUnknown", Exit.REFUSED
    JOB_WOULD_FAIL = "JobWouldFail", Exit.REFUSED
    JOB_WOULD_RETRY = "JobWouldRetry", Exit.REFUSED
    STOP_WOULD_LOSE_WORK = "StopWouldLoseWork", Exit.REFUSED
    KIND_FORBIDS = "KindForbids", Exit.REFUSED
    KUBERNETES_TOO_OLD = "KubernetesTooOld", Exit.REFUSED
    LOCAL_DATA = "LocalData", Exit.REFUSED
    MACHINE_MISMATCH = "MachineMismatch", Exit.REFUSED
    MONITORING_ONLY_ROOM = "MonitoringOnlyRoom", Exit.REFUSED
    MULTI_NODE_JOB = "MultiNodeJob", Exit.REFUSED
    NAME_NOT_ACCEPTED = "NameNotAccepted", Exit.REFUSED
    NEEDS_PERSON = "NeedsPerson", Exit.REFUSED
    NODE_BUSY = "NodeBusy", Exit.REFUSED
    NODE_NOT_EMPTY = "NodeNotEmpty", Exit.REFUSED
    NODE_RECALLED = "NodeRecalled", Exit.REFUSED
    NODE_UNHEALTHY = "NodeUnhealthy", Exit.REFUSED
    NOT_AWAITING_APPROVAL = "NotAwaitingApproval", Exit.REFUSED
    NOT_PERMITTED = "NotPermitted", Exit.REFUSED
    NOT_SIGNED_IN = "NotSignedIn", Exit.REFUSED
    NOT_HIBERNATED = "NotHibernated", Exit.REFUSED
    NO_CLOUD = "NoCloud", Exit.REFUSED
    NO_MACHINE = "NoMachine", Exit.REFUSED
    NO_ROOM = "NoRoom", Exit.REFUSED
    OUT_OF_BOUNDS = "OutOfBounds", Exit.REFUSED
    OUT_OF_SERVICE_LIMIT = "OutOfServiceLimit", Exit.REFUSED
    PLAN_CHANGED = "PlanChanged", Exit.REFUSED
    POD_RETURNED = "PodReturned", Exit.REFUSED
    POOL_ADOPTED = "PoolAdopted", Exit.REFUSED
    POOL_EXISTS = "PoolExists", Exit.REFUSED
    QUOTA_EXCEEDED = "QuotaExceeded", Exit.REFUSED
    QUOTA_TOO_LOW = "QuotaTooLow", Exit.REFUSED
    RELEASE_COMMITTED = "ReleaseCommitted", Exit.REFUSED
    RELEASE_PROTECTED = "ReleaseProtected", Exit.REFUSED
    REPLACEMENT_REFUSED = "ReplacementRefused", Exit.REFUSED
    SCALE_BLOCKED = "ScaleBlocked", Exit.REFUSED
    TOO_MANY_MACHINE_TYPES = "TooManyMachineTypes", Exit.REFUSED
    TOO_MANY_PROPOSALS = "TooManyProposals", Exit.REFUSED
    UNKNOWN_ACCELERATOR = "UnknownAccelerator", Exit.REFUSED
    UNKNOWN_GPU_COUNT = "UnknownGpuCount", Exit.REFUSED
    UNKNOWN_MACHINE_TYPE = "UnknownMachineType", Exit.REFUSED
    UNKNOWN_POOL = "UnknownPool", Exit.REFUSED
    UNKNOWN_ZONE = "UnknownZone", Exit.REFUSED
    VERSION_NOT_ALLOWED = "VersionNotAllowed", Exit.REFUSED
    WORKER_STRANDED = "WorkerStranded", Exit.REFUSED
    WRONG_STAGE = "WrongStage", Exit.REFUSED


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
    """A sentence that names the nearest known word, or nothing where none is near."""
    by_folded = {name.casefold(): name for name in sorted(known)}
    nearest = get_close_matches(typed.casefold()[:300], by_folded, n=1, cutoff=0.5)
    return f"Did you mean {by_folded[nearest[0]]}?" if nearest else ""
