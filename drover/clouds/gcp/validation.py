"""What GKE would refuse, or would do otherwise than the manifest says."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from drover.clouds.gcp.api import Api, Json, none_if_gone
from drover.clouds.gcp.lifecycle import COS, UBUNTU, cloud_owns_driver
from drover.clouds.gcp.hardware import gce_machine_type
from drover.clouds.gcp.pools import POOL_LABEL, read_cluster, release_channel_of
from drover.model.clouds.pools import CloudError, CloudErrorKind, PoolSpec
from drover.model.common.enums import Capacity, DriverOwner
from drover.model.common.errors import Code
from drover.model.drain.plan import Blocker
from drover.model.groups.spec import GroupSpec

_DISK_TYPES = ("pd-standard", "pd-balanced", "pd-ssd", "hyperdisk-balanced")
_FEWER_DISK_TYPES = (
    (("a3-ultragpu-", "a4-", "a4x-", "g4-", "c4-", "c4a-", "c4d-", "n4-", "n4a-", "n4d-"), ("hyperdisk-balanced",)),
    (("a3-", "g2-", "c3-", "c3d-", "h3-"), ("pd-balanced", "pd-ssd", "hyperdisk-balanced")),
)
_SMALLEST_DISK_GB = 10
_KUBERNETES_LABEL = re.compile(r"(?!(.+\.)?(node|kubelet)\.kubernetes\.io/)(.+\.)?(kubernetes|k8s)\.io/.+")
_GKE_LABELS = (POOL_LABEL, "cloud.google.com/gke-accelerator", "cloud.google.com/gke-spot")
_RESERVATION = re.compile(r"(projects/(?P<project>[-a-z0-9.:]+)/reservations/)?(?P<name>[a-z][-a-z0-9]*)(/[-\w/]+)?")
_RESERVED_METADATA = re.compile(
    r"cluster-(location|name|uid)|(containerd-)?configure-sh|enable-os-login|instance-template|kube-env|user-data"
    r"|gci-(ensure-gke-docker|metrics-enabled|update-strategy)|startup-script|disable-address-manager"
    r"|windows-startup-script-ps1|(common|k8s-node-setup|install-ssh|user-profile)-psm1"
)
_LONGEST_METADATA = 32 * 1024


def validate_pool(api: Api, wanted: PoolSpec) -> list[Blocker]:
    return [
        *_cluster(api, wanted),
        *_marks(wanted.spec),
        *_disk(wanted),
        *_software(wanted),
        *_own_block(wanted.spec),
        *_reservation(api, wanted),
    ]


def _refuse(cause: str, way_out: str) -> Blocker:
    return Blocker(code=Code.FIELD_NOT_ACCEPTED, cause=cause, way_out=way_out)


def _cluster(api: Api, wanted: PoolSpec) -> Iterator[Blocker]:
    account, spec = api.account, wanted.spec
    if not account.cluster:
        cause = f"`account` {wanted.account} names no GKE cluster to make a pool in."
        yield Blocker(code=Code.FIELD_MISSING, cause=cause, way_out="Set the account's `cluster`.")
        return
    if wanted.region != account.region:
        yield _refuse(f"`region` is {wanted.region}, and the cluster is in {account.region}.", "Leave `region` out.")
    cluster = read_cluster(api)
    if cluster.autopilot.enabled:
        cause = f"`account` {wanted.account} names an Autopilot cluster, whose pools only Google manages."
        yield _refuse(cause, "Use a Standard cluster.")
    if (channel := release_channel_of(cluster)) and not spec.auto_upgrade:
        yield _refuse(
            f"`autoUpgrade` cannot be off: GKE keeps it on for a cluster in the {channel} release channel.",
            "Set `autoUpgrade: true` and hold upgrades off with a maintenance exclusion, or leave the channel.",
        )


def _is_tag_text(text: str) -> bool:
    return len(text) <= 63 and text == text.lower() and re.fullmatch(r"[-\w]*", text) is not None


def _marks(spec: GroupSpec) -> Iterator[Blocker]:
    for key in spec.labels:
        if key in _GKE_LABELS or _KUBERNETES_LABEL.fullmatch(key):
            yield _refuse(f"`labels` has {key}, which only GKE or Kubernetes may set.", "Use a key of your own.")
    for (key, effect), times in Counter((taint.key, taint.effect) for taint in spec.taints).items():
        if times > 1:
            yield _refuse(f"`taints` has {key} with {effect} more than once.", "Keep one.")
    for key, value in spec.tags.items():
        if not (key[:1].isalpha() and _is_tag_text(key) and _is_tag_text(value)) or key.startswith("goog-"):
            yield _refuse(
                f"`tags` has {key}={value}, which is no Google Cloud label.",
                "Use up to 63 lowercase letters, digits, - and _. A key begins with a letter, and not with goog-.",
            )


def _disk(wanted: PoolSpec) -> Iterator[Blocker]:
    disk = wanted.spec.disk
    if disk.size_gb and disk.size_gb < _SMALLEST_DISK_GB:
        yield _refuse(f"`disk.sizeGb` is {disk.size_gb}.", f"GKE takes {_SMALLEST_DISK_GB} or more.")
    machine = wanted.machine_types[0].name if wanted.machine_types else "A GKE node"
    taken = next((types for series, types in _FEWER_DISK_TYPES if machine.startswith(series)), _DISK_TYPES)
    if disk.type and disk.type.lower() not in taken:
        yield _refuse(f"{machine} does not boot from `disk.type` {disk.type}.", f"Use {' or '.join(taken)}.")


def _software(wanted: PoolSpec) -> Iterator[Blocker]:
    spec, version = wanted.spec, wanted.spec.driver.version
    if spec.image and spec.image.upper() not in (COS, UBUNTU):
        yield _refuse(f"`image` {spec.image} is not one of GKE's Linux images.", f"Use {COS} or {UBUNTU}.")
    if spec.image.upper() == COS and wanted.gpu and spec.driver.owner is DriverOwner.GPU_OPERATOR:
        yield _refuse(
            f"The GPU Operator cannot install a driver on `image` {COS}.",
            f"Use {UBUNTU}, or run Google's driver installer yourself with `driver.owner: self`.",
        )
    if version and (not cloud_owns_driver(spec) or (wanted.machine_types and not wanted.gpu)):
        yield _refuse("`driver.version` is set, but GKE installs no driver on this group.", "Leave it out.")
    elif version and version.lower() not in ("default", "latest"):
        yield _refuse(
            f"`driver.version` is {version}, and GKE installs only `default` or `latest`.",
            "Use one of those, or pin the version in the GPU Operator with `driver.owner: gpu-operator`.",
        )


def _own_block(spec: GroupSpec) -> Iterator[Blocker]:
    options = spec.gcp
    if options.service_account not in ("", "default") and not re.fullmatch(r"[^@\s]+@[^@\s]+", options.service_account):
        yield _refuse(f"`gcp.serviceAccount` is {options.service_account}.", "Give its whole email address.")
    for key, value in options.metadata.items():
        if _RESERVED_METADATA.fullmatch(key):
            yield _refuse(f"`gcp.metadata` has {key}, which GKE keeps for itself.", "Do that work in a DaemonSet.")
        elif not re.fullmatch(r"[-\w]{1,127}", key, re.ASCII) or len(value.encode()) > _LONGEST_METADATA:
            way_out = "A key has up to 127 letters, digits, - and _, and a value up to 32 KB."
            yield _refuse(f"`gcp.metadata` has {key}, which Compute Engine does not take.", way_out)


def _reservation(api: Api, wanted: PoolSpec) -> Iterator[Blocker]:
    name, capacity = wanted.spec.reservation, wanted.spec.capacity_type
    if not name:
        return
    if not capacity.is_reserved:
        yield _refuse(f"`reservation` has no effect on {capacity}.", "Set `capacityType` to Reserved or CapacityBlock.")
    elif not (parts := _RESERVATION.fullmatch(name)):
        yield _refuse(f"`reservation` is {name}.", "Give its name, or projects/PROJECT/reservations/NAME.")
    else:
        project = parts["project"] or api.account.project
        paths = {z: f"compute/v1/projects/{project}/zones/{z}/reservations/{parts['name']}" for z in wanted.zones}
        try:
            found = {zone: none_if_gone(partial(api.get, "compute", path)) for zone, path in paths.items()}
        except CloudError as error:
            if error.outcome is CloudErrorKind.NOT_ALLOWED and project != api.account.project:
                return  # one may use a shared reservation and not be allowed to read it
            raise
        yield from _misfits(wanted, {zone: reservation for zone, reservation in found.items() if reservation})


def _misfits(wanted: PoolSpec, found: dict[str, Json]) -> Iterator[Blocker]:
    field, by_name = f"`reservation` {wanted.spec.reservation}", wanted.spec.capacity_type is Capacity.CAPACITY_BLOCK
    if (missing := [zone for zone in wanted.zones if zone not in found]) and (by_name or not found):
        way_out = f"Set `availabilityZones` to {', '.join(found) or 'its zone, and check its name'}."
        yield _refuse(f"{field} is not in {', '.join(missing)}.", way_out)
    if any(bool(each.get("specificReservationRequired")) != by_name for each in found.values()):
        if by_name:
            yield _refuse(f"{field} is consumed automatically, and cannot be named.", "Use `capacityType: Reserved`.")
        else:
            cause = f"{field} can be used only by name, and then GKE does not fall back to on-demand."
            yield _refuse(cause, "Use `capacityType: CapacityBlock`.")
    held = {
        each.get("specificReservation", {}).get("instanceProperties", {}).get("machineType") for each in found.values()
    }
    for machine in wanted.machine_types[:1]:
        for other in sorted(held - {None, gce_machine_type(machine.name)}):
            yield _refuse(f"{field} holds {other}, not {machine.name}.", "Pin that one in `machineTypes`.")
