"""Decodes PersistentVolumes, their claims and attachments, and the attach limits of nodes."""

from drover.kube.client import Json
from drover.kube.decode.host_paths import is_declared_cache, normalise_path
from drover.kube.decode.meta import controller_of, identity_fields
from drover.model.cluster import objects
from drover.model.common.marks import HOSTNAME

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_ONE_NODE_SUFFIXES = (HOSTNAME, "/node", "/nodename", "/nodeid", "/hostname")


def decode_volume_claim(item: Json) -> objects.VolumeClaim:
    modes = set(item["spec"].get("accessModes", ()))
    owner = controller_of(item)
    return objects.VolumeClaim(
        **identity_fields(item),
        volume=item["spec"].get("volumeName", ""),
        shareable=bool(modes & {"ReadWriteMany", "ReadOnlyMany"}),
        ephemeral=owner is not None and owner.kind == "Pod",
        cache=is_declared_cache(item["metadata"].get("annotations", {})),
    )


def decode_volume(item: Json) -> objects.Volume:
    spec, labels = item["spec"], item["metadata"].get("labels", {})
    terms = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms") or ()
    rules = [rule for term in terms for rule in (*term.get("matchExpressions", ()), *term.get("matchFields", ()))]
    fixed = (rule["key"] for rule in rules if rule["operator"] == "In" and len(rule["values"]) == 1)
    on_one_node = len(terms) == 1 and any(key.endswith(_ONE_NODE_SUFFIXES) or key == "metadata.name" for key in fixed)
    on_host, claim = spec.get("local") or spec.get("hostPath") or {}, spec.get("claimRef") or {}
    by_zone_only = all(rule["key"] in _ZONE_LABELS for rule in rules)
    released = item.get("status", {}).get("phase") == "Released"
    return objects.Volume(
        **identity_fields(item),
        node_affinity=terms,
        zones={key: labels[key].split("__") for key in _ZONE_LABELS if key in labels},
        driver=(spec.get("csi") or {}).get("driver", ""),
        local=on_one_node or bool(on_host),
        pinned=on_one_node or (bool(on_host) and not by_zone_only),
        path=normalise_path(on_host["path"]) if on_host else "",
        claim=f"{claim.get('namespace')}/{claim.get('name')}" if claim else "",
        retained=released and spec.get("persistentVolumeReclaimPolicy") == "Retain",
        cache=is_declared_cache(item["metadata"].get("annotations", {})),
    )


def decode_attachment(item: Json) -> objects.VolumeAttachment:
    volume = item["spec"]["source"].get("persistentVolumeName") or item["metadata"]["name"]
    return objects.VolumeAttachment(**identity_fields(item), node=item["spec"]["nodeName"], volume=volume)


def decode_attach_limits(item: Json) -> objects.AttachLimits:
    drivers = item["spec"].get("drivers") or ()
    counts = {driver["name"]: driver.get("allocatable", {}).get("count") for driver in drivers}
    limits = {name: count for name, count in counts.items() if count is not None}
    return objects.AttachLimits(**identity_fields(item), by_driver=limits)
