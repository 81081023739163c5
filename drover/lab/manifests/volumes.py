"""The lab's storage objects: its CSI driver, the default class, and volumes and claims made in advance."""

from collections.abc import Mapping
from uuid import uuid4

from drover.kube.client import Json
from drover.lab.kube import objects
from drover.model.common.marks import HOSTNAME

DRIVER = "disk.lab.gpu-drover.io"
_SIZE = {"storage": "1Gi"}


def driver_and_class() -> list[Json]:
    api = {"apiVersion": "storage.k8s.io/v1"}
    driver = {**api, "kind": "CSIDriver", "metadata": {"name": DRIVER}, "spec": {"attachRequired": True}}
    metadata = {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    provisioning = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
    return [driver, {**api, "kind": "StorageClass", "metadata": metadata, **provisioning}]


def claim(name: str, *, access: str = "ReadWriteOnce") -> Json:
    """Return a claim of the default class, whose volume is made in the zone of the first pod that uses it."""
    spec = {"accessModes": [access], "resources": {"requests": _SIZE}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def disk(
    name: str, *, zone: str | None = None, access: str = "ReadWriteOnce", annotations: Mapping[str, str] = {}
) -> list[Json]:
    """Return an attachable volume and its claim, both called `name`."""
    source = _csi() | (_node_affinity(objects.ZONE, zone) if zone else {})
    return _volume_and_claim(name, access, source, annotations)


def local_disk(name: str, node: str) -> list[Json]:
    """Return a volume that is local to the node, and its claim, both called `name`."""
    source = {"local": {"path": f"/mnt/{name}"}} | _node_affinity(HOSTNAME, node)
    return _volume_and_claim(name, "ReadWriteOnce", source, {})


def provisioned_volume(for_claim: Json, zone: str) -> Json:
    requested = for_claim["spec"]
    spec = {
        "accessModes": requested["accessModes"],
        "capacity": requested["resources"]["requests"],
        "volumeMode": requested["volumeMode"],
        "storageClassName": requested["storageClassName"],
        "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": {key: for_claim["metadata"][key] for key in ("namespace", "name", "uid")},
    }
    annotations = {"pv.kubernetes.io/provisioned-by": DRIVER}
    return _volume(f"pvc-{objects.uid(for_claim)}", spec | _csi() | _node_affinity(objects.ZONE, zone), annotations)


def _volume_and_claim(name: str, access: str, source: Json, annotations: Mapping[str, str]) -> list[Json]:
    bound_claim = claim(name, access=access)
    bound_claim["spec"] |= {"storageClassName": "", "volumeName": name}
    return [_volume(name, {"accessModes": [access], "capacity": _SIZE, **source}, annotations), bound_claim]


def _volume(name: str, spec: Json, annotations: Mapping[str, str]) -> Json:
    metadata = {"name": name, "annotations": dict(annotations)}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}


def _csi() -> Json:
    return {"csi": {"driver": DRIVER, "volumeHandle": uuid4().hex}}


def _node_affinity(label: str, value: str) -> Json:
    term = {"matchExpressions": [{"key": label, "operator": "In", "values": [value]}]}
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
