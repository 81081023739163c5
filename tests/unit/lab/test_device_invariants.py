"""Tests that the checker counts a placeholder as reserved capacity only if it holds the devices that its pod needs."""

import pytest

from drover.lab.machines.devices import DRA_DRIVER, resource_slice
from drover.lab.manifests import nodes, workloads
from drover.model.common import marks
from tests.support.planted.history import FakeHistory, annotated, expected_violations, owned_by


def allocate(history, name, count, node, user, first=0):
    results = [{"driver": DRA_DRIVER, "pool": node, "device": f"gpu-{first + number}"} for number in range(count)]
    selector = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": selector}
    history.add(
        workloads.resource_claim(name, count), {"status": {"allocation": allocation, "reservedFor": [{"uid": user}]}}
    )


def draining(**options):
    history = FakeHistory()
    spare = nodes.node("spare", devices="dra")
    spare["metadata"]["uid"] = "spare"
    history.add(resource_slice(spare, [0, 1]), namespace=None)
    history.add(workloads.stateful_set("db"))
    history.pod("db-0", owned_by("StatefulSet", "db"), **options)
    history.claim()
    return history


def keep_room(history, **options):
    history.pod("room", on="spare", labels={marks.PLACEHOLDER: "db-0"}, **options)


@pytest.mark.parametrize("held", [0, 1, 2])
def test_a_placeholder_must_hold_as_much_as_its_pod_claims(held):
    history = draining(resource_claim="gpus")
    allocate(history, "gpus", 2, "source", "db-0")
    keep_room(history, resource_claim="kept")
    if held:
        allocate(history, "kept", held, "spare", "room")
    history.evict("db-0")
    assert history.broken() == expected_violations(held == 2, "I1")


@pytest.mark.parametrize("taken_meanwhile", [False, True])
def test_the_devices_of_a_released_placeholder_must_still_be_free(taken_meanwhile):
    history = draining(resource_claim="gpus")
    allocate(history, "gpus", 2, "source", "db-0")
    keep_room(history, resource_claim="kept")
    allocate(history, "kept", 2, "spare", "room")
    history.delete("room")
    history.remove("kept")
    if taken_meanwhile:
        allocate(history, "strangers", 1, "spare", "stranger")
    history.evict("db-0")
    assert history.broken() == expected_violations(not taken_meanwhile, "I1")


@pytest.mark.parametrize("before", [2, 3])
def test_a_node_returns_to_production_only_with_the_devices_that_it_had(before):
    history, source = FakeHistory(), nodes.node("source", devices="dra")
    source["metadata"]["uid"] = "source"
    history.add(resource_slice(source, [0, 1]), namespace=None)
    recalled = annotated({marks.RECALL: {"gpus": {DRA_DRIVER: before}}})
    history.edit("source", recalled, {"metadata": {"labels": {marks.STAGE: "repairing"}}})
    history.drover_edits("source", {"metadata": {"labels": {marks.STAGE: None}}})
    assert history.broken() == expected_violations(before == 2, "I5")


@pytest.mark.parametrize("gpus", [0, 1])
def test_the_placeholder_for_a_fraction_must_hold_a_gpu(gpus):
    history = draining(gpus=0, annotations={"gpu-fraction": "0.5"})
    keep_room(history, gpus=gpus)
    history.evict("db-0")
    assert history.broken() == expected_violations(gpus, "I1")
