"""The kinds of object that Drover reads: where the API keeps each, and how it is decoded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from drover.kube.client import Json
from drover.kube.decode import devices, services, volumes, workloads
from drover.kube.decode.groups import decode_group
from drover.kube.decode.jobs import decode_job_record
from drover.kube.decode.nodes import decode_node
from drover.kube.decode.pods import decode_pod
from drover.model.cluster import dra, objects
from drover.model.groups.status import API_VERSION, Group
from drover.model.jobs.moves import JobRecord

Item = TypeVar("Item", bound=objects.KubeObject)


@dataclass(frozen=True)
class ResourceKind(Generic[Item]):
    group: str
    plural: str
    type: type[Item]
    decode: Callable[[Json], Item]

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{self.group}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")

    def path_of(self, item: objects.KubeObject) -> str:
        return self.path(item.namespace, item.name)


Kinds = tuple[ResourceKind[Any], ...]
NODES = ResourceKind("/api/v1", "nodes", objects.Node, decode_node)
PODS = ResourceKind("/api/v1", "pods", objects.Pod, decode_pod)
DEPLOYMENTS = ResourceKind("/apis/apps/v1", "deployments", objects.Workload, workloads.decode_deployment)
REPLICA_SETS = ResourceKind("/apis/apps/v1", "replicasets", objects.Workload, workloads.decode_replica_set)
STATEFUL_SETS = ResourceKind("/apis/apps/v1", "statefulsets", objects.Workload, workloads.decode_stateful_set)
DAEMON_SETS = ResourceKind("/apis/apps/v1", "daemonsets", objects.DaemonSet, workloads.decode_daemon_set)
JOBS = ResourceKind("/apis/batch/v1", "jobs", objects.Workload, workloads.decode_job)
PDBS = ResourceKind("/apis/policy/v1", "poddisruptionbudgets", objects.Pdb, workloads.decode_pdb)
SERVICES = ResourceKind("/api/v1", "services", objects.Service, services.decode_service)
VOLUME_CLAIMS = ResourceKind("/api/v1", "persistentvolumeclaims", objects.VolumeClaim, volumes.decode_volume_claim)
VOLUMES = ResourceKind("/api/v1", "persistentvolumes", objects.Volume, volumes.decode_volume)
_STORAGE = "/apis/storage.k8s.io/v1"
ATTACHMENTS = ResourceKind(_STORAGE, "volumeattachments", objects.VolumeAttachment, volumes.decode_attachment)
NAMESPACES = ResourceKind("/api/v1", "namespaces", objects.Namespace, workloads.decode_namespace)
QUOTAS = ResourceKind("/api/v1", "resourcequotas", objects.ResourceQuota, devices.decode_quota)
GROUPS = ResourceKind(f"/apis/{API_VERSION}", "nodegroups", Group, decode_group)
JOB_RECORDS = ResourceKind("/api/v1", "configmaps", JobRecord, decode_job_record)  # Only in Drover's own namespace.
_DRA = "/apis/resource.k8s.io/v1"
RESOURCE_CLAIMS = ResourceKind(_DRA, "resourceclaims", dra.ResourceClaim, devices.decode_resource_claim)
DEVICE_CLASSES = ResourceKind(_DRA, "deviceclasses", dra.DeviceClass, devices.decode_device_class)
DRA_KINDS: Kinds = (
    RESOURCE_CLAIMS,
    ResourceKind(_DRA, "resourceclaimtemplates", dra.ClaimTemplate, devices.decode_claim_template),
    ResourceKind(_DRA, "resourceslices", dra.ResourceSlice, devices.decode_resource_slice),
    DEVICE_CLASSES,
)
CSI_NODES = ResourceKind(_STORAGE, "csinodes", objects.AttachLimits, volumes.decode_attach_limits)
# Drover does without these where the cluster does not serve them, or its role may not read them.
OPTIONAL_KINDS: Kinds = (CSI_NODES, *DRA_KINDS)

WORKLOAD_KINDS: Kinds = (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, JOBS)
_VOLUME_KINDS: Kinds = (VOLUME_CLAIMS, VOLUMES, ATTACHMENTS)
_OTHER_KINDS: Kinds = (DAEMON_SETS, PDBS, SERVICES, NAMESPACES, QUOTAS, GROUPS)
WATCHED_KINDS: Kinds = (NODES, PODS, *WORKLOAD_KINDS, *_VOLUME_KINDS, *_OTHER_KINDS, *OPTIONAL_KINDS)
