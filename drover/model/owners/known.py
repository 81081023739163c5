"""The built-in table of third-party controllers. To add one, add an entry here or under `owners` in the settings.

Each entry names the source that its facts were read from. `OwnerKind` says what each field means.
"""

from functools import partial

from drover.model.common.marks import JOB
from drover.model.owners import stop_costs
from drover.model.owners.kinds import ANY_VALUE, Json, OwnerKind, OwnerTable, StopBehaviour

KUEUE = "kueue.x-k8s.io"
KUEUE_VERSIONS = ("v1beta2", "v1beta1")
KUEUE_QUEUE_NAME = "kueue.x-k8s.io/queue-name"
KUEUE_POD_GROUP = "kueue.x-k8s.io/pod-group-name"
LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
LWS_GROUP = "leaderworkerset.sigs.k8s.io/group-index"
VOLCANO = "batch.volcano.sh"
# These two are not real labels. They stand for facts of a pod's spec, so that an entry can match them like labels.
NATIVE_POD_GROUP = "scheduling.k8s.io/pod-group"
PLACED_BY_KUEUE = "kueue.x-k8s.io/topology"

_KUEUE_SERVING = "kueue.x-k8s.io/pod-group-serving"
_JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
_RAY_CLUSTER = "ray.io/cluster"
_GROVE_GROUP = "grove.io/podcliquescalinggroup"
_SUSPEND = ("spec", "suspend")
_job = partial(OwnerKind, moves_as_one=True)
_helper = partial(OwnerKind, departure=StopBehaviour.HELPER)


def _ray_cluster(ray_job: Json) -> dict[str, str]:
    """Return the labels of a RayJob's pods. Each start of the job creates a cluster with a new name."""
    name = (ray_job.get("status") or {}).get("rayClusterName")
    return {_RAY_CLUSTER: name} if name else {}


def _kubeflow(kind: str, source: str, *versions: str) -> OwnerKind:
    return _job(
        source=source,
        group="kubeflow.org",
        kind=kind,
        plural=f"{kind.lower()}s",
        versions=versions,
        pods_label="training.kubeflow.org/job-name",
        pods_title="Kubeflow job",
        suspend_field=("spec", "runPolicy", "suspend"),
        counts_stopped_pods=True,
    )


def _soperator(labels: dict[str, str]) -> OwnerKind:
    return OwnerKind(
        title="Soperator worker",
        source="nebius/soperator: internal/render/worker/statefulset.go",
        labels=labels,
        departure=StopBehaviour.REPLACED,
        stop_loses="the Slurm jobs that run in it",
        how_to_avoid_loss="Drain its Slurm node with `scontrol update state=drain`, and wait for those jobs to end",
    )


def _longhorn(kind: str, file: str, departure: StopBehaviour) -> OwnerKind:
    source = f"longhorn/longhorn-manager: controller/{file}_controller.go"
    return OwnerKind(title=f"Longhorn {kind}", source=source, group="longhorn.io", kind=kind, departure=departure)


def _rook(daemon: str, file: str, *, keeps_data: bool = False, unless: dict[str, str] | None = None) -> OwnerKind:
    """Describe a daemon that Rook pins to its node with a Deployment. Rook adjusts its PDB to Ceph's health."""
    return _helper(
        title=f"Rook-Ceph {daemon}",
        source=f"rook/rook: pkg/operator/ceph/cluster/{file}",
        labels={"app": f"rook-ceph-{daemon}"},
        unless=unless or {},
        keeps_data=keeps_data,
        relaxes_pdb=True,
    )


BATCH_JOB = OwnerKind(group="batch", kind="Job", plural="jobs", versions=("v1",), suspend_field=_SUSPEND)

_JOBS = (
    _job(
        source="kubernetes-sigs/jobset: pkg/controllers/jobset_controller.go",
        group="jobset.x-k8s.io",
        kind="JobSet",
        plural="jobsets",
        versions=("v1alpha2",),
        pods_label=_JOBSET_NAME,
        suspend_field=_SUSPEND,
    ),
    _job(
        source="kubeflow/trainer: pkg/controller/trainjob_controller.go",
        group="trainer.kubeflow.org",
        kind="TrainJob",
        plural="trainjobs",
        versions=("v1alpha1",),
        indirect_pod_labels=lambda train_job: {_JOBSET_NAME: train_job["metadata"]["name"]},
        suspend_field=_SUSPEND,
    ),
    *(
        _kubeflow(kind, "kubeflow/trainer, v1.9.0: pkg/core/status.go", "v1")
        for kind in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")
    ),
    _kubeflow("MPIJob", "kubeflow/mpi-operator: pkg/controller/mpi_job_controller.go", "v2beta1", "v1"),
    _job(
        title="Volcano job",
        source="volcano-sh/volcano: pkg/controllers/job/job_controller_handler.go",
        group=VOLCANO,
        kind="Job",
        plural="jobs",
        versions=("v1alpha1",),
        pods_label="volcano.sh/job-name",
        cost=stop_costs.volcano_job_cost,
        end_states=("Completing", "Completed", "Failed", "Terminating", "Terminated", "Aborting", "Aborted"),
        phase_field=("status", "state", "phase"),
    ),
    _job(
        source="ray-project/kuberay: ray-operator/controllers/ray/rayjob_controller.go",
        group="ray.io",
        kind="RayJob",
        plural="rayjobs",
        versions=("v1",),
        indirect_pod_labels=_ray_cluster,
        suspend_field=_SUSPEND,
        cost=stop_costs.ray_job_cost,
        phase_field=("status", "jobDeploymentStatus"),
    ),
)

_RAY_CLUSTERS = (
    OwnerKind(
        title="Ray head",
        source="ray-project/kuberay: ray-operator/controllers/ray/common/pod.go",
        labels={"ray.io/node-type": "head"},
        unless={"ray.io/ft-enabled": "true"},
        departure=StopBehaviour.REPLACED,
        stop_loses="the state of its whole Ray cluster, which has no GCS fault tolerance",
        how_to_avoid_loss="Recreate the cluster with `gcsFaultToleranceOptions`, or wait until it is idle",
        spared_by_its_job=True,
    ),
    OwnerKind(
        title="multi-host Ray worker",
        source="ray-project/kuberay: ray-operator/controllers/ray/raycluster_controller.go",
        labels={"ray.io/worker-group-replica-name": ANY_VALUE},
        departure=StopBehaviour.REPLACED,
        stop_loses="the other hosts of its replica, which KubeRay deletes with it",
        how_to_avoid_loss="Wait until that replica runs nothing that matters",
        spared_by_its_job=True,
    ),
    _job(
        source="ray-project/kuberay: ray-operator/controllers/ray/raycluster_controller.go",
        group="ray.io",
        kind="RayCluster",
        plural="rayclusters",
        versions=("v1",),
        departure=StopBehaviour.REPLACED,
        only_a_part=True,
        pods_label=_RAY_CLUSTER,
    ),
)

_GANGS = (
    OwnerKind(
        title="LeaderWorkerSet",
        source="kubernetes-sigs/lws: pkg/controllers/pod_controller.go",
        together_by=LWS_NAME,
        part_label=LWS_GROUP,
        size_annotation="leaderworkerset.sigs.k8s.io/size",
    ),
    OwnerKind(title="job", source="Drover's own label", together_by=JOB),
    OwnerKind(
        title="Grove scaling group",
        source="ai-dynamo/grove: operator/api/common/labels.go",
        together_by=_GROVE_GROUP,
        part_label="grove.io/podcliquescalinggroup-replica-index",
    ),
    # A base gang also holds the service's other replicas. Dynamo puts all its multi-node parts in scaling groups.
    OwnerKind(
        title="Grove gang",
        source="ai-dynamo/grove: operator/internal/controller/podclique/components/pod/pod.go",
        together_by="grove.io/podgang",
        unless={_GROVE_GROUP: ANY_VALUE, "nvidia.com/dynamo-component-type": ANY_VALUE},
    ),
    # Kueue sends the replacement of a single replica to the old pod's node, until the whole Workload is readmitted.
    OwnerKind(
        title="pod group",
        source="kubernetes-sigs/kueue: pkg/controller/tas/node_controller.go",
        labels={_KUEUE_SERVING: "true", PLACED_BY_KUEUE: ANY_VALUE},
        together_by=KUEUE_POD_GROUP,
        stop_loses="all its replicas at once, as Kueue has placed them by topology and moves them only together",
        how_to_avoid_loss="Send its requests elsewhere first",
    ),
    OwnerKind(
        title="pod group",
        source="kubernetes-sigs/kueue: pkg/controller/jobs/statefulset/statefulset_pod_reconciler.go",
        together_by=KUEUE_POD_GROUP,
        unless={_KUEUE_SERVING: "true"},
    ),
    OwnerKind(
        title="pod group",
        source="kubernetes-sigs/scheduler-plugins: apis/scheduling/v1alpha1/types.go",
        together_by="scheduling.x-k8s.io/pod-group",
    ),
    OwnerKind(title="PodGroup", source="kubernetes/api: scheduling/v1alpha2/types.go", together_by=NATIVE_POD_GROUP),
)

_SLURM = (
    _soperator({"slurm.nebius.ai/worker": "true"}),
    _soperator({"app.kubernetes.io/name": "slurmcluster", "app.kubernetes.io/component": "worker"}),
    *(
        OwnerKind(
            title="Slinky worker",
            source="SlinkyProject/slurm-operator: internal/controller/nodeset/utils/utils.go",
            group="slinky.slurm.net",
            kind="NodeSet",
            labels=labels,
            departure=departure,
            busy=stop_costs.slurm_busy_reason,
        )
        for labels, departure in (
            ({"nodeset.slinky.slurm.net/scaling-mode": "DaemonSet"}, StopBehaviour.STAYS),
            ({}, StopBehaviour.REPLACED),
        )
    ),
)

_HELPERS = (
    # Its PDB blocks eviction until the node's volumes have detached and their data is also on another node.
    _longhorn("InstanceManager", "instance_manager", StopBehaviour.HELPER),
    _longhorn("BackingImageManager", "backing_image_manager", StopBehaviour.HELPER),
    _helper(
        title="Mountpoint pod",
        source="awslabs/mountpoint-s3-csi-driver: pkg/podmounter/mppod/creator.go",
        labels={"s3.csi.aws.com/mountpoint-version": ANY_VALUE},
        serves_driver="s3.csi.aws.com",
    ),
    _helper(
        title="Mountpoint headroom pod",
        source="awslabs/mountpoint-s3-csi-driver: pkg/podmounter/mppod/headroom.go",
        labels={"s3.csi.aws.com/headroom-for-pod": ANY_VALUE},
    ),
    _helper(
        title="JuiceFS mount pod",
        source="juicedata/juicefs-csi-driver: pkg/common/common.go",
        labels={"app.kubernetes.io/name": "juicefs-mount"},
        serves_driver="csi.juicefs.com",
    ),
    # KAI deletes the pods that share a GPU when their reservation has gone.
    *(
        _helper(
            title="KAI reservation pod",
            source="NVIDIA/KAI-Scheduler: pkg/binder/binding/resourcereservation/resource_reservation.go",
            labels={"app": app, "runai-gpu-group": ANY_VALUE},
            serves_label="runai-gpu-group",
        )
        for app in ("kai-resource-reservation", "runai-reservation")  # The second is its name before KAI 0.6.
    ),
    _rook("osd", "osd/labels.go", keeps_data=True, unless={"portable": "true"}),
    _rook("mon", "mon/spec.go", keeps_data=True, unless={"pvc_name": ANY_VALUE}),
    _rook("crashcollector", "nodedaemon/crash.go"),
    _rook("exporter", "nodedaemon/exporter.go"),
)

_SERVERS = (
    OwnerKind(
        title="Argo Rollout",
        source="argoproj/argo-rollouts: rollout/sync.go",
        labels={"rollouts-pod-template-hash": ANY_VALUE},
        plural="rollouts",
        surge_label="rollouts-pod-template-hash",
        max_surge=("spec", "strategy", "canary", "maxSurge"),
    ),
    OwnerKind(
        title="CloudNativePG cluster",
        source="cloudnative-pg/cloudnative-pg: pkg/specs/poddisruptionbudget.go",
        group="postgresql.cnpg.io",
        kind="Cluster",
        departure=StopBehaviour.REPLACED,
        pdb_needs_peer=True,
    ),
    OwnerKind(
        title="Zalando Postgres cluster",
        source="zalando/postgres-operator: pkg/controller/node.go",
        labels={"application": "spilo"},
        pdb_needs_peer=True,
    ),
    OwnerKind(
        title="ECK Elasticsearch cluster",
        source="elastic/cloud-on-k8s: pkg/controller/elasticsearch/pdb/reconcile.go",
        labels={"elasticsearch.k8s.elastic.co/cluster-name": ANY_VALUE},
        pdb_needs_peer=True,
    ),
    OwnerKind(
        title="portable Rook-Ceph osd",
        source="rook/rook: design/ceph/ceph-managed-disruptionbudgets.md",
        labels={"app": "rook-ceph-osd"},
        relaxes_pdb=True,
    ),
    _longhorn("ShareManager", "share_manager", StopBehaviour.REPLACED),
)

DEFAULT_OWNERS = OwnerTable((*_JOBS, *_RAY_CLUSTERS, *_GANGS, *_SLURM, *_HELPERS, *_SERVERS))
