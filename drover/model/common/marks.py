"""The names of all that Drover writes on Kubernetes objects, and of the few marks of others that it reads."""

FIELD_MANAGER = "drover"

# On a Node
STAGE = "gpu-drover.io/stage"  # label
GROUP = "gpu-drover.io/group"  # label
CAPACITY_TYPE = "gpu-drover.io/capacity-type"  # label: OnDemand or Spot
ACCELERATOR = "gpu-drover.io/accelerator"  # label: the GPU's model
GPU_POOL = "gpu-drover.io/gpu-pool"  # label
ARRIVED = "gpu-drover.io/arrived"  # label: a worker has met it, so the start-up taint no longer means that it is new
IDLE_SINCE = "gpu-drover.io/idle-since"
CLOUD_POOL = "gpu-drover.io/cloud-pool"  # label: of a pool that took the place of its group's first
AUTOMATION = "gpu-drover.io/automation"  # label: `off` opts the node out
ALERTS = "gpu-drover.io/alerts"
REPAIRS = "gpu-drover.io/repairs"
BREAKERS = "gpu-drover.io/breakers"  # a copy of its group's, while that is open
HOLDS = "gpu-drover.io/holds"
CLAIM = "gpu-drover.io/claim"
RECALL = "gpu-drover.io/recall"
HISTORY = "gpu-drover.io/history"
INTENT = "gpu-drover.io/intent"
SURGE = "gpu-drover.io/surge"
LOCAL_DATA = "gpu-drover.io/local-data"  # the host paths that pods have written to
PROTECTION = "gpu-drover.io/release-protection"
OUR_VETOES = "gpu-drover.io/keep-marks"  # which of VETOES are ours to remove
OUR_CORDON = "gpu-drover.io/cordoned"
RESET_PAUSE = "gpu-drover.io/paused-for-reset"  # also on a pod that keeps a DaemonSet away, and a label there
PAUSED_FOR_RESET = "paused-for-gpu-reset"  # the value of the GPU Operator's labels meanwhile
DRAINING_TAINT = "gpu-drover.io/draining"
OUTGOING_TAINT = "gpu-drover.io/outgoing"  # PreferNoSchedule: its group has changed, and it is to be replaced
# cluster-autoscaler takes a node with this prefix to be starting, and leaves the taint out of its forecasts.
START_UP_TAINT = {
    "key": "startup-taint.cluster-autoscaler.kubernetes.io/gpu-drover",
    "value": "gpu-drover",
    "effect": "NoSchedule",
}
FENCE_PREFIX = "gpu-drover.io/reserved-"  # with an operation's key: a taint, and an annotation that names the operation
DRAIN_IN_PROGRESS = "DrainInProgress"  # condition
DRAINED = "Drained"  # condition
HEALTH_CONDITIONS = {
    "gpu": "GpuHealthy",
    "hardware": "HardwareHealthy",
    "system": "SystemHealthy",
    "others": "OthersHealthy",
}

# On a Pod
AGENT_LABEL = "app.kubernetes.io/name=gpu-drover-agent"
VALIDATES = "gpu-drover.io/validates"  # label: the Node's UID
VALIDATION = "gpu-drover.io/validation"
PLACEHOLDER = "gpu-drover.io/placeholder-for"  # label: the UID of the pod whose room it keeps
RESERVATION = "gpu-drover.io/reservation"  # on a placeholder
DETACHED = "gpu-drover.io/detached"  # on a pod taken out of its ReplicaSet
SURPLUS = "gpu-drover.io/surplus"  # on a replacement that an undo wants its ReplicaSet to delete
HANDOVER = "gpu-drover.io/handover"  # on a successor that is being given a placeholder's room
PULLER = "gpu-drover.io/pulls"  # label: it makes its node pull a workload's images
PULL = "gpu-drover.io/pull"
CHECKPOINT_REQUESTED = "gpu-drover.io/checkpoint-requested"
CHECKPOINT_CONFIRMED = "gpu-drover.io/checkpoint-confirmed"  # the request's id
OUT_OF_TRAFFIC = "gpu-drover.io/out-of-traffic"  # during its cutover

# On a Pod, by its owner
JOB = "gpu-drover.io/job"  # label: pods of a namespace that agree on it move as one
INDEPENDENT = "gpu-drover.io/independent"  # it needs none of its job's other pods
CACHE = "gpu-drover.io/cache"  # also on a PersistentVolume or its claim: the data there may be lost
CHECKPOINT = "gpu-drover.io/checkpoint"
CHECKPOINT_PORT = "gpu-drover.io/checkpoint-port"
CHECKPOINT_PATH = "gpu-drover.io/checkpoint-path"
CHECKPOINT_TIMEOUT = "gpu-drover.io/checkpoint-timeout"
LET_FINISH = "gpu-drover.io/let-finish"
CUTOVER_TIMEOUT = "gpu-drover.io/cutover-timeout"
CUTOVER_WAIT = "gpu-drover.io/cutover-wait"
CUTOVER_DELAY = "gpu-drover.io/cutover-delay"
CUTOVER_METRIC = "gpu-drover.io/cutover-metric"
CUTOVER_METRIC_PORT = "gpu-drover.io/cutover-metric-port"
CUTOVER_METRIC_PATH = "gpu-drover.io/cutover-metric-path"

# On a Job, or whatever stops one
SUSPENDED_BY = "gpu-drover.io/suspended-by"
HIBERNATED = "gpu-drover.io/hibernated"  # it stays until the groups that it names wake

# Drover's own objects
PLACEHOLDER_PRIORITY_CLASS = "gpu-drover-placeholder"
CUTOVER_POLICY = "gpu-drover-cutover"  # a ValidatingAdmissionPolicy and its binding
BUDGET = "drover-budget"
BUDGET_OF = "gpu-drover.io/budget-of"  # label: the group
COPY_OF = "gpu-drover.io/copy-of"  # label: the group whose pools a ConfigMap records
HALT = "drover-halt"
ROLL_CALL = "gpu-drover.io/roll-call"  # label and annotation, on the Lease of a Temporal namespace
JOB_MOVE = "gpu-drover.io/job-move"  # label, on the ConfigMap that records one
CAPACITY_LEDGER = "drover-room"

# Others'
ARRIVAL = "Arrival"  # the type of the operation by which workers take a new node through the gate
TEMPLATE_HASH = "pod-template-hash"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
CORDON_TAINT = "node.kubernetes.io/unschedulable"
UNREADY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
# How the keys end that a cloud's controller, a network plugin or a CSI driver takes off a node once it has set it up.
FOREIGN_START_UP_TAINTS = ("node.cloudprovider.kubernetes.io/uninitialized", "/agent-not-ready")
DRIVER_UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
GPU_COUNT = "nvidia.com/gpu.count"
HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
SCALE_DOWN_VETOES = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")  # on a Node
AUTOSCALER_VETOES = (
    *SCALE_DOWN_VETOES,
    "karpenter.sh/do-not-repair",
)  # Karpenter's repair ignores the marks against scale-down
CLUSTER_API_MACHINE = "cluster.x-k8s.io/machine"  # on a Node: the name of its Machine
CLUSTER_API_NAMESPACE = "cluster.x-k8s.io/cluster-namespace"  # and the Machine's namespace
SKIP_REMEDIATION = "cluster.x-k8s.io/skip-remediation"  # on a Machine: no MachineHealthCheck replaces it
OUT_OF_SERVICE_TAINT = {"key": "node.kubernetes.io/out-of-service", "value": "gpu-drover", "effect": "NoExecute"}
DO_NOT_DISRUPT = {
    "gpu-drover.io/do-not-disrupt": "true",
    "karpenter.sh/do-not-disrupt": "true",
    "karpenter.sh/do-not-evict": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
