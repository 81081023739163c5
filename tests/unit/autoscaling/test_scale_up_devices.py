"""Tests scale-up for pending pods that request GPUs by other means than `nvidia.com/gpu`."""

from dataclasses import replace

import pytest

from drover.model.common import marks
from drover.model.groups.status import GroupStatus
from drover.plan.autoscaling.node_templates import observe_template
from tests.support.fakes.devices import (
    CLASSES,
    claim,
    claim_fields,
    gpu_share_fields,
    pod_with_claim,
    shared_card,
    slice_of,
    template,
)
from tests.support.fakes.fleet import GPU
from tests.support.fakes.groups import (
    fleet_of,
    group,
    member,
    nodes_to_provision,
    pending,
    refusal_text,
    running,
    with_autoscaler,
)

G = group()
HOPPER = "device.attributes['gpu.nvidia.com'].architecture == 'Hopper'"


def offering(name, resources, **fields):
    node = member(G, name, **fields)
    room = {key: amount for key, amount in node.allocatable.items() if key != GPU} | resources
    return replace(node, capacity=room, allocatable=room)


def dra_member(name, held=8, **fields):
    return [offering(name, {}, **fields), slice_of(name), *pod_with_claim(f"on-{name}", name, range(held))]


def after_its_nodes_have_gone(*objects):
    """Return the group with its saved node template, as the API server would return it."""
    seen = with_autoscaler(G, likenesses={"g": observe_template(G, list(fleet_of(*objects).nodes))})
    saved = GroupStatus.model_validate_json(seen.status.model_dump_json(by_alias=True, exclude_defaults=True))
    assert saved.autoscaler.likenesses == seen.status.autoscaler.likenesses
    return replace(seen, status=saved)


@pytest.mark.parametrize(("pods", "devices", "nodes"), [(1, 1, 1), (8, 1, 1), (9, 1, 2), (3, 5, 3)])
def test_resource_claims_scale_up_a_group_whether_or_not_it_has_ever_had_nodes(pods, devices, nodes):
    waiting = [*CLASSES, template("t", devices), *pending(pods, **claim_fields("t"))]
    assert nodes_to_provision(G, dra_member("n"), waiting) == nodes_to_provision(G, waiting) == {"g": nodes}


def test_free_devices_are_used_before_any_node_is_provisioned():
    waiting = [*CLASSES, template("t", 2)]
    assert nodes_to_provision(G, dra_member("n", held=4), waiting, pending(2, **claim_fields("t"))) == {}
    assert nodes_to_provision(G, dra_member("n", held=4), waiting, pending(3, **claim_fields("t"))) == {"g": 1}


def test_a_selector_is_judged_by_the_devices_that_the_group_or_its_machine_type_has_had():
    waiting = [*CLASSES, template("t", cel=HOPPER), *pending(**claim_fields("t"))]
    assert "until the group has had a node" in refusal_text(G, waiting)
    assert nodes_to_provision(after_its_nodes_have_gone(dra_member("n")), waiting) == {"g": 1}
    of_that_type = {marks.INSTANCE_TYPE: G.status.pool.machine_types[0].name, marks.GROUP: "another"}
    assert nodes_to_provision(G, dra_member("n", labels=of_that_type), waiting) == {"g": 1}
    other_model = [*CLASSES, template("t", cel=HOPPER.replace("Hopper", "Ampere")), *pending(**claim_fields("t"))]
    assert "no device that its claim selects" in refusal_text(G, dra_member("n"), other_model)


def test_a_group_scales_up_only_for_pods_that_request_gpus_the_way_its_nodes_offer_them():
    assert "no device" in refusal_text(
        G, member(G, "n"), running("n"), CLASSES, template("t"), pending(**claim_fields("t"))
    )
    assert "a node has 0" in refusal_text(after_its_nodes_have_gone(dra_member("n")), CLASSES, pending())
    shared = after_its_nodes_have_gone(offering("n", {f"{GPU}.shared": 32}))
    assert nodes_to_provision(shared, pending(33, 0, requests={f"{GPU}.shared": 1})) == {"g": 2}
    assert "a node has 0" in refusal_text(shared, pending())


def test_pods_that_share_a_claim_need_only_one_new_node():
    sharers = pending(20, **claim_fields(named="c"))
    assert nodes_to_provision(G, CLASSES, claim("c", count=8), sharers) == {"g": 1}
    too_large = pending(3, requests={"cpu": 30_000}, **claim_fields(named="c"))
    assert nodes_to_provision(G, CLASSES, claim("c"), too_large) == {"g": 1}


def test_nothing_is_provisioned_for_a_claim_that_no_new_node_could_satisfy():
    tied = pending(requests={"cpu": 63_000}, **claim_fields(named="on-n"))
    full = [*dra_member("n"), running("n", 0, "cpu-user", requests={"cpu": 60_000})]
    assert "ResourceClaim on-n is allocated on n" in refusal_text(G, CLASSES, full, tied)
    assert "ResourceClaimTemplate t does not exist" in refusal_text(G, CLASSES, pending(**claim_fields("t")))
    unknown = [template("t", cel="isIP(device.driver)"), *pending(**claim_fields("t"))]
    assert "cannot evaluate its device selector" in refusal_text(G, CLASSES, dra_member("n"), unknown)


def test_gpu_fractions_fill_shared_gpus_before_new_nodes_are_provisioned():
    nearly_full = [member(G, "n"), running("n", 7), *shared_card("card", "n", 0.5)]
    assert nodes_to_provision(G, nearly_full, pending(2, **gpu_share_fields(0.25))) == {}
    assert nodes_to_provision(G, nearly_full, pending(3, **gpu_share_fields(0.25))) == {"g": 1}
    assert nodes_to_provision(G, pending(17, **gpu_share_fields(0.5))) == {"g": 2}
