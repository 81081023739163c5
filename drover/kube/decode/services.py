"""Decodes Services and InferencePools."""

from drover.kube.client import Json
from drover.kube.decode.meta import identity_fields
from drover.model.cluster import objects

_GKE_ENDPOINT_GROUPS = "cloud.google.com/neg-status"  # GKE sets this once a load balancer sends straight to the pods.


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
    """Decode either version: `v1alpha2` has a plain selector and one port, and `v1` has `matchLabels` and a list."""
    spec = item.get("spec", {})
    selector = spec.get("selector") or {}
    ports = [port.get("number") for port in spec.get("targetPorts") or ()] or [spec.get("targetPortNumber")]
    labels = selector.get("matchLabels", selector)
    return objects.Service(
        **identity_fields(item), kind="InferencePool", selector=labels, ports=tuple(filter(None, ports))
    )
