"""Tests device allocation for a claim: CEL selectors, counts, alternatives, constraints and partitions."""

import pytest

from drover.kube.decode.devices import decode_resource_slice
from drover.model.cluster.fleet import Fleet
from drover.plan.scheduling.device_allocation import DeviceInventory, UnallocatableError, allocate_devices
from drover.plan.scheduling.device_selectors import SelectorResult, evaluate_selector
from tests.support.fakes.devices import CLASSES, request, slice_manifest, slice_of, template

CARD = slice_of("n").devices["n"][0]
ATTRIBUTES, CAPACITY = "device.attributes['gpu.nvidia.com']", 'device.capacity["gpu.nvidia.com"]'
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        (f"{ATTRIBUTES}.productName.lowerAscii().matches('^.*h100.*$')", SelectorResult.YES),
        (f"{ATTRIBUTES}.productName.contains('A100')", SelectorResult.NO),
        (f"{ATTRIBUTES}.architecture in ['Ampere', 'Hopper']", SelectorResult.YES),
        (f"{CAPACITY}.memory.compareTo(quantity('40Gi')) >= 0", SelectorResult.YES),
        (f"{CAPACITY}.memory.isGreaterThan(quantity('80Gi'))", SelectorResult.NO),
        (f"{CAPACITY}.memory == quantity('81559Mi')", SelectorResult.YES),
        (f"{ATTRIBUTES}.driverVersion.isLessThan(semver('570.100.0'))", SelectorResult.YES),
        (f"{ATTRIBUTES}.driverVersion.isGreaterThan(semver('570.86.15-rc.1'))", SelectorResult.YES),
        (f"{ATTRIBUTES}.cudaComputeCapability.major() >= 10", SelectorResult.NO),
        ("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0000:00'", SelectorResult.YES),
        ("has(device.attributes['other.example.com'].model)", SelectorResult.NO),
        (f"cel.bind(a, {ATTRIBUTES}, cel.bind(b, 'x,)', a.type == 'gpu' && b != a.brand))", SelectorResult.YES),
        (f"{ATTRIBUTES}.?profile.orValue('none') == 'none' && {ATTRIBUTES}.?type.hasValue()", SelectorResult.YES),
        (f"{ATTRIBUTES}.exists(name, name.startsWith('arch'))", SelectorResult.YES),
        (f"{ATTRIBUTES}.profile == '1g.10gb'", SelectorResult.FAILS),
        (f"{ATTRIBUTES}.type == 'mig' && {ATTRIBUTES}.profile == '1g.10gb'", SelectorResult.NO),
        *((unknown, SelectorResult.UNKNOWN) for unknown in ("isIP(device.driver)", "1 +", "", "))", "device.driver")),
    ],
)
def test_device_selectors_are_evaluated(expression, answer):
    assert evaluate_selector(expression, CARD) is answer


def allocated(requests, *, taken=(), manifest=None, models=(), **devices):
    """Return the names of the allocated devices, or the reason that there are none."""
    fleet = Fleet([*CLASSES, decode_resource_slice(manifest or slice_manifest("n"))])
    stock = DeviceInventory(fleet.dra.devices_on("n"))
    for number in taken:
        stock = stock.with_allocated(stock.devices[number], {})
    try:
        left = allocate_devices(fleet.dra, [template("t", requests=requests, **devices)], stock, models)
    except UnallocatableError as refusal:
        return str(refusal)
    return [device.name for device in stock.devices if device.id in left.taken - stock.taken]


def selecting(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


def test_a_count_takes_free_devices():
    assert allocated([request("a", 2)], taken=[0]) == ["gpu-1", "gpu-2"]
    assert allocated([request("a", 4), request("b", 4)], taken=[0]) == "too few free devices for its claim"
    assert allocated([request("a", 1, "mig.nvidia.com")]) == "no device that its claim selects"
    assert allocated([request("a", 1, "other")]) == "DeviceClass other does not exist"


def test_allocation_mode_all_needs_every_selected_device_free_and_at_least_one():
    assert len(allocated([request("a", 0, allocationMode="All")])) == 8
    assert allocated([request("a", 0, allocationMode="All")], taken=[7]) == "too few free devices for its claim"
    assert allocated([request("a", 0, "mig.nvidia.com", allocationMode="All")]) == "no device that its claim selects"


def test_admin_access_allocates_nothing_and_ignores_other_claims():
    assert allocated([request("a", 0, allocationMode="All", adminAccess=True)], taken=range(8)) == []


def test_the_first_alternative_that_fits_is_taken():
    options = [{"name": f"o{count}", "deviceClassName": "gpu.nvidia.com", "count": count} for count in (4, 2)]
    assert len(allocated([{"name": "a", "firstAvailable": options}])) == 4
    assert len(allocated([{"name": "a", "firstAvailable": options}], taken=range(5))) == 2


def test_an_early_request_leaves_the_only_device_of_a_later_one():
    picky = request("b", **selecting(f"{ATTRIBUTES}.uuid == '{CARD.attribute('uuid')}'"))
    assert allocated([request("a"), picky]) == ["gpu-0", "gpu-1"]


def test_attribute_constraints_limit_which_devices_are_allocated():
    same, distinct = [{"matchAttribute": PCIE_ROOT}], [{"distinctAttribute": PCIE_ROOT}]
    assert allocated([request("a", 2)], taken=[0], constraints=same) == ["gpu-2", "gpu-3"]
    assert "too few" in allocated([request("a", 2)], taken=[0, 2, 4, 6], constraints=same)
    assert allocated([request("a", 2)], constraints=distinct) == ["gpu-0", "gpu-2"]
    only_the_first = [{"matchAttribute": PCIE_ROOT, "requests": ["a"]}]
    assert len(allocated([request("a", 2), request("b", 3)], constraints=only_the_first)) == 5


def test_an_unknown_selector_accepts_only_the_model_that_the_pod_has():
    unknown = [request("a", **selecting("!isIP(device.driver)"))]
    assert allocated(unknown, models=[CARD.model]) == ["gpu-0"]
    assert "cannot evaluate" in allocated(unknown, models=["another"])


def test_a_tainted_device_needs_a_toleration():
    manifest = slice_manifest("n", cards=1)
    manifest["spec"]["devices"][0]["taints"] = [{"key": "xid", "effect": "NoSchedule"}]
    assert "no device" in allocated([request("a")], manifest=manifest)
    assert allocated([request("a", tolerations=[{"key": "xid", "operator": "Exists"}])], manifest=manifest) == ["gpu-0"]


def test_partitions_of_one_gpu_draw_on_its_counters():
    manifest, whole = slice_manifest("n", 1, "dra-mig"), slice_manifest("n", 1)["spec"]["devices"]
    manifest["spec"]["devices"] += whole
    manifest["spec"]["sharedCounters"] = [{"name": "card", "counters": {"memory": {"value": "80Gi"}}}]
    for device, memory in zip(manifest["spec"]["devices"], ("40Gi", "40Gi", "80Gi"), strict=True):
        device["consumesCounters"] = [{"counterSet": "card", "counters": {"memory": {"value": memory}}}]
    assert len(allocated([request("a", 2, "mig.nvidia.com")], manifest=manifest)) == 2
    assert "too few" in allocated([request("a")], manifest=manifest, taken=[0])


def test_a_shareable_device_serves_requests_up_to_its_capacity():
    manifest = slice_manifest("n", cards=1)
    manifest["spec"]["devices"][0]["allowMultipleAllocations"] = True
    thirds = [request(name, capacity={"requests": {"memory": "30Gi"}}) for name in "abc"]
    assert allocated(thirds[:2], manifest=manifest) == ["gpu-0"]
    assert "too few" in allocated(thirds, manifest=manifest)
