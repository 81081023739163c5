"""Tests the validation of a manifest's autoscaling fields."""

from datetime import timedelta

import pytest
from pydantic import ValidationError

from drover.model.autoscaling.spec import AutoscalingTimes
from drover.model.clouds.hardware import Catalog
from drover.model.groups.results import GroupPlan
from drover.model.groups.spec import GroupSpec
from drover.plan.autoscaling.gpu_pool_sync import refresh_machine_types
from drover.plan.autoscaling.scopes import why_over_gpu_limit
from drover.plan.autoscaling.validation import accelerator_blockers, autoscaling_blockers, gpu_pool_blockers
from drover.settings import load_settings
from tests.support.fakes.groups import at, fleet_of, gpu_pool, group, machine

POOL = {"gpuPool": {"accelerators": "H100"}, "gpuLimit": 8}


def words(blockers):
    return " | ".join(f"{blocker.code}: {blocker.cause}" for blocker in blockers)


@pytest.mark.parametrize(
    ("written", "scaler"),
    [
        ({}, None),
        ({"autoscaling": True}, "drover"),
        ({"AutoScaling": " On "}, "drover"),
        ({"autoscaling": {}}, "drover"),
        ({"autoscaling": {"Owner": "CLOUD"}}, "cloud"),
        ({"autoscaling": {"enabled": False, "owner": "cloud"}}, None),
        (POOL, "drover"),
        (POOL | {"autoscaling": False}, None),
    ],
)
def test_autoscaling_fields_are_parsed_and_survive_being_stored(written, scaler):
    spec = GroupSpec.model_validate(written)
    assert (spec.scaler, GroupSpec.model_validate(spec.non_default_fields())) == (scaler, spec)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"autoscaling": True, "minNodes": 3, "maxNodes": 2}, "is above maxNodes"),
        ({"autoscaling": "gke"}, "should be true or false"),
        ({"autoscaling": {"idleAfter": "10"}}, "is not a duration"),
        ({"autoscaling": {"idleAfter": "0s"}}, "must be more than 0"),
        ({"gpuLimit": -1}, "greater than or equal to 0"),
        ({"gpuLimit": True}, "whole number"),
        ({"gpuPool": {"accelerators": []}}, "at least 1"),
        ({"gpuPool": {"accelerators": "L4", "capacityTypes": "reserved"}}, "an autoscaled group of its own"),
    ],
)
def test_a_malformed_field_is_refused(written, cause):
    with pytest.raises(ValidationError, match=cause):
        GroupSpec.model_validate(written)


def test_a_group_takes_the_durations_that_it_omits_from_the_settings(environment):
    environment(DROVER_AUTOSCALING='{"idle_after": "5m", "retryAfter": "10s"}')
    own = GroupSpec.model_validate({"autoscaling": {"idleAfter": "1h"}}).autoscaling
    minutes = [duration / timedelta(minutes=1) for _, duration in own.with_defaults(load_settings().autoscaling)]
    assert (minutes, own.with_defaults(AutoscalingTimes()).retry_after) == ([60, 30, 1 / 6], timedelta(minutes=1))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"gpuLimit": 8, "minNodes": 1}, ""),
        ({"gpuLimit": 7}, "OutOfBounds: `gpuLimit` is 7, and one node has 8 GPUs."),
        ({"gpuLimit": 16, "minNodes": 3}, "OutOfBounds: `gpuLimit` is 16, and its `minNodes` of 3 have 24 GPUs."),
        ({"gpuLimit": 8, "hardware": machine(0)}, "the group's nodes have no GPU."),
        ({"gpuLimit": 8, "autoscaling": None}, "it limits autoscaling, which is off."),
        ({"autoscaling": {"owner": "cloud"}}, "only GKE and AKS have an autoscaler of their own."),
        ({"autoscaling": {"owner": "cloud"}, "cloud": "gcp"}, ""),
        ({"autoscaling": {"owner": "cloud", "consolidate": True}, "cloud": "gcp"}, "and `owner` is `cloud`."),
        ({"kind": "managed"}, "for a managed group."),
        ({"nodeSelector": {"a": "b"}}, "for a group by `nodeSelector`."),
        ({"partOf": "nothing", "autoscaling": None}, "there is no GPU pool named nothing."),
    ],
)
def test_autoscaling_that_could_not_work_is_refused(fields, cause):
    made = group(**fields)
    plan = GroupPlan(group="g", action="create", provider=made.status.provider, pool=made.status.pool)
    found = words(autoscaling_blockers(made.spec, plan, None))
    assert (found.endswith(cause), bool(found), "|" in found) == (True, bool(cause), False), found


@pytest.mark.parametrize(
    ("fields", "known", "cause"),
    [
        ({"gpuLimit": None}, None, "FieldMissing"),
        ({"minNodes": 1}, None, "`minNodes` cannot be used"),
        ({"machineTypes": "x"}, None, "it has no fixed machine type"),
        ({"autoscaling": {"owner": "cloud"}}, None, "only Drover can choose"),
        ({}, group(), "Group g is no GPU pool"),
        ({"gpuPool": None}, gpu_pool(machine()), "Group g is a GPU pool"),
    ],
)
def test_a_gpu_pool_that_could_not_work_is_refused(fields, known, cause):
    assert cause in words(gpu_pool_blockers("g", GroupSpec.model_validate(POOL | fields), known))


@pytest.mark.parametrize(
    ("accelerators", "limit", "offered", "cause"),
    [
        ("nvidia-h100, l4", 8, ["l4x1", "h100x8"], ""),
        ("H101", 8, [], "UnknownAccelerator"),
        ("H100, L4", 4, ["l4x1"], "the smallest machine has 8 x H100"),
        ("B200", 8, [], "B200 is not sold in r-a, r-b"),
    ],
)
def test_a_gpu_pool_must_be_able_to_provision_each_of_its_accelerators(accelerators, limit, offered, cause):
    sold = [machine(), machine(1, 1, "L4"), machine(8, 50, "B200", zones=["r-c"]), machine(0)]
    catalog = Catalog(provider="aws", region="r", read_at=at(0), machine_types=sold)
    spec = GroupSpec.model_validate({"gpuPool": {"accelerators": accelerators}, "gpuLimit": limit})
    menu = refresh_machine_types(gpu_pool(machine()).status.menu, spec, catalog)
    found = words(accelerator_blockers(spec, menu, catalog))
    assert ([machine_type.name for machine_type in menu.machine_types], cause in found, bool(found)) == (
        offered,
        True,
        bool(cause),
    )


def test_the_gpu_limit_also_holds_for_a_scale_and_a_surge():
    fleet = fleet_of(limited := group(gpuLimit=16))
    assert why_over_gpu_limit(fleet, limited, 2) == ""
    assert why_over_gpu_limit(fleet, limited, 3) == "group g would have 24 GPUs, and its `gpuLimit` is 16"
