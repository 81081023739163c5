"""Finds what GKE would reject in a manifest, or would not do as the manifest says."""

import re
from collections import Counter

from drover.clouds.calls import suppress_gone
from drover.clouds.gcp.api import Api, Json
from drover.clouds.gcp.cluster import read_cluster, release_channel_of
from drover.clouds.gcp.hardware import gce_machine_type
from drover.clouds.gcp.lifecycle import COS, UBUNTU
from drover.clouds.gcp.pools import POOL_LABEL
from drover.clouds.validation import Blockers, missing, refused, unused_reservation
from drover.model.clouds.pools import CloudError, CloudErrorKind, PoolSpec
from drover.model.common.enums import Capacity, DriverOwner
from drover.model.drain.plan import Blocker
from drover.model.groups.spec import GroupSpec

_DISK_TYPES = ("pd-standard", "pd-balanced", "pd-ssd", "hyperdisk-balanced")
_DISK_TYPES_BY_SERIES = (
    (("a3-ultragpu-", "a4-", "a4x-", "g4-", "c4-", "c4a-", "c4d-", "n4-", "n4a-", "n4d-"), ("hyperdisk-balanced",)),
    (("a3-", "g2-", "c3-", "c3d-", "h3-"), ("pd-balanced", "pd-ssd", "hyperdisk-balanced")),
)
_MIN_DISK_GB = 10
_KUBERNETES_LABEL = re.compile(r"(?!(.+\.)?(node|kubelet)\.kubernetes\.io/)(.+\.)?(kubernetes|k8s)\.io/.+")
_GKE_LABELS = (POOL_LABEL, "cloud.google.com/gke-accelerator", "cloud.google.com/gke-spot")
_RESERVATION = re.compile(r"(projects/(?P<project>[-a-z0-9.:]+)/reservations/)?(?P<name>[a-z][-a-z0-9]*)(/[-\w/]+)?")
_RESERVED_METADATA = re.compile(
    r"cluster-(location|name|uid)|(containerd-)?configure-sh|enable-os-login|instance-template|kube-env|user-data"
    r"|gci-(ensure-gke-docker|metrics-enabled|update-strategy)|startup-script|disable-address-manager"
    r"|windows-startup-script-ps1|(common|k8s-node-setup|install-ssh|user-profile)-psm1"
)
_MAX_METADATA_BYTES = 32 * 1024


def validate_pool(api: Api, wanted: PoolSpec) -> list[Blocker]:
    found = [*_cluster(api, wanted), *_labels_and_tags(wanted.spec), *_disk(wanted), *_software(wanted)]
    return [*found, *_gcp_options(wanted.spec), *_reservation(api, wanted)]


def _cluster(api: Api, wanted: PoolSpec) -> Blockers:
    account, spec = api.account, wanted.spec
    if not account.cluster:
        yield missing(f"The account {wanted.account} names no GKE cluster.", "Set its `cluster`.")
        return
    if wanted.region != account.region:
        yield refused(f"`region` is {wanted.region}, but the cluster is in {account.region}.", "Leave `region` out.")
    cluster = read_cluster(api)
    if cluster.autopilot.enabled:
        cause = f"`account` {wanted.account} names an Autopilot cluster, whose pools only Google manages."
        yield refused(cause, "Use a Standard cluster.")
    if (channel := release_channel_of(cluster)) and not spec.auto_upgrade:
        cause = f"`autoUpgrade` cannot be off: GKE keeps it on for a cluster in the {channel} release channel."
        yield refused(cause, "Set it to true and delay upgrades with a maintenance exclusion, or leave the channel.")


def _is_tag_text(text: str) -> bool:
    return len(text) <= 63 and text == text.lower() and re.fullmatch(r"[-\w]*", text) is not None


def _labels_and_tags(spec: GroupSpec) -> Blockers:
    for key in spec.labels:
        if key in _GKE_LABELS or _KUBERNETES_LABEL.fullmatch(key):
            yield refused(f"`labels` has {key}, which only GKE or Kubernetes may set.", "Use a key of your own.")
    for (key, effect), times in Counter((taint.key, taint.effect) for taint in spec.taints).items():
        if times > 1:
            yield refused(f"`taints` has {key} with {effect} more than once.", "Keep one.")
    for key, value in spec.tags.items():
        if not (key[:1].isalpha() and _is_tag_text(key) and _is_tag_text(value)) or key.startswith("goog-"):
            way_out = "Use up to 63 lowercase letters, digits, - and _. A key begins with a letter, and not with goog-."
            yield refused(f"`tags` has {key}={value}, which is not a valid Google Cloud label.", way_out)


def _disk(wanted: PoolSpec) -> Blockers:
    disk = wanted.spec.disk
    if disk.size_gb and disk.size_gb < _MIN_DISK_GB:
        yield refused(f"`disk.sizeGb` is {disk.size_gb}, which is too small for GKE.", f"Use {_MIN_DISK_GB} or more.")
    machine = wanted.machine_types[0].name if wanted.machine_types else "A GKE node"
    allowed = next((types for series, types in _DISK_TYPES_BY_SERIES if machine.startswith(series)), _DISK_TYPES)
    if disk.type and disk.type.lower() not in allowed:
        yield refused(f"{machine} does not boot from `disk.type` {disk.type}.", f"Use {' or '.join(allowed)}.")


def _software(wanted: PoolSpec) -> Blockers:
    spec, version = wanted.spec, wanted.spec.driver.version
    if spec.image and spec.image.upper() not in (COS, UBUNTU):
        yield refused(f"`image` {spec.image} is not one of GKE's Linux images.", f"Use {COS} or {UBUNTU}.")
    if spec.image.upper() == COS and wanted.gpu and spec.driver.owner is DriverOwner.GPU_OPERATOR:
        way_out = f"Use {UBUNTU}, or run Google's driver installer yourself with `driver.owner: self`."
        yield refused(f"The GPU Operator cannot install a driver on `image` {COS}.", way_out)
    if version and (not wanted.cloud_owns_driver or (wanted.machine_types and not wanted.gpu)):
        yield refused("`driver.version` is set, but GKE installs no driver on this group.", "Leave it out.")
    elif version and version.lower() not in ("default", "latest"):
        way_out = "Use one of those, or pin the version in the GPU Operator with `driver.owner: gpu-operator`."
        yield refused(f"`driver.version` is {version}, but GKE installs only `default` or `latest`.", way_out)


def _gcp_options(spec: GroupSpec) -> Blockers:
    options = spec.gcp
    if options.service_account not in ("", "default") and not re.fullmatch(r"[^@\s]+@[^@\s]+", options.service_account):
        yield refused(f"`gcp.serviceAccount` is {options.service_account}.", "Give its whole email address.")
    for key, value in options.metadata.items():
        if _RESERVED_METADATA.fullmatch(key):
            yield refused(f"`gcp.metadata` has {key}, which is reserved by GKE.", "Set nodes up with a DaemonSet.")
        elif not re.fullmatch(r"[-\w]{1,127}", key, re.ASCII) or len(value.encode()) > _MAX_METADATA_BYTES:
            way_out = "A key has up to 127 letters, digits, - and _, and a value up to 32 KB."
            yield refused(f"`gcp.metadata` has {key}, which Compute Engine does not accept.", way_out)


def _reservation(api: Api, wanted: PoolSpec) -> Blockers:
    name, capacity = wanted.spec.reservation, wanted.spec.capacity_type
    if not name:
        return
    if not capacity.is_reserved:
        yield unused_reservation(capacity, "Reserved or CapacityBlock")
    elif not (parts := _RESERVATION.fullmatch(name)):
        yield refused(f"`reservation` is {name}.", "Give its name, or projects/PROJECT/reservations/NAME.")
    else:
        project, found = parts["project"] or api.account.project, {}
        try:
            for zone in wanted.zones:
                path = f"compute/v1/projects/{project}/zones/{zone}/reservations/{parts['name']}"
                with suppress_gone():
                    found[zone] = api.get("compute", path)
        except CloudError as error:
            if error.outcome is CloudErrorKind.NOT_ALLOWED and project != api.account.project:
                return  # A project can use a shared reservation without permission to read it.
            raise
        yield from _reservation_mismatches(wanted, found)


def _reservation_mismatches(wanted: PoolSpec, found: dict[str, Json]) -> Blockers:
    field, by_name = f"`reservation` {wanted.spec.reservation}", wanted.spec.capacity_type is Capacity.CAPACITY_BLOCK
    if (uncovered := [zone for zone in wanted.zones if zone not in found]) and (by_name or not found):
        way_out = f"Set `availabilityZones` to {', '.join(found) or 'its zone, and check its name'}."
        yield refused(f"{field} is not in {', '.join(uncovered)}.", way_out)
    if any(bool(reservation.get("specificReservationRequired")) != by_name for reservation in found.values()):
        if by_name:
            yield refused(f"{field} is consumed automatically, and cannot be named.", "Use `capacityType: Reserved`.")
        else:
            cause = f"{field} can be used only by name, and then GKE does not fall back to on-demand."
            yield refused(cause, "Use `capacityType: CapacityBlock`.")
    details = [reservation.get("specificReservation", {}) for reservation in found.values()]
    reserved_types = {detail.get("instanceProperties", {}).get("machineType") for detail in details}
    for machine in wanted.machine_types[:1]:
        for other in sorted(reserved_types - {None, gce_machine_type(machine.name)}):
            yield refused(f"{field} holds {other}, not {machine.name}.", f"Set `machineTypes: [{other}]`.")
