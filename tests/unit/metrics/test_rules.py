"""Tests Drover's own alerts by having Prometheus evaluate them for two workers, and that every metric name exists."""

import re
from datetime import UTC, datetime
from pathlib import Path

import yaml

from drover.metrics import alerts, cloud_calls, operations, outages  # noqa: F401  (they register their counters)
from drover.metrics.exposition import SERVER_REGISTRY, WORKER_REGISTRY
from drover.metrics.fleet import fleet_gauges
from drover.model.budgets.rules import BudgetRules
from drover.model.cluster.fleet import Fleet
from tests.support.servers.prometheus import OWN_RULES, check_rules, dashboard_queries, needs_prometheus
from workers import worker_metrics
from workers.loops import eviction_webhook

[RULES] = (group["rules"] for group in yaml.safe_load(OWN_RULES.read_text())["groups"])
GROUP = {"group": "h100"}
ALIVE = {'build_info{process="worker"}': "1x100"}
QUIET = ALIVE | {
    "cluster_up": ("1x100", "0x100"),
    "temporal_up": ("0x100", "1x100"),
    "alert_router_up": ("1x100", "0x100"),
    "alerts_waiting": "500 0x99",
    "eviction_webhook_up": ("1x100", "0x100"),
    "eviction_webhook_expiry_timestamp_seconds": "2000000x100",
    "halted": "1x5 0x95",
    "workflow_crashes_total": "7x100",
    'breaker_open{group="h100"}': "0x100",
    'budget_out_of_service{group="h100"}': "1x100",
    'budget_out_of_service_limit{group="h100"}': "2x100",
    'operations_total{outcome="refused",type="DrainNode"}': "0+9x100",
    'cloud_calls_total{account="a",outcome="ok"}': "0+90x100",
    'cloud_calls_total{account="a",outcome="retry"}': "0+10x100",
    'alert_requests_total{source="aws",status="401"}': "0 1x99",
}
# The series of each worker, at five-minute steps; and the labels with which the alert then fires.
TROUBLES = {
    "DroverWorkerAbsent": ({'build_info{process="worker"}': "1x3"}, {}),
    "DroverClusterUnreachable": ({"cluster_up": "0x100"}, {}),
    "DroverTemporalUnreachable": ({"temporal_up": "0x100"}, {}),
    "DroverWorkflowCrashing": ({"workflow_crashes_total": ("0+1x100", "0x100")}, {}),
    "DroverAlertsNotRouted": ({"alert_router_up": "0x100", "alerts_waiting": "500x100"}, {}),
    "DroverBreakerOpen": ({'breaker_open{group="h100"}': "1x100"}, GROUP),
    "DroverAlertsRefused": (
        {'alert_requests_total{source="aws",status="401"}': "0+1x100"},
        {"source": "aws", "status": "401"},
    ),
    "DroverAlertsUnmatched": ({'alerts_routed_total{fate="unmatched"}': "0+1x100"}, {}),
    "DroverHalted": ({"halted": "1x100"}, {}),
    "DroverOutOfServiceLimit": ({'budget_out_of_service{group="h100"}': "2x100"}, GROUP),
    "DroverQueueStalled": ({'budget_queued{group="h100"}': "3x100"}, GROUP),
    "DroverNodeNeedsPerson": (
        {'nodes_needing_person{group="h100"}': "1x100", 'nodes_unreadable{group="h100"}': "0x100"},
        GROUP,
    ),
    "DroverOperationsFailing": (
        {'operations_total{outcome="failed",type="DrainNode"}': "0x75 1 2x23"},
        {"type": "DrainNode"},
    ),
    "DroverCloudCallsFailing": ({'cloud_calls_total{account="a",outcome="not-allowed"}': "0+50x100"}, {"account": "a"}),
    "DroverNotificationsLost": ({'notifications_total{outcome="failed"}': "0x77 1x22"}, {}),
    "DroverEvictionWebhookDown": ({"eviction_webhook_up": "0x100"}, {}),
    "DroverCertificateExpiring": ({"eviction_webhook_expiry_timestamp_seconds": ("2000000x100", "600000x100")}, {}),
    "DroverApprovalWaiting": ({"oldest_approval_timestamp_seconds": "60x100"}, {}),
}


def scenario(series, times, *firing):
    inputs = []
    for name, values in series.items():
        metric, _, labels = name.rstrip("}").partition("{")
        for worker, own in enumerate((values, values) if isinstance(values, str) else values):
            inputs.append({"series": f'drover_{metric}{{cluster="east",instance="{worker}",{labels}}}', "values": own})
    written = (",".join(f'{name}="{value}"' for name, value in label_set.items()) for label_set in firing)
    samples = [{"labels": f'{{cluster="east",{label_text}}}', "value": 1} for label_text in written]
    query = 'count without (alertstate, severity) (ALERTS{alertstate="firing"})'
    checks = [{"expr": query, "eval_time": at, "exp_samples": samples} for at in times]
    return {"interval": "5m", "input_series": inputs, "promql_expr_test": checks}


@needs_prometheus
def test_each_problem_fires_its_own_alert_once_and_nothing_else_does(tmp_path):
    assert list(TROUBLES) == [rule["alert"] for rule in RULES]
    tests = [scenario(QUIET, ["10m", "20m", "30m", "400m"])]
    tests += [
        scenario(QUIET | series, ["400m"], {"alertname": name, **labels}) for name, (series, labels) in TROUBLES.items()
    ]
    check_rules(OWN_RULES, tests, tmp_path, every="5m")


def test_no_alert_on_drover_is_routed_to_drover():
    assert {label for rule in RULES for label in rule["labels"]} == {"severity"}


def test_the_docs_have_every_metric_and_the_rules_and_the_dashboard_no_other():
    families = [
        *WORKER_REGISTRY.collect(),
        *SERVER_REGISTRY.collect(),
        *fleet_gauges(Fleet(), BudgetRules(), {}, datetime.now(UTC)),
    ]
    suffixes = {"counter": "_total", "info": "_info"}
    real = {family.name + suffixes.get(family.type, "") for family in families if family.name.startswith("drover_")}
    sources = "".join(Path(module.__file__).read_text() for module in (worker_metrics, eviction_webhook))
    own = re.findall(r'(?:single|gauge)\(\s*"(\w+)"', sources)
    real |= {f"drover_{name}" for name in own}
    docs = (Path(__file__).parents[3] / "docs" / "reference/metrics.md").read_text()
    assert set(re.findall(r"`(drover_\w+)`", docs)) == real
    queries = " ".join([*(rule["expr"] for rule in RULES), *(query for _, query in dashboard_queries())])
    assert {name.removesuffix("_bucket") for name in re.findall(r"drover_\w+", queries)} <= real
