"""Tests which hardware the group planners choose, and which manifests they refuse."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.clouds.hardware import Catalog, Gpu, GpuName, MachineType
from drover.model.clouds.pools import CloudGpuSoftware, CloudTraits, HostedCluster
from drover.model.common.enums import Capacity, Cloud, DriverOwner, Vendor
from drover.model.common.errors import Code
from drover.model.groups.results import QuotaNeed
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupStatus, ResizeLock
from drover.plan.groups import validation
from drover.plan.groups.drivers import ClusterSoftware, driver_blockers, version_blockers
from drover.plan.groups.machine_types import choose_machine_types
from drover.plan.views.accelerators import describe_accelerators
from tests.support.fakes.fleet import OPERATION
from tests.support.groups import gpus

MANY = CloudTraits(
    title="Cloud",
    service="CKS",
    name_pattern="[a-z]+",
    name_rule="letters",
    capacity_types=(Capacity.ON_DEMAND, Capacity.SPOT, Capacity.RESERVED),
    many_machine_types=True,
    has_zones=True,
    reads_quota=True,
    repeats_are_safe=True,
    unsupported_fields={"disk.type": "it has one"},
)
ONE = replace(MANY, many_machine_types=False)


def machine(name, model=None, count=8, price=None, zones="ab", vendor="nvidia", share=1, memory=80, **more):
    gpu = model and Gpu(vendor=vendor, model=model, count=count, share=share, memory_gib=memory)
    return MachineType(name=name, gpu=gpu, cpus=8, memory_gib=8, zones=list(zones), on_demand_price=price, **more)


def catalog(*types):
    return Catalog(provider=Cloud.AWS, region="r", read_at=datetime.now(UTC), machine_types=types)


SOLD = catalog(
    machine("unpriced", "H100"),
    machine("dear", "H100", price=60, spot_price=10),
    machine("cheap", "H100", price=50, spot_price=20),
    machine("cheapest", "H100", price=40, zones="a"),
    machine("single", "H100", 1, 7),
    machine("a40", "A100", price=20, memory=40),
    machine("a80", "A100", price=30),
    machine("rare", "H200", zones="bc"),
    machine("g6f.large", "L4", 1, share=0.125),
    machine("green", "X1"),
    machine("red", "X1", vendor="amd"),
    machine("plain"),
)


def choose(traits=MANY, sold=SOLD, **fields):
    return choose_machine_types(GroupSpec.model_validate(fields), sold, traits, ["a", "b"])


def codes(blockers):
    return [blocker.code for blocker in blockers]


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("h100", GpuName("H100")),
        (" NVIDIA-H100 ", GpuName("H100", Vendor.NVIDIA)),
        ("H100 (80 GB SXM5)", GpuName("H100", None, 80)),
        ("NVIDIA-A100-SXM4-40GB", GpuName("A100", Vendor.NVIDIA, 40)),
        ("nvidia-tesla-t4", GpuName("T4", Vendor.NVIDIA)),
        ("AMD Instinct MI300X", GpuName("MI300X", Vendor.AMD)),
        ("Radeon Pro V520", GpuName("V520")),
        ("rtx pro 6000", GpuName("RTX-PRO-6000")),
        ("GB200", GpuName("GB200")),
    ],
)
def test_a_gpus_name_is_read_however_it_is_spelt(typed, name):
    assert GpuName.parse(typed) == name


@pytest.mark.parametrize(
    ("traits", "fields", "names"),
    [
        (MANY, {"accelerator": gpus()}, ["cheap", "dear", "unpriced"]),
        (MANY, {"accelerator": gpus(), "capacityType": "Spot"}, ["dear", "cheap", "unpriced"]),
        (MANY, {"accelerator": gpus(), "capacityType": "Reserved"}, ["cheap"]),
        (ONE, {"accelerator": gpus(), "availabilityZones": "R-A"}, ["cheapest"]),
        (MANY, {"accelerator": gpus("A100")}, ["a40"]),
        (MANY, {"accelerator": gpus("A100-80GB")}, ["a80"]),
        (MANY, {"accelerator": gpus("X1", vendor="amd")}, ["red"]),
        (MANY, {"accelerator": gpus(), "machineTypes": ["DEAR", "cheap", "dear"]}, ["cheap", "dear"]),
        (ONE, {"machineTypes": "g6f.large"}, ["g6f.large"]),
        (ONE, {"machineTypes": "plain"}, ["plain"]),
    ],
)
def test_the_machines_are_chosen_cheapest_first(traits, fields, names):
    choice = choose(traits, **fields)
    assert ([offer.name for offer in choice.machine_types], choice.blockers) == (names, [])


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({}, Code.FIELD_MISSING, "names no hardware"),
        ({"accelerator": gpus("H200")}, Code.ACCELERATOR_UNAVAILABLE, "It is sold in b, c"),
        ({"machineTypes": "rare"}, Code.ACCELERATOR_UNAVAILABLE, "rare is not sold in a (the cluster's"),
        ({"accelerator": gpus("V100")}, Code.UNKNOWN_ACCELERATOR, "Sold there: A100, H100, H200, X1."),
        ({"accelerator": gpus(vendor="amd")}, Code.UNKNOWN_ACCELERATOR, "It comes as nvidia-H100-80GB."),
        ({"accelerator": gpus(count=4)}, Code.UNKNOWN_GPU_COUNT, "can be 1, 8."),
        ({"accelerator": gpus("X1")}, Code.AMBIGUOUS_ACCELERATOR, "Set `accelerator.gpu.vendor`."),
        ({"accelerator": gpus("L4", 1)}, Code.FRACTIONAL_GPU, "only in fractions, as g6f.large"),
        ({"accelerator": gpus("L4", 1), "machineTypes": "g6f.large"}, Code.FRACTIONAL_GPU, "1/8 of an L4"),
        ({"accelerator": gpus(), "machineTypes": "single"}, Code.MACHINE_MISMATCH, "single has 1 x H100"),
        ({"accelerator": gpus(), "machineTypes": "a40, dear"}, Code.MACHINE_MISMATCH, "a40 has 8 x A100"),
        ({"accelerator": gpus("A100"), "machineTypes": "a40, a80"}, Code.MACHINE_MISMATCH, "all alike"),
        ({"machineTypes": "deer"}, Code.UNKNOWN_MACHINE_TYPE, "Did you mean dear?"),
        ({"machineTypes": "dear", "availabilityZones": "z"}, Code.UNKNOWN_ZONE, "It has a, b, c."),
    ],
)
def test_unavailable_hardware_is_refused_with_what_to_change(fields, code, words):
    [blocker] = choose(**fields).blockers
    assert (blocker.code, words in f"{blocker.cause} {blocker.way_out}") == (code, True), blocker


def test_no_hardware_error_hides_another():
    assert codes(choose(ONE, machineTypes="dear, rare, deer", availabilityZones="a, z").blockers) == [
        Code.UNKNOWN_ZONE,
        Code.UNKNOWN_MACHINE_TYPE,
        Code.TOO_MANY_MACHINE_TYPES,
        Code.MACHINE_MISMATCH,
        Code.ACCELERATOR_UNAVAILABLE,
    ]


def test_sold_out_hardware_refuses_only_a_group_that_needs_a_machine_now():
    sold = catalog(machine("gone", "H100", in_stock=False, in_stock_in=["west"]))
    [blocker] = choose(sold=sold, accelerator=gpus(), minNodes=1).blockers
    assert (blocker.code, "It is in stock in: west." in blocker.way_out) == (Code.ACCELERATOR_UNAVAILABLE, True)
    waiting = choose(sold=sold, accelerator=gpus())
    assert (waiting.blockers, len(waiting.warnings)) == ([], 1)


_SHAPES = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["H100", "H100", "L4", None]),
        "count": st.sampled_from([1, 8]),
        "price": st.none() | st.integers(1, 5),
        "zones": st.sampled_from(["a", "ab", "abc", "bc"]),
        "share": st.sampled_from([1, 1, 0.5]),
        "memory": st.sampled_from([40, 80]),
    }
)


@given(st.lists(_SHAPES, min_size=4, max_size=12), st.sampled_from([ONE, MANY]))
def test_a_choice_is_refused_only_if_nothing_fits_and_begins_with_the_cheapest_that_does(shapes, traits):
    types = [machine(f"m{number}", **shape) for number, shape in enumerate(shapes)]
    fitting = [
        offer
        for offer, shape in zip(types, shapes, strict=True)
        if (shape["model"], shape["count"], shape["share"]) == ("H100", 8, 1) and "ab" in shape["zones"]
    ]
    choice = choose(traits, catalog(*types), accelerator=gpus())
    assert bool(choice.blockers) != bool(fitting)
    if fitting:
        prices = [offer.on_demand_price or 99 for offer in choice.machine_types]
        assert (prices, prices[0]) == (sorted(prices), min(offer.on_demand_price or 99 for offer in fitting))
        assert all(offer in fitting and offer.gpu == choice.machine_types[0].gpu for offer in choice.machine_types)
        assert traits.many_machine_types or len(prices) == 1


def test_every_field_that_a_cloud_does_not_accept_is_found_in_one_pass():
    labels = dict.fromkeys(("gpu-drover.io/group", "node-role.kubernetes.io/gpu", "node.kubernetes.io/fine"), "x")
    fields = {"capacityType": "CapacityBlock", "disk": {"type": "ssd"}, "gcp": {"scopes": "a"}, "labels": labels}
    fields["taints"] = ["a=1:NoSchedule", "a=2:NoSchedule", "a:NoExecute"]
    found = list(validation.creation_blockers("h100", GroupSpec.model_validate(fields), Cloud.AWS, MANY))
    assert codes(found) == [Code.NAME_NOT_ACCEPTED, Code.CAPACITY_TYPE_NOT_OFFERED, *[Code.FIELD_NOT_ACCEPTED] * 5]
    assert [blocker.cause.split()[0] for blocker in found[2:]] == [
        "`disk.type`",
        "`gcp`",
        "`labels`",
        "`labels`",
        "`taints`",
    ]


@pytest.mark.parametrize(
    ("fields", "code"),
    [({"capacityType": "Reserved"}, Code.FIELD_MISSING), ({"reservation": "r"}, Code.FIELD_NOT_ACCEPTED)],
)
def test_a_reservation_and_its_capacity_type_need_each_other(fields, code):
    assert codes(validation.creation_blockers("a", GroupSpec.model_validate(fields), Cloud.AWS, MANY)) == [code]


@pytest.mark.parametrize(
    ("owner", "installs", "software", "refused"),
    [
        (None, (True, True), {}, False),
        (None, (False, False), {"operators": [Vendor.NVIDIA]}, True),
        (DriverOwner.CLOUD, (True, False), {"device_plugins": [Vendor.AMD]}, True),
        (DriverOwner.CLOUD, (True, False), {"device_plugins": [Vendor.NVIDIA]}, False),
        (DriverOwner.GPU_OPERATOR, (True, True), {"operators": [Vendor.AMD]}, True),
        (DriverOwner.GPU_OPERATOR, (False, False), {"operators": [Vendor.NVIDIA]}, False),
        (DriverOwner.SELF, (False, False), {}, False),
    ],
)
def test_someone_must_install_the_driver_and_the_device_plugin(owner, installs, software, refused):
    found = driver_blockers(
        Vendor.NVIDIA, owner, MANY, CloudGpuSoftware(*installs), ClusterSoftware("v1.34.0", **software)
    )
    assert codes(found) == [Code.DRIVER_OWNER_MISSING] * refused


@pytest.mark.parametrize(("version", "refused"), [("v1.9.11", True), ("v1.30.0-eks-1", False), ("v1.100.0", False)])
def test_kubernetes_versions_compare_as_numbers(version, refused):
    assert codes(version_blockers(ClusterSoftware(version), "1.30")) == [Code.KUBERNETES_TOO_OLD] * refused


@pytest.mark.parametrize(
    ("used", "least", "most", "found"),
    [(4, 2, 2, (0, 0)), (4, 2, 3, (0, 1)), (5, 2, 3, (1, 0)), (13, 0, 3, (1, 0)), (20, 0, 0, (0, 0))],
)
def test_quota_refuses_below_the_minimum_and_warns_below_the_maximum(used, least, most, found):
    quota = QuotaNeed(name="P", unit="vCPUs", limit=20, used=used, per_machine=8, way_out="Ask.")
    assert tuple(map(len, validation.check_quotas([quota], least, most))) == found


def test_a_groups_kind_does_not_change_while_its_size_does():
    spec = GroupSpec.model_validate({"nodeSelector": {"a": "b"}})
    status = GroupStatus(applied=spec, complete=True, sizing=ResizeLock(operation=OPERATION, target=1))
    managed = GroupSpec.model_validate({**spec.non_default_fields(), "kind": "managed"})
    changes, blockers = validation.check_changes(Group(name="g", uid="g", spec=spec, status=status), managed)
    assert (list(map(str, changes)), codes(blockers)) == (["kind customer -> managed"], [Code.GROUP_BUSY])


def test_a_catalog_is_shown_by_device_and_an_unknown_price_is_never_guessed():
    [h100], [h200] = describe_accelerators(SOLD, "nvidia-h100"), describe_accelerators(SOLD, "h200")
    assert (h100.counts, h100.lowest_on_demand_price, h100.lowest_spot_price) == ([1, 8], 7, 10)
    assert (h200.lowest_on_demand_price, h200.lowest_spot_price) == (None, None)
    assert [view.memory_gib for view in describe_accelerators(SOLD, "A100")] == [40, 80]


@pytest.mark.parametrize(
    ("host", "warned"),
    [
        *(
            (host, False)
            for host in ("10.96.0.1", "100.64.0.1", "198.19.0.1", "240.0.0.1", "34.118.224.1", "[fd00::1]")
        ),
        *((host, False) for host in ("localhost", "kubernetes.default.svc", "OURS.example.test")),
        *((host, True) for host in ("theirs.example.test", "10.example.test", "100.20.0.1")),
    ],
)
def test_only_a_public_address_shows_that_an_account_has_another_cluster(host, warned):
    hosted = HostedCluster(zones=[], address="ours.example.test")
    assert bool(validation.cluster_mismatch_warning("prod", hosted, f"https://{host}:443")) == warned
