"""Reads the node groups of an AstroPulse `K8sCluster`."""

from drover.manifests.foreign import ManifestDraft
from drover.manifests.unread import FieldRules, ignore_field

GROUPS_PATH = ("spec", "clusterSpec", "dataPlane", "nodeGroups")
_COPIED = {
    "name": "metadata.name",
    "/spec.provider": "spec.provider",
    "/spec.region": "spec.region",
    "minNode": "spec.minNodes",
    "maxNode": "spec.maxNodes",
    "machineTypes": "spec.machineTypes",
    "accelerator.gpu.model": "spec.accelerator.gpu.model",
    "accelerator.gpu.countPerNode": "spec.accelerator.gpu.countPerNode",
    "accelerator.gpu.vendor": "spec.accelerator.gpu.vendor",
    "availabilityZones": "spec.availabilityZones",
    "instanceType": "spec.capacityType",
    "labels": "spec.labels",
    "taints": "spec.taints",
    "autoscaling": "spec.autoscaling",
}
# These describe the cluster, which exists already, or how AstroPulse itself works.
_CLUSTER_FIELDS = ("clusterName", "provisioner", "approvalWorkflow", "notification", "clusterSpec.controlPlane")
_SPEC_PATHS = [f"spec.{path}" for path in ("provider", "region", *_CLUSTER_FIELDS)]
# These are always read, except for a disk size of 0.
_GROUP_PATHS = [".".join([*GROUPS_PATH, path]) for path in (*_COPIED, "diskSizeGB") if not path.startswith("/")]
RULES = FieldRules(dict.fromkeys(["metadata", "status", *_SPEC_PATHS, *_GROUP_PATHS], ignore_field))


def read_group(draft: ManifestDraft) -> None:
    for source, target in _COPIED.items():
        draft.copy(source, target)
    if draft.peek("diskSizeGB") != 0:  # AstroPulse uses 0 for the default size.
        draft.copy("diskSizeGB", "spec.disk.sizeGb")
