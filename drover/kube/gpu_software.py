"""Reads the cluster's Kubernetes version, and which GPU operators and device plugins would run on a new node."""

import asyncio
import re

from drover.kube.client import KubeClient
from drover.model.common.enums import Vendor
from drover.plan.groups.drivers import ClusterSoftware

_OPERATORS = {Vendor.NVIDIA: "/apis/nvidia.com/v1/clusterpolicies", Vendor.AMD: "/apis/amd.com/v1alpha1/deviceconfigs"}
_PLUGINS = {Vendor.NVIDIA: r"nvidia.*(device-plugin|dra-driver)", Vendor.AMD: r"(rocm|amd).*device-plugin"}


async def read_gpu_software(client: KubeClient) -> ClusterSoftware:
    version, daemon_sets, operators = await asyncio.gather(
        client.get("/version"),
        client.items("/apis/apps/v1/daemonsets"),
        asyncio.gather(*(client.find(path) for path in _OPERATORS.values())),
    )
    names = [item["metadata"]["name"] for item in daemon_sets]
    pod_specs = (item["spec"]["template"]["spec"] for item in daemon_sets)
    names += [container.get("image", "") for spec in pod_specs for container in spec["containers"]]
    return ClusterSoftware(
        version=version["gitVersion"],
        operators={vendor for vendor, found in zip(_OPERATORS, operators, strict=True) if found and found["items"]},
        device_plugins={vendor for vendor, regex in _PLUGINS.items() if any(re.search(regex, name) for name in names)},
    )
