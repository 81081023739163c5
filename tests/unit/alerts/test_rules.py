"""Tests which action an alert requests, which node it matches, and how many alerts the breaker admits."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.alerts.alert import Alert
from drover.model.alerts.rules import AlertRule, AutomationRules
from drover.model.alerts.state import MAX_ALERTS_KEPT
from drover.model.budgets.rules import BudgetRules
from drover.model.budgets.slots import AdmittedNode, NodeBudgetState
from drover.model.cluster.fleet import Fleet
from drover.model.common import marks
from drover.model.common.enums import GroupKind
from drover.model.health.agent_api import AgentGpu
from drover.model.health.results import CheckResult, Remedy
from drover.model.nodes.record import NodeRecord
from drover.plan.alerts.node_lookup import AlertNodeFinder
from drover.plan.alerts.outcomes import AlertContext, apply_alert_decision, decide_alert
from drover.plan.alerts.rules import requested_action_for
from drover.plan.budgets import circuit_breaker
from drover.plan.repair.eligibility import why_automation_off
from drover.plan.repair.faults import (
    alerts_from_checks,
    fault_from_alert,
    fault_name,
    find_agent_gpu,
    pods_on_failed_gpus,
)
from tests.support.fakes.fleet import node, pod

NOW = datetime(2030, 1, 1, tzinfo=UTC)
XIDS = {13: Remedy.NONE, 48: Remedy.RESET_GPU, 79: Remedy.REBOOT, 54: Remedy.REPLACE}


def wish(labels, *rules, **fields):
    found = requested_action_for(
        Alert(labels=labels, **fields), "h100", [AlertRule.model_validate(rule) for rule in rules], XIDS.get
    )
    return (found.action, found.remedy) if found.action == "repair" else found.action


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({}, "record"),
        ({"severity": "warning"}, "record"),
        ({"Severity": "CRITICAL"}, "recall"),
        ({"err_code": "79"}, ("repair", "reboot")),
        ({"xid": "48.0"}, ("repair", "reset-gpu")),
        ({"xid": "13", "severity": "critical"}, "record"),
        ({"xid": "0", "severity": "critical"}, "record"),
        ({"xid": "999", "severity": "critical"}, "notify"),
        ({"xid": "9" * 200}, "record"),
        ({"remedy": "Reboot"}, ("repair", "reboot")),
        ({"remedy": "restart-app"}, "record"),
        ({"notice": "rebalance"}, "pause"),
        ({"alertname": "DatasourceError", "xid": "79"}, "record"),
    ],
)
def test_the_built_in_rules_choose_the_expected_action(labels, expected):
    assert wish(labels) == expected


def test_the_first_rule_that_matches_whole_values_wins_but_never_for_a_broken_query():
    rules = (
        {"match": {"alertname": "Fan"}, "action": "pause"},
        {"match": {"xid": 13, "group": "h100", "team": ""}, "action": "Repair", "remedy": "reset_gpu"},
        {"match": {"source": "grafana"}, "action": "drain"},
    )
    assert wish({"alertname": "FanSlow"}, *rules) == "record"
    assert wish({"err_code": "13"}, *rules) == ("repair", "reset-gpu")
    assert wish({"err_code": "13", "team": "ml"}, *rules, source="grafana") == "drain"
    assert wish({"alertname": "DatasourceNoData"}, *rules, source="grafana") == "record"


@pytest.mark.parametrize(
    ("source", "match", "believed"),
    [("aws", None, True), ("generic", None, False), ("grafana", {"Notice": "spot"}, True), ("grafana", {}, False)],
)
def test_a_notice_skips_the_breaker_only_from_a_cloud_or_by_a_rule_that_names_it(source, match, believed):
    rules = [] if match is None else [AlertRule(match=match, action="drain")]
    found = requested_action_for(Alert(source=source, labels={"notice": "spot"}), "", rules, XIDS.get)
    assert (found.action, found.notice) == ("drain", believed)


FLEET = Fleet(
    [
        node("gpu-0", address="10.0.0.5", provider_id="aws:///a/i-0abc"),
        node("gpu-1", address="fd00::7", provider_id="azure:///sets/x/virtualMachines/3"),
        node("gpu-2", address="10.0.0.6"),
        node("twin", address="10.0.0.6"),
    ]
)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"Hostname": "GPU-1"}, "gpu-1"),
        ({"Hostname": "dcgm-exporter-x", "instance": "10.0.0.5:9400"}, "gpu-0"),
        ({"instance": "[fd00::7]:9400"}, "gpu-1"),
        ({"instance": "fd00::7"}, "gpu-1"),
        ({"instance_id": "i-0abc"}, "gpu-0"),
        ({"instance_id": "3"}, "no node is 3"),
        ({"instance": "10.0.0.6:9400"}, "10.0.0.6:9400 could be gpu-2, twin"),
        ({"node": "gone", "instance": "10.0.0.5:8080"}, "no node is gone"),
        ({"job": "kube-state-metrics", "instance": "10.0.0.5:8080"}, "it names no node"),
        ({"Hostname": "gpu"}, "no node is gpu"),
    ],
)
def test_an_alert_is_assigned_to_a_node_only_on_a_single_exact_match(labels, expected):
    found = AlertNodeFinder(FLEET).find(Alert(labels=labels))
    assert getattr(found, "name", found) == expected


@given(st.lists(st.lists(st.integers(0, 29), min_size=1, unique=True), max_size=6), st.sets(st.integers(0, 29)))
def test_the_breaker_never_admits_past_its_limit_even_before_holds_are_visible(batches, cordoned):
    members = [node(str(number), cordoned=number in cordoned) for number in range(30)]
    slots, admitted, refused = NodeBudgetState(), set(), False
    for batch in batches:
        asking = [(AdmittedNode(node=str(number), alert="a", at=NOW), "delivery") for number in batch]
        now = circuit_breaker.admit_nodes(slots, BudgetRules(), "h100", members, asking)
        assert not (refused and now - admitted)
        admitted |= now
        refused |= not {str(number) for number in batch} <= now
    assert len(admitted | set(map(str, cordoned))) <= max(6, len(cordoned))
    assert bool(slots.breaker) == refused


def deliver(record, alert, at=NOW):
    source = node("source", record=record)
    case = AlertContext(
        alert=alert,
        key=alert.key,
        delivery=str(at),
        requested=requested_action_for(alert, "", [], XIDS.get),
        group="",
        kind=GroupKind.CUSTOMER,
        rules=AutomationRules(enabled=True),
        has_agent=False,
        task_queue="drover",
        temporal="",
        now=at,
    )
    if ruling := decide_alert(case, source, record):
        apply_alert_decision(case, ruling, source, record)
    return ruling and ruling.outcome


def test_a_flood_of_harmless_alerts_does_not_evict_the_alert_that_recalled_a_node():
    record, fault = NodeRecord(), Alert(id="fault", labels={"xid": "79"})
    assert deliver(record, fault) == "done"
    for number in range(200):
        deliver(record, Alert(id=str(number), summary="x" * 999))
    assert (deliver(record, fault), len(record.alerts.seen)) == (None, MAX_ALERTS_KEPT)
    assert len(record.model_dump_json()) < 30_000


def test_a_resolution_that_arrives_before_its_alert_cancels_the_alert():
    record, fault = NodeRecord(), Alert(id="fault", labels={"xid": "79"})
    assert deliver(record, Alert(id="fault", status="resolved")) == "resolved"
    assert (deliver(record, fault), record.holds) == (None, [])


def test_an_alert_with_no_id_and_no_start_counts_again_after_a_day():
    record, typed = NodeRecord(), Alert(labels={"alertname": "Typed"})
    assert [deliver(record, typed, NOW + timedelta(hours=hours)) for hours in (0, 23, 25)] == ["done", None, "done"]


def test_the_earliest_pending_deadline_applies_and_an_old_notice_holds_nothing():
    record = NodeRecord()
    for number, seconds in enumerate((-7200, 600, 120, 900)):
        notice = Alert(id=str(number), labels={"notice": "spot"}, deadline=NOW + timedelta(seconds=seconds))
        assert deliver(record, notice) == ("stale" if seconds < 0 else "done")
    assert (len(record.holds), record.notice_deadline) == (1, NOW + timedelta(seconds=120))


@pytest.mark.parametrize("value", ["off", "False", "no", "disabled", ""])
def test_any_value_other_than_on_opts_a_node_out(value):
    assert "opts it out" in why_automation_off(
        node("n", labels={marks.AUTOMATION: value}), AutomationRules(enabled=True)
    )


def test_only_a_check_can_ask_for_a_new_machine():
    asked = [
        fault_from_alert(Alert(source=source), Remedy.REPLACE, node("n")).remedy for source in ("grafana", "checks")
    ]
    assert asked == ["reboot", "replace"]


CARDS = [
    AgentGpu(uuid="GPU-aa", pci="0000:3b:00", index=0, pods=["ns/a"]),
    AgentGpu(uuid="GPU-bb", pci="0000:5c:00", index=1),
]


@pytest.mark.parametrize("written", ["GPU-BB", "1", "00000000:5C:00.0", "0000:5c:00"])
def test_a_gpu_is_found_by_any_of_its_names(written):
    assert (find_agent_gpu(written, CARDS), find_agent_gpu("", CARDS)) == (CARDS[1], None)


def test_the_pods_on_a_failed_gpu_come_from_the_kubelet_or_else_from_the_alert():
    source = node("source")
    fleet = Fleet([source, pod("a"), pod("b"), pod("cpu", gpus=0), replace(pod("away"), node="other")])

    def stricken(gpu, name):
        labels = {"xid": "79", "UUID": gpu, "pod": "exporter", "exported_pod": name, "exported_namespace": "ns"}
        return pods_on_failed_gpus(
            fleet, source, [fault_from_alert(Alert(labels=labels), Remedy.REBOOT, source)], CARDS
        )

    assert (stricken("GPU-aa", "b"), stricken("GPU-bb", "b")) == (["ns/a"], ["ns/b"])
    assert (stricken("GPU-bb", "cpu"), stricken("GPU-bb", "away"), stricken("", "")) == ([], [], [])


def test_the_xid_comes_first_when_one_fault_fails_several_checks():
    results = [
        CheckResult(check=check, dimension="gpu", state="failed", remedy="reboot", readings=readings, at=NOW)
        for check, readings in (("presence", {}), ("xid", {"xid": 79}))
    ]
    assert [fault_name(alert) for alert in alerts_from_checks(node("n"), results)] == ["Xid 79", "presence"]
