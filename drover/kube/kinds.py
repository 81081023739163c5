"""The kinds of object that Drover reads: where the API keeps each, and how it is decoded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from drover.kube.client import Json
from drover.kube.decode import devices, others, workloads
from drover.kube.decode.daemon_sets import decode_daemon_set
from drover.kube.decode.groups import decode_group
from drover.kube.decode.jobs import decode_job_record
from drover.kube.decode.nodes import decode_node
from drover.kube.decode.pods import decode_pod
from drover.model.cluster import dra, objects
from drover.model.groups.status import API_VERSION, Group
from drover.model.jobs.moves import JobRecord

Item = TypeVar("Item", bound=objects.Object)


@dataclass(frozen=True)
class Kind(Generic[Item]):
    group: str
    plural: str
    type: type[Item]
    decode: Callable[[Json], Item]

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{self.group}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")

    def path_of(self, item: objects.Object) -> str:
        return self.path(item.namespace, item.name)


NODES = Kind("/api/v1", "nodes", objects.Node, decode_node)
PODS = Kind("/api/v1", "pods", objects.Pod, decode_pod)
DEPLOYMENTS = Kind("/apis/apps/v1", "deployments", objects.Workload, workloads.decode_deployment)
REPLICA_SETS = Kind("/apis/apps/v1", "replicasets", objects.Workload, workloads.decode_replica_set)
STATEFUL_SETS = Kind("/apis/apps/v1", "statefulsets", objects.Workload, workloads.decode_stateful_set)
DAEMON_SETS = Kind("/apis/apps/v1", "daemonsets", objects.DaemonSet, decode_daemon_set)
JOBS = Kind("/apis/batch/v1", "jobs", objects.Workload, workloads.decode_job)
BUDGETS = Kind("/apis/policy/v1", "poddisruptionbudgets", objects.Budget, others.decode_budget)
SERVICES = Kind("/api/v1", "services", objects.Service, others.decode_service)
CLAIMS = Kind("/api/v1", "persistentvolumeclaims", objects.VolumeClaim, others.decode_claim)
VOLUMES = Kind("/api/v1", "persistentvolumes", objects.Volume, others.decode_volume)
ATTACHMENTS = Kind("/apis/storage.k8s.io/v1", "volumeattachments", objects.Attachment, others.decode_attachment)
NAMESPACES = Kind("/api/v1", "namespaces", objects.Namespace, others.decode_namespace)
QUOTAS = Kind("/api/v1", "resourcequotas", objects.Quota, others.decode_quota)
GROUPS = Kind(f"/apis/{API_VERSION}", "nodegroups", Group, decode_group)
JOB_RECORDS = Kind("/api/v1", "configmaps", JobRecord, decode_job_record)  # watched in Drover's own namespace
_DRA = "/apis/resource.k8s.io/v1"
RESOURCE_CLAIMS = Kind(_DRA, "resourceclaims", dra.ResourceClaim, devices.decode_resource_claim)
DEVICE_CLASSES = Kind(_DRA, "deviceclasses", dra.DeviceClass, devices.decode_device_class)
DRA_KINDS: tuple[Kind[Any], ...] = (
    RESOURCE_CLAIMS,
    Kind(_DRA, "resourceclaimtemplates", dra.ClaimTemplate, devices.decode_claim_template),
    Kind(_DRA, "resourceslices", dra.ResourceSlice, devices.decode_resource_slice),
    DEVICE_CLASSES,
)
CSI_NODES = Kind("/apis/storage.k8s.io/v1", "csinodes", objects.AttachLimits, others.decode_attach_limits)
# Drover does without these where the cluster does not serve them, or its role may not read them.
OPTIONAL_KINDS: tuple[Kind[Any], ...] = (CSI_NODES, *DRA_KINDS)

WATCHED: tuple[Kind[Any], ...] = (
    NODES,
    PODS,
    DEPLOYMENTS,
    REPLICA_SETS,
    STATEFUL_SETS,
    DAEMON_SETS,
    JOBS,
    BUDGETS,
    SERVICES,
    CLAIMS,
    VOLUMES,
    ATTACHMENTS,
    NAMESPACES,
    QUOTAS,
    GROUPS,
    *OPTIONAL_KINDS,
)
