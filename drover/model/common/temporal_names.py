"""The names by which any Temporal client reaches the runbooks."""

DEFAULT_TASK_QUEUE = "drover"

PAUSE_NODE = "PauseNode"
RESUME_NODE = "ResumeNode"
DRAIN_NODE = "DrainNode"
ASSIST_DRAIN = "AssistDrain"
RECALL_NODE = "RecallNode"
REBOOT_NODE = "RebootNode"
RELEASE_NODE = "ReleaseNode"
PROTECT_NODE = "ProtectNode"
UNPROTECT_NODE = "UnprotectNode"
SCALE_GROUP = "ScaleGroup"
APPLY_GROUP = "ApplyGroup"
DELETE_GROUP = "DeleteGroup"
HIBERNATE_GROUPS = "HibernateGroups"
WAKE_GROUPS = "WakeGroups"
REBOOT_GROUP = "RebootGroup"
DEFRAG_GROUP = "DefragGroup"
DEFRAG_NODE = "DefragNode"
REQUEST_CAPACITY = "RequestCapacity"
CHECK_NODE = "CheckNode"
HEALTH_SWEEP = "HealthSweep"
RECOVER = "Recover"
TRY_ACCOUNT = "TryAccount"
CLEAN_UP_TRIAL = "CleanUpTrial"
FIND_NODES = "FindNodes"
DIAGNOSE = "Diagnose"
DISCOVER = "Discover"
READ_CATALOG = "ReadCatalog"
READ_ACCOUNTS = "ReadAccounts"
ALERT_ROUTER = "AlertRouter"
NOTIFY = "Notify"
AUTOSCALE = "Autoscale"
BUY_NODES = "BuyNodes"
# These are left out of lists and counts of operations.
INTERNAL_WORKFLOWS = (
    FIND_NODES,
    DIAGNOSE,
    DISCOVER,
    NOTIFY,
    ALERT_ROUTER,
    AUTOSCALE,
    READ_CATALOG,
    READ_ACCOUNTS,
    CLEAN_UP_TRIAL,
)

STATUS_QUERY = "status"
ALERT_SIGNAL = "alert"
EVICTIONS_SIGNAL = "evictions"  # gives an assisted drain more pods
RECALL_UPDATE = "recall"  # gives a running recall new options
APPROVE = "approve"  # `approve` and `deny` are each both a signal and an update
DENY = "deny"
WAKE_SIGNAL = "look-again"  # tells a workflow that something it waits for has changed
NODE_MEMO = "node"
GROUP_MEMO = "group"
DRY_RUN_MEMO = "dry_run"
OPTIONS_MEMO = "terms"
BY_MEMO = "by"
APPROVAL_MEMO = "awaits_approval"


def operation_id(task_queue: str, verb: str, key: str) -> str:
    """Return a command's workflow id. It includes the task queue, because clusters may share a Temporal namespace."""
    return f"{verb}-{key}" if task_queue == DEFAULT_TASK_QUEUE else f"{task_queue}-{verb}-{key}"


def router_id(task_queue: str) -> str:
    return f"{task_queue}-alerts"
