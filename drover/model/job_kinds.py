"""The kinds of job that move as one: who belongs to each, and how it stops and resumes. A new kind is one entry.

A job is whole again when as many of its pods are Ready as were before it stopped.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from drover.model.marks import JOB

Json = Mapping[str, Any]
QUEUE_NAME = "kueue.x-k8s.io/queue-name"
KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"  # a label, or an annotation
LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
LWS_GROUP = "leaderworkerset.sigs.k8s.io/group-index"
VOLCANO = "batch.volcano.sh"
_JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
_KUBEFLOW_NAME = "training.kubeflow.org/job-name"
_RAY_CLUSTER = "ray.io/cluster"


@dataclass(frozen=True)
class Cost:
    """What a stop would cost a job beyond the pause."""

    why: str
    fatal: bool  # else it spends one retry


@dataclass(frozen=True, kw_only=True)
class OwnerKind:
    """Its pods are those that it owns, directly or through Jobs, and those with the `labels` that it gives."""

    group: str
    kind: str
    plural: str
    versions: tuple[str, ...]
    title: str = ""
    switch: tuple[str, ...] = ()  # the field that suspends it; with none, its pods are evicted together
    labels: Callable[[Json], dict[str, str]] = lambda _: {}
    cost: Callable[[Json], Cost | None] = lambda _: None
    only_a_part: bool = False  # it is a job only under an owner that is one
    counts_stopped_pods: bool = False  # once resumed, it takes an old pod that is still in the API for a result

    def __str__(self) -> str:
        return self.title or self.kind


@dataclass(frozen=True)
class LabelKind:
    """Its pods are those that agree on these labels. It stops by their eviction, and their controllers restart it."""

    title: str
    name: str
    part: str = ""  # a second label, where one name covers several jobs of which only one may be down
    size: str = ""  # with `part`, the annotation that says how many pods each of those jobs has


def _ray_cluster(ray_job: Json) -> dict[str, str]:
    """Each start makes a cluster of another name."""
    name = (ray_job.get("status") or {}).get("rayClusterName")
    return {_RAY_CLUSTER: name} if name else {}


def _ray_cost(ray_job: Json) -> Cost | None:
    spec = ray_job.get("spec") or {}
    if spec.get("clusterSelector") or not spec.get("shutdownAfterJobFinishes"):
        return Cost("KubeRay suspends only a RayJob that has its own cluster and `shutdownAfterJobFinishes`", True)
    return None


def _volcano_cost(job: Json) -> Cost | None:
    """Resuming an aborted job counts as a retry, so only an eviction that no policy answers is free."""
    spec = job.get("spec") or {}
    policies = [policy for part in (spec, *(spec.get("tasks") or ())) for policy in part.get("policies") or ()]
    actions = {
        policy.get("action")
        for policy in policies
        if {policy.get("event"), *(policy.get("events") or ())} & {"PodEvicted", "*"}
    } - {"SyncJob"}
    if ending := sorted(actions & {"AbortJob", "TerminateJob", "CompleteJob"}):
        return Cost(f"its policy answers an eviction with {ending[0]}", True)
    used, allowed = (job.get("status") or {}).get("retryCount", 0), spec.get("maxRetry") or 3
    why = f"its policy restarts it on an eviction, and it has used {used} of its `maxRetry` of {allowed}"
    return Cost(why, used + 1 >= allowed) if actions else None


def _kubeflow(kind: str, *versions: str) -> OwnerKind:
    return OwnerKind(
        group="kubeflow.org",
        kind=kind,
        plural=f"{kind.lower()}s",
        versions=versions or ("v1",),
        switch=("spec", "runPolicy", "suspend"),
        counts_stopped_pods=True,
    )


_SUSPEND = ("spec", "suspend")
BATCH_JOB = OwnerKind(group="batch", kind="Job", plural="jobs", versions=("v1",), switch=_SUSPEND)
_OWNER_KINDS = (
    OwnerKind(group="jobset.x-k8s.io", kind="JobSet", plural="jobsets", versions=("v1alpha2",), switch=_SUSPEND),
    OwnerKind(
        group="trainer.kubeflow.org",
        kind="TrainJob",
        plural="trainjobs",
        versions=("v1alpha1",),
        switch=_SUSPEND,
        labels=lambda train_job: {_JOBSET_NAME: train_job["metadata"]["name"]},
    ),
    *map(_kubeflow, ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")),
    _kubeflow("MPIJob", "v2beta1", "v1"),
    OwnerKind(
        group=VOLCANO, kind="Job", title="Volcano job", plural="jobs", versions=("v1alpha1",), cost=_volcano_cost
    ),
    OwnerKind(
        group="ray.io",
        kind="RayJob",
        plural="rayjobs",
        versions=("v1",),
        switch=_SUSPEND,
        labels=_ray_cluster,
        cost=_ray_cost,
    ),
    OwnerKind(group="ray.io", kind="RayCluster", plural="rayclusters", versions=("v1",), only_a_part=True),
)
OWNER_KINDS = {(kind.group, kind.kind): kind for kind in _OWNER_KINDS}

LABEL_KINDS = (
    LabelKind("LeaderWorkerSet", LWS_NAME, LWS_GROUP, "leaderworkerset.sigs.k8s.io/size"),
    LabelKind("job", JOB),
    LabelKind("pod group", KUEUE_GROUP),
    LabelKind("pod group", "scheduling.x-k8s.io/pod-group"),
)

# How the owners above label their pods. It tells which pending pods belong together, with no owner read.
OWNERS_LABELS = {
    _JOBSET_NAME: "JobSet",
    _KUBEFLOW_NAME: "Kubeflow job",
    "volcano.sh/job-name": "Volcano job",
    _RAY_CLUSTER: "RayCluster",
}
