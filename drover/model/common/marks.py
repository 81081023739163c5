"""The marks that Drover writes or reads. Its own are annotations, unless the name or a note says otherwise."""

FIELD_MANAGER = "drover"

# On a Node
STAGE = "gpu-drover.io/stage"  # label
GROUP = "gpu-drover.io/group"  # label
CAPACITY_TYPE = "gpu-drover.io/capacity-type"  # label: OnDemand or Spot
ACCELERATOR = "gpu-drover.io/accelerator"  # label: the GPU's model
GPU_POOL = "gpu-drover.io/gpu-pool"  # label
ARRIVED = "gpu-drover.io/arrived"  # label: a worker has handled the node, so a start-up taint no longer means it is new
IDLE_SINCE = "gpu-drover.io/idle-since"
MEMBER_OF = "gpu-drover.io/member-of"  # label: the adopted pool that has the node, if the pool labels none itself
LAST_SEEN_PREFIX = "gpu-drover.io/last."  # label: a copy of a GPU label that the node's group selects it by
CLOUD_POOL = "gpu-drover.io/cloud-pool"  # label: the node's pool, if that has replaced the group's first pool
AUTOMATION = "gpu-drover.io/automation"  # label: `off` opts the node out
ALERTS = "gpu-drover.io/alerts"
REPAIRS = "gpu-drover.io/repairs"
BREAKERS = "gpu-drover.io/breakers"  # a copy of the group's circuit breaker, while the breaker is open
HOLDS = "gpu-drover.io/holds"
CLAIM = "gpu-drover.io/claim"
ASSIST = "gpu-drover.io/assist"  # the assisted drain that is running, and its lease
EVICTIONS = "gpu-drover.io/evictions"  # the pods that other tools have lately asked to evict
RECALL = "gpu-drover.io/recall"
HISTORY = "gpu-drover.io/history"
INTENT = "gpu-drover.io/intent"
SURGE = "gpu-drover.io/surge"
LOCAL_DATA = "gpu-drover.io/local-data"  # the host paths that pods have written to
PROTECTION = "gpu-drover.io/release-protection"
OUR_VETOES = "gpu-drover.io/keep-marks"  # which of AUTOSCALER_VETOES Drover set, and so may remove
STANDS_IN_FOR = "gpu-drover.io/stands-in-for"  # also on its NodeClaim: the provider id of the node it was bought for
OUR_CORDON = "gpu-drover.io/cordoned"
RESET_PAUSE = "gpu-drover.io/paused-for-reset"  # also an annotation and a label on a pod that keeps a DaemonSet away
PAUSED_FOR_RESET = "paused-for-gpu-reset"  # the value of the GPU Operator's labels during a GPU reset
DRAINING_TAINT = "gpu-drover.io/draining"
OUTGOING_TAINT = "gpu-drover.io/outgoing"  # PreferNoSchedule: the group has changed, and the node will be replaced
# cluster-autoscaler takes a node with this prefix to be starting, and leaves the taint out of its forecasts.
TRIAL_TAINT = {"key": "gpu-drover.io/trial", "effect": "NoSchedule"}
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
PLACEHOLDER = "gpu-drover.io/placeholder-for"  # label: the UID of the pod for which it reserves capacity
RESERVATION = "gpu-drover.io/reservation"  # on a placeholder
DETACHED = "gpu-drover.io/detached"  # on a pod taken out of its ReplicaSet
SURPLUS = "gpu-drover.io/surplus"  # on a replacement that an undo wants its ReplicaSet to delete
HANDOVER = "gpu-drover.io/handover"  # on a replacement pod that is taking over a placeholder's capacity
PULLER = "gpu-drover.io/pulls"  # label: the pod exists to make its node pull a workload's images
CHECKS_DNS = "gpu-drover.io/checks-dns"  # label: a trial's pod, which resolves a name and exits
PULL = "gpu-drover.io/pull"
CHECKPOINT_REQUESTED = "gpu-drover.io/checkpoint-requested"
CHECKPOINT_CONFIRMED = "gpu-drover.io/checkpoint-confirmed"  # the request's id
OUT_OF_TRAFFIC = "gpu-drover.io/out-of-traffic"  # during its cutover

# On a Pod, set by its owner
JOB = "gpu-drover.io/job"  # label: the pods of a namespace that have the same value are moved together
ASSIST_DRAINS = "gpu-drover.io/assist-drains"  # label, also on a Namespace: `off` or `false` leaves its evictions alone
ASSIST_OPT_OUTS = ("off", "false")
INDEPENDENT = "gpu-drover.io/independent"  # the pod can run without the other pods of its job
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

# On a Job, or on the owner through which it is suspended
SUSPENDED_BY = "gpu-drover.io/suspended-by"
HIBERNATED = "gpu-drover.io/hibernated"  # the job stays suspended until the groups named here wake

# On a pool that is a Kubernetes object
RELEASING = "gpu-drover.io/releasing"  # on a MachineDeployment: the UIDs of the Machines that `replicas` leaves out
EXTRA_REPLICAS = "gpu-drover.io/extra-replicas"  # on a static NodePool: what a surge has changed in it

# Drover's own objects
PLACEHOLDER_PRIORITY_CLASS = "gpu-drover-placeholder"
CUTOVER_POLICY = "gpu-drover-cutover"  # a ValidatingAdmissionPolicy and its binding
EVICTION_WEBHOOK = "gpu-drover-evictions"  # a ValidatingWebhookConfiguration, its Service and its Secret
OWN_EVICTION = "gpu-drover.io/own"  # on an Eviction that a worker sends
BUDGET = "drover-budget"
BUDGET_OF = "gpu-drover.io/budget-of"  # label: the group
COPY_OF = "gpu-drover.io/copy-of"  # label: the group whose pools a ConfigMap records
HALT = "drover-halt"
ROLL_CALL = "gpu-drover.io/roll-call"  # label and annotation, on the Lease of a Temporal namespace
JOB_MOVE = "gpu-drover.io/job-move"  # label, on the ConfigMap that records a job's move
CAPACITY_LEDGER = "drover-room"
ARRIVAL = "Arrival"  # the type of the operation under which workers take a new node through the readiness gate

# Set by Kubernetes and by other tools
TEMPLATE_HASH = "pod-template-hash"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
CORDON_TAINT = "node.kubernetes.io/unschedulable"
# cluster-autoscaler and Karpenter set these in place of a cordon. Karpenter used its second before its version 1.
KARPENTER_TAINTS = ("karpenter.sh/disrupted", "karpenter.sh/disruption")
DRAINER_TAINTS = ("ToBeDeletedByClusterAutoscaler", *KARPENTER_TAINTS)
UNREADY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
# The key suffixes of taints that a cloud controller, network plugin or CSI driver removes once it has set a node up.
FOREIGN_START_UP_TAINTS = ("node.cloudprovider.kubernetes.io/uninitialized", "/agent-not-ready")
DRIVER_UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
GPU_COUNT = "nvidia.com/gpu.count"
HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
SCALE_DOWN_VETOES = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")  # on a Node
AUTOSCALER_VETOES = (*SCALE_DOWN_VETOES, "karpenter.sh/do-not-repair")  # Karpenter's repair ignores the other two
KARPENTER_NODE_POOL = "karpenter.sh/nodepool"  # label, on a Node and its NodeClaim
KARPENTER_CAPACITY_TYPE = "karpenter.sh/capacity-type"  # label, likewise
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
