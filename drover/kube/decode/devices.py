"""Decodes the objects of `resource.k8s.io/v1`, the quotas on them, and a pod's requests for devices."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from drover.kube.client import Json
from drover.kube.decode.meta import identity_fields
from drover.kube.quantities import parse_resources
from drover.model.cluster import devices, objects
from drover.model.cluster.devices import GPU_FRACTION, GPU_FRACTION_CARDS, GPU_MEMORY
from drover.model.cluster.dra import ClaimTemplate, DeviceClass, ResourceClaim, ResourceSlice
from drover.model.cluster.quantities import parse_quantity

_MOST_CARDS = 1024
_PLAIN_TYPES = ("bool", "int", "string")


def decode_pod_claims(spec: Json) -> tuple[devices.PodResourceClaim, ...]:
    return tuple(
        devices.PodResourceClaim(
            name=claim["name"],
            template=claim.get("resourceClaimTemplateName", ""),
            claim=claim.get("resourceClaimName", ""),
        )
        for claim in spec.get("resourceClaims") or ()
    )


def decode_gpu_share(annotations: Mapping[str, str]) -> devices.GpuShare | None:
    """Return the share of a GPU that a pod requests from the KAI scheduler, or None if KAI would reject the values."""
    if GPU_FRACTION not in annotations and GPU_MEMORY not in annotations:
        return None
    try:
        fraction, memory = float(annotations.get(GPU_FRACTION, 0)), int(annotations.get(GPU_MEMORY, 0))
        cards = int(annotations.get(GPU_FRACTION_CARDS, 1))
    except ValueError:
        return None
    if not 0 < cards <= _MOST_CARDS:
        return None
    if 0 < fraction <= 1:
        return devices.GpuShare(fraction=fraction, cards=cards)
    return devices.GpuShare(memory_mib=memory, cards=cards) if 0 < memory < 2**63 else None


def decode_claim_template(item: Json) -> ClaimTemplate:
    return ClaimTemplate(**identity_fields(item), **_claim_requests(item["spec"].get("spec") or {}))


def decode_resource_claim(item: Json) -> ResourceClaim:
    status = item.get("status") or {}
    allocation, consumers = status.get("allocation"), status.get("reservedFor") or ()
    pods = frozenset(user["uid"] for user in consumers if user["resource"] == "pods" and not user.get("apiGroup"))
    allocated: dict[str, dict[str, int]] = {}
    for result in (allocation or {}).get("devices", {}).get("results") or ():
        if not result.get("adminAccess"):
            taken = allocated.setdefault(f"{result['driver']}/{result['pool']}/{result['device']}", {})
            for name, amount in (result.get("consumedCapacity") or {}).items():
                name = _full_name(name, result["driver"])
                taken[name] = taken.get(name, 0) + _amount(amount)
    terms = _node_terms(allocation or {})
    return ResourceClaim(
        **identity_fields(item),
        **_claim_requests(item.get("spec") or {}),
        allocated=allocation is not None,
        devices=allocated,
        node=_only_node(terms),
        node_terms=terms,
        pods=pods,
        has_other_consumer=allocation is not None and (not pods or len(pods) < len(consumers)),
    )


def decode_resource_slice(item: Json) -> ResourceSlice:
    spec = item["spec"]
    by_node: defaultdict[str, list[devices.Device]] = defaultdict(list)
    for device in spec.get("devices") or ():
        where = device if spec.get("perDeviceNodeSelection") else spec
        by_node[where.get("nodeName", "")].append(_device(device, spec, where))
    return ResourceSlice(
        **identity_fields(item),
        pool=f"{spec['driver']}/{spec['pool']['name']}",
        generation=spec["pool"].get("generation", 0),
        devices=dict(by_node),
        counters=_counters(spec.get("sharedCounters"), "name"),
    )


def decode_device_class(item: Json) -> DeviceClass:
    spec = item.get("spec") or {}
    selectors = tuple(selector.get("cel", {}).get("expression", "") for selector in spec.get("selectors") or ())
    resource = spec.get("extendedResourceName", "")
    return DeviceClass(**identity_fields(item), selectors=selectors, extended_resource=resource)


def _claim_requests(claim_spec: Json) -> dict[str, Any]:
    wanted = claim_spec.get("devices") or {}
    return {"requests": wanted.get("requests") or (), "constraints": wanted.get("constraints") or ()}


def _device(device: Json, slice_spec: Json, where: Json) -> devices.Device:
    driver = slice_spec["driver"]
    attributes = {_full_name(name, driver): value for name, value in (device.get("attributes") or {}).items()}
    capacity = {_full_name(name, driver): value for name, value in (device.get("capacity") or {}).items()}
    defaults = {name: (value.get("requestPolicy") or {}).get("default") for name, value in capacity.items()}
    return devices.Device(
        driver=driver,
        pool=slice_spec["pool"]["name"],
        name=device["name"],
        attributes={name: value[kind] for name, value in attributes.items() for kind in _PLAIN_TYPES if kind in value},
        versions={name: value["version"] for name, value in attributes.items() if "version" in value},
        capacity={name: _amount(value["value"]) for name, value in capacity.items()},
        taints=tuple(device.get("taints") or ()),
        node_terms=_node_terms(where),
        counters=_counters(device.get("consumesCounters"), "counterSet"),
        shareable=bool(device.get("allowMultipleAllocations")),
        default_share={name: _amount(default) for name, default in defaults.items() if default is not None},
    )


def _counters(counter_sets: list[Json] | None, name_field: str) -> dict[str, int]:
    return {
        f"{counter_set[name_field]}/{name}": _amount(counter["value"])
        for counter_set in counter_sets or ()
        for name, counter in (counter_set.get("counters") or {}).items()
    }


def _node_terms(holder: Json) -> tuple[Json, ...]:
    return tuple((holder.get("nodeSelector") or {}).get("nodeSelectorTerms") or ())


def _only_node(terms: tuple[Json, ...]) -> str:
    """Return the one node that the terms name, if any. The scheduler ties a claim to its devices' node in this way."""
    fields = (terms[0].get("matchFields") or ()) if len(terms) == 1 else ()
    names = (field["values"] for field in fields if field["key"] == "metadata.name" and field["operator"] == "In")
    return next((values[0] for values in names if len(values) == 1), "")


def _full_name(name: str, driver: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def _amount(quantity: object) -> int:
    return math.ceil(parse_quantity(str(quantity)))


def decode_quota(item: Json) -> objects.ResourceQuota:
    hard, used = (parse_resources(item.get("status", {}).get(part)) for part in ("hard", "used"))
    left = {name: limit - used[name] for name, limit in hard.items() if ".resource.k8s.io" in name}
    return objects.ResourceQuota(**identity_fields(item), left_for_claims=left)
