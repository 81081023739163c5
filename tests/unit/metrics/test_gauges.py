from dataclasses import replace
from datetime import UTC, datetime

import pytest

from drover.metrics import outages
from drover.metrics.cloud_calls import measure_calls
from drover.metrics.costs import MAX_NAMED_SERIES
from drover.metrics.exposition import WORKER_REGISTRY, render_metrics
from drover.metrics.fleet import fleet_gauges
from drover.model.budgets.rules import BudgetRules
from drover.model.budgets.slots import Breaker, NodeBudgetState, SlotTicket
from drover.model.clouds.pools import CloudError, CloudErrorKind
from drover.model.cluster.fleet import Fleet
from drover.model.groups.status import Deletion
from drover.model.jobs.job import Outage
from drover.model.nodes.record import Hold, NodeRecord, Recall
from tests.support.fakes.fleet import OPERATION, group, member, node, pod
from tests.support.servers.prometheus import Scrape

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def scrape(*objects, budgets=None, **rules):
    return Scrape(render_metrics(fleet_gauges(Fleet(objects), BudgetRules(**rules), budgets or {}, NOON)).decode())


def test_each_node_is_in_one_series_by_its_stage_and_its_worst_condition():
    recall = Recall(operation=OPERATION, since=NOON, stage_since=NOON, needs_person="It failed again")
    holds = [Hold(kind="recall", operation=OPERATION, since=NOON)]
    sick = {"gpu": ("failed", "Xid 79"), "system": ("healthy", "")}
    found = scrape(
        group(),
        member("a", health=sick, record=NodeRecord(stage="repairing", recall=recall, holds=holds)),
        member("b", health={"gpu": ("someone's own word", "")}, ready=False),
        member("c", health={"gpu": ("skipped", "")}),
        node("stray"),
        pod("train", "c", gpus=3),
        pod("done", "c", finished=True),
        pod("waiting", "", gpus=8),
    )
    assert {
        tuple(sample.labels.values()): sample.value
        for sample in found.samples
        if sample.name == "drover_nodes" and sample.value
    } == {
        ("g", "failed", "repairing"): 1,
        ("g", "unknown", "production"): 1,
        ("g", "unchecked", "production"): 1,
        ("(none)", "unchecked", "production"): 1,
    }
    expected = {"nodes_held": 1, "nodes_not_ready": 1, "nodes_needing_person": 1, "budget_out_of_service": 2}
    expected |= {"gpus": 24, "gpus_used": 3, "oldest_recall_timestamp_seconds": NOON.timestamp()}
    expected |= {"group_cost_dollars_per_hour": 240, "group_idle_cost_dollars_per_hour": 210, "group_idle_ratio": 0.875}
    assert {name: found.sum(name, group="g") for name in expected} == expected
    assert found.sum("gpus_pending") == 8


def test_a_node_budget_shows_its_limits_its_queue_and_its_breaker():
    tickets = [SlotTicket(operation=OPERATION, node=name) for name in "abc"]
    tripped = NodeBudgetState(
        holders=tickets[:1], queue=tickets[1:], breaker=Breaker(since=NOON, cause="", delivery="")
    )
    gone = group("gone")
    gone.status.deletion = Deletion(operation=OPERATION, since=NOON, deleted_at=NOON)
    nodes = [node(f"n{number}") for number in range(30)]
    night = [{"start": "22:00", "end": "04:00"}]
    found = scrape(group(), gone, *nodes, budgets={"": tripped, "gone": tripped}, windows=night)
    expected = {"budget_slots": 3, "budget_slots_used": 1, "budget_queued": 2, "breaker_open": 1}
    expected |= {"budget_out_of_service_limit": 6, "budget_window_open": 0}
    assert {name: found.sum(name, group="(none)") for name in expected} == expected
    assert (found.sum("breaker_open", group="g"), "gone" in found.text) == (0, False)


def test_the_number_of_series_is_independent_of_nodes_and_workloads_and_the_costs_still_add_up():
    def fleet_of(size):
        pods = (replace(pod(f"p{n}", f"n{n}", gpus=1 + n % 8), namespace=f"team-{n}") for n in range(size))
        return scrape(group(), *(member(f"n{n}") for n in range(size)), *pods)

    small, large = fleet_of(MAX_NAMED_SERIES + 1), fleet_of(MAX_NAMED_SERIES * 8)
    assert len(small.samples) == len(large.samples)
    used = large.sum("group_cost_dollars_per_hour") - large.sum("group_idle_cost_dollars_per_hour")
    assert large.sum("namespace_cost_dollars_per_hour") == large.sum("workload_cost_dollars_per_hour") == used
    assert sorted(set(large.values("workload_cost_dollars_per_hour"))) == [80, used - 80 * MAX_NAMED_SERIES]


def test_a_cloud_call_is_counted_once_under_its_outcome():
    class Provider:
        def pool(self, name):
            return name

        def grow(self):
            raise CloudError(CloudErrorKind.QUOTA, self.pool("full"))

    measure_calls("counted", "aws", provider := Provider())
    assert provider.pool(name="a") == "a"
    with pytest.raises(CloudError, match="full"):
        provider.grow()
    found = Scrape(render_metrics(WORKER_REGISTRY.collect()).decode())
    calls = [
        sample
        for sample in found.samples
        if sample.name == "drover_cloud_calls_total" and sample.labels["account"] == "counted"
    ]
    counted = {(sample.labels["call"], sample.labels["outcome"]): sample.value for sample in calls if sample.value}
    assert counted == {("pool", "ok"): 1, ("grow", "quota"): 1}


def test_a_shared_outage_counts_once_and_the_number_of_named_workloads_is_limited():
    before = Scrape(render_metrics(WORKER_REGISTRY.collect()).decode())
    many = [Outage(workload=f"Job ns/{n}", seconds=2, gpu_seconds=16) for n in range(outages.MAX_NAMED_SERIES + 50)]
    outages.count_outages([*many, Outage(workload="served"), Outage(workload="JobSet ns/a", seconds=9, shared=True)])
    after = Scrape(render_metrics(WORKER_REGISTRY.collect()).decode())
    rises = {"outage_seconds_total": 500, "paused_gpu_seconds_total": 4000, "workloads_moved_total": 251}
    assert {name: after.sum(name) - before.sum(name) for name in rises} == rises
    assert len(after.values("workload_outage_seconds_total")) == outages.MAX_NAMED_SERIES + 1
    assert after.sum("workload_outage_seconds_total") == after.sum("outage_seconds_total")
