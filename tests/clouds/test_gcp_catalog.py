"""Tests how Google Cloud's machine types, prices and quotas are read."""

import math

import pytest

from drover.clouds.gcp.prices import SkuPrices
from drover.lab.clouds.faults import ApiFaultKind
from drover.model.clouds.hardware import MachineType
from drover.model.common.enums import Cloud


@pytest.fixture
async def rig(rig_for):
    return await rig_for(Cloud.GCP)


async def test_gpus_have_the_names_that_they_have_on_every_cloud(rig):
    catalog = await rig.catalog("us-central1")
    assert {machine_type.name: str(machine_type.gpu) for machine_type in catalog.machine_types if machine_type.gpu} == {
        "a3-highgpu-8g": "8 x H100 80 GB",
        "a3-ultragpu-8g": "8 x H200 141 GB",
        "a4-highgpu-8g": "8 x B200 180 GB",
        "a2-highgpu-1g": "1 x A100 40 GB",
        "a2-highgpu-8g": "8 x A100 40 GB",
        "a2-ultragpu-1g": "1 x A100 80 GB",
        "g2-standard-8": "1 x L4 24 GB",
        "g4-standard-12": "1/4 of an RTX-PRO-6000 24 GB",
        "n1-standard-4.t4x1": "1 x T4 16 GB",
    }
    assert [machine_type.name for machine_type in catalog.machine_types if machine_type.architecture == "arm64"] == [
        "t2a-standard-4"
    ]
    assert "attached" in catalog.notes[0]


async def test_without_the_billing_api_there_is_a_note_and_no_price(rig):
    rig.emulator.inject_fault(ApiFaultKind.DENY, "cloudbilling.skus.list")
    catalog = await rig.catalog("us-central1")
    assert {(machine_type.on_demand_price, machine_type.spot_price) for machine_type in catalog.machine_types} == {
        (None, None)
    }
    assert "Cloud Billing" in catalog.notes[-1]


@pytest.mark.parametrize(
    ("rates", "facts", "price"),
    [
        ([("Core", 2), ("Ram", 1)], {}, 12),
        ([("Core", 2)], {}, None),
        ([("Core", 2), ("Core", 3), ("Ram", 1)], {}, None),
        ([("Core", 2), ("Ram", 1)], {"shared_cpu": "True"}, None),
        ([("Core", 2), ("Ram", 1)], {"local_ssds": "1"}, None),
    ],
)
def test_a_price_needs_exactly_one_rate_for_each_part(rates, facts, price):
    skus = [
        {
            "description": f"C3 Instance {part} running in Sao Paulo",
            "category": {"usageType": "OnDemand"},
            "serviceRegions": ["here"],
            "pricingInfo": [{"pricingExpression": {"usageUnit": "h", "tieredRates": [{"unitPrice": {"units": rate}}]}}],
        }
        for part, rate in rates
    ]
    priced = SkuPrices(skus, "here").add_prices(
        MachineType(name="c3-standard-2", cpus=2, memory_gib=8, cloud_facts=facts)
    )
    assert (priced.on_demand_price, priced.spot_price) == (price, None)


@pytest.mark.parametrize(
    ("machine", "capacity", "expected"),
    [
        ("a3-highgpu-8g", "OnDemand", {"GPUS_PER_GPU_FAMILY (NVIDIA_H100)": 8}),
        ("a3-highgpu-8g", "Spot", {"PREEMPTIBLE_NVIDIA_H100_GPUS": 8}),
        ("a3-highgpu-8g", "CapacityBlock", {}),
        ("n1-standard-4.t4x1", "OnDemand", {"CPUS": 4, "NVIDIA_T4_GPUS": 1}),
        ("g2-standard-8", "Spot", {"NVIDIA_L4_GPUS": 1}),
        ("t2a-standard-4", "OnDemand", {"T2A_CPUS": 4}),
    ],
)
async def test_a_machine_draws_on_the_quotas_of_its_kind(rig, machine, capacity, expected):
    rig.conditions.limits["PREEMPTIBLE_NVIDIA_L4_GPUS"] = 0
    quotas = await rig.quotas(await rig.wanted(types=[machine], capacityType=capacity))
    assert {quota.name: quota.per_machine for quota in quotas} == expected


async def test_a_quota_of_zero_is_shown_and_one_that_cannot_be_read_is_not(rig):
    wanted = await rig.wanted()
    rig.conditions.limits[rig.api.offers[0].quota] = 0
    assert [quota.limit for quota in await rig.quotas(wanted)] == [0]
    rig.emulator.inject_fault(ApiFaultKind.DENY, "cloudquotas.quotaInfos.get", times=math.inf)
    assert await rig.quotas(wanted) == []
