"""Decodes PDBs, Services, InferencePools, volumes, namespaces and quotas."""

from drover.kube.client import Json
from drover.kube.decode.host_paths import is_declared_cache, normalise_path
from drover.kube.decode.meta import controller_of, find_condition, identity_fields
from drover.kube.quantities import parse_resources
from drover.model.cluster import objects
from drover.model.common.marks import HOSTNAME

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_GKE_ENDPOINT_GROUPS = "cloud.google.com/neg-status"  # GKE sets this once a load balancer sends straight to the pods.
_ONE_NODE_SUFFIXES = (HOSTNAME, "/node", "/nodename", "/nodeid", "/hostname")


def decode_pdb(item: Json) -> objects.Pdb:
    status = item.get("status", {})
    is_current = status.get("observedGeneration", 0) >= item["metadata"].get("generation", 1)
    counted = is_current and status.get("expectedPods")
    allowing = find_condition(item, "DisruptionAllowed")
    return objects.Pdb(
        **identity_fields(item),
        selector=item["spec"].get("selector"),
        max_disruptions=status["expectedPods"] - status.get("desiredHealthy", 0) if counted else None,
        allowed=status.get("disruptionsAllowed", 0),
        healthy=status.get("currentHealthy", 0),
        sync_error=allowing.get("message", "") if allowing.get("reason") == "SyncFailed" else "",
        desired_healthy=status.get("desiredHealthy", 0),
        evicts_unready=item["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


def decode_service(item: Json) -> objects.Service:
    spec, annotations = item["spec"], item["metadata"].get("annotations", {})
    ports = spec.get("ports") or ()
    tcp_ports = (port for port in ports if port.get("protocol", "TCP") == "TCP")
    tcp = {port.get("name", ""): port.get("targetPort") or port["port"] for port in tcp_ports}
    return objects.Service(
        **identity_fields(item),
        selector={} if spec.get("type") == "ExternalName" else spec.get("selector", {}),
        ports=tuple(target for name, target in tcp.items() if "metrics" not in name),
        metrics_ports=tuple(target for name, target in tcp.items() if "metrics" in name),
        has_udp=len(tcp) < len(ports),
        headless=spec.get("clusterIP") == "None",
        ignores_readiness=spec.get("publishNotReadyAddresses", False),
        load_balanced=spec.get("type") == "LoadBalancer" or _GKE_ENDPOINT_GROUPS in annotations,
    )


def decode_inference_pool(item: Json) -> objects.Service:
    """`v1alpha2` has a plain map for its selector and one port; `v1` has `matchLabels` and a list of ports."""
    spec = item.get("spec", {})
    selector = spec.get("selector") or {}
    ports = [port.get("number") for port in spec.get("targetPorts") or ()] or [spec.get("targetPortNumber")]
    labels = selector.get("matchLabels", selector)
    return objects.Service(
        **identity_fields(item), kind="InferencePool", selector=labels, ports=tuple(filter(None, ports))
    )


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


def decode_namespace(item: Json) -> objects.Namespace:
    meta = item["metadata"]
    return objects.Namespace(
        **identity_fields(item), labels=meta.get("labels", {}), terminating="deletionTimestamp" in meta
    )


def decode_quota(item: Json) -> objects.ResourceQuota:
    hard, used = (parse_resources(item.get("status", {}).get(part)) for part in ("hard", "used"))
    left = {name: limit - used[name] for name, limit in hard.items() if ".resource.k8s.io" in name}
    return objects.ResourceQuota(**identity_fields(item), left_for_claims=left)
