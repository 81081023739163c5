"""Tests invariants I10 and I13, each on a synthetic history that satisfies it and on one that violates it."""

import pytest

from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.planted.history import annotated, expected_violations
from tests.support.planted.scenarios import OUT_OF_TRAFFIC, fail_gpu, given_gpus, serving_history


@pytest.mark.parametrize(
    ("scene", "kept"), [({}, False), ({"sibling_ready": False}, True), ({"policy": "evict"}, True)]
)
def test_a_pod_in_traffic_may_stop_only_if_it_is_the_last_endpoint_or_is_plainly_evicted(scene, kept):
    history = serving_history(**scene)
    history.evict("db-0")
    assert history.broken() == expected_violations(kept, "I10")


@pytest.mark.parametrize(("requests", "waited", "kept"), [(0, 1, True), (2, 29, False), (2, 30, True)])
def test_a_pod_with_requests_may_stop_only_at_its_limit(requests, waited, kept):
    history = serving_history(requests=requests)
    history.drover_edits("db-0", OUT_OF_TRAFFIC, subresource="status")
    history.now += waited
    history.evict("db-0")
    assert history.broken() == expected_violations(kept, "I10")


@pytest.mark.parametrize("sibling_ready", [True, False])
def test_a_cutover_may_not_leave_a_service_without_endpoints(sibling_ready):
    history = serving_history(sibling_ready=sibling_ready)
    history.drover_edits("db-0", OUT_OF_TRAFFIC, subresource="status")
    assert history.broken() == expected_violations(sibling_ready, "I10")


@pytest.mark.parametrize("desired", [1, 2])
def test_a_cutover_may_not_bypass_a_pdb(desired):
    history = serving_history()
    status = {"currentHealthy": 2, "desiredHealthy": desired, "disruptionsAllowed": 2 - desired}
    history.add(workloads.pdb("budget", "db", minAvailable=desired), {"status": status})
    history.drover_edits("db-0", OUT_OF_TRAFFIC, subresource="status")
    assert history.broken() == expected_violations(desired == 1, "I1")


def test_a_cutover_may_not_change_a_label():
    history = serving_history()
    history.drover_edits("db-0", OUT_OF_TRAFFIC, {"metadata": {"labels": {"app": None}}}, subresource="status")
    assert history.broken() == ["I10"]


@pytest.mark.parametrize(
    ("requests", "result", "kept"),
    [
        (0, {"outcome": "finished", "evidence": "connections", "running": 0}, True),
        (2, {"outcome": "finished", "evidence": "connections", "running": 0}, False),
        (0, {"outcome": "not-observed"}, True),
        (0, {"outcome": "not-observed", "running": 0}, False),
    ],
)
def test_a_cutover_result_must_report_what_really_happened(requests, result, kept):
    history = serving_history(requests=requests)
    history.drover_edits("db-0", annotated({marks.OUT_OF_TRAFFIC: {"result": result}}), subresource="status")
    assert history.broken() == expected_violations(kept, "I13")


@pytest.mark.parametrize("fault", ["xid-79", None])
def test_a_pod_skips_its_cutover_only_if_its_gpu_has_really_failed(fault):
    history = serving_history()
    history.edit("db-0", {"metadata": given_gpus("0")})
    fail_gpu(history, fault)
    history.claim(stricken=["work/db-0"])
    history.evict("db-0")
    assert history.broken() == expected_violations(fault, "I10")
