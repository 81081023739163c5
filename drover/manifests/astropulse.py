"""The node groups of an AstroPulse `K8sCluster`."""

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
# The cluster is the account's, and exists already. These describe it, or how AstroPulse itself works.
_OF_THE_CLUSTER = ("clusterName", "provisioner", "approvalWorkflow", "notification", "clusterSpec.controlPlane")
_OF_A_GROUP = [*(path for path in _COPIED if not path.startswith("/")), "diskSizeGB"]
RULES = FieldRules(
    dict.fromkeys(
        [
            "metadata",
            "status",
            *(f"spec.{path}" for path in ("provider", "region", *_OF_THE_CLUSTER)),
            *(".".join([*GROUPS_PATH, path]) for path in _OF_A_GROUP),  # always read, but for a disk size of 0
        ],
        ignore_field,
    )
)


def read_group(draft: ManifestDraft) -> None:
    for theirs, ours in _COPIED.items():
        draft.copy(theirs, ours)
    if draft.peek("diskSizeGB") != 0:  # its word for the default
        draft.copy("diskSizeGB", "spec.disk.sizeGb")
