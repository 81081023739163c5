"""Tests how each alert source parses a request body."""

import gzip
import json
from datetime import UTC, datetime
from string import Template

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.alerts import agent, alertmanager, aws, generic, grafana
from drover.alerts.parsing import MAX_ALERTS
from drover.alerts.request import BodyTooLarge
from drover.model.alerts.alert import MAX_LABELS, Alert
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import printable
from tests.support.clients.alert_senders import (
    DEPLOY,
    alertmanager_alert,
    alertmanager_group,
    eventbridge_event,
    json_bytes,
    spot_warning,
)

READERS = [alertmanager.parse_alerts, grafana.parse_alerts, aws.parse_alerts, generic.parse_alerts, agent.parse_alerts]


def health(*instances, **detail):
    usual = {
        "eventArn": "arn:aws:health:us-east-1::event/EC2/RETIREMENT/1",
        "service": "EC2",
        "eventTypeCategory": "scheduledChange",
        "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED",
        "startTime": "Sun, 15 Mar 2026 10:00:00 GMT",
        "affectedEntities": [{"entityValue": instance} for instance in instances],
    }
    return eventbridge_event("AWS Health Event", usual | detail)


def datadog(**variables):
    usual = {
        "ALERT_CYCLE_KEY": "c-1",
        "ALERT_ID": "12",
        "ALERT_TRANSITION": "Triggered",
        "ALERT_TYPE": "error",
        "EVENT_TITLE": "[Triggered] Xid",
        "HOSTNAME": "gpu-7-prod",
        "ALERT_SCOPE": "kube_node:gpu-7, pci_bus_id:0000:cb:00.0",
        "TAGS": "monitor,severity:critical,kube_node:other",
    }
    return Template((DEPLOY / "datadog-webhook.json").read_text()).substitute(usual | variables).encode()


def test_an_alert_keeps_its_key_until_it_resolves_and_the_next_occurrence_gets_a_new_key():
    same_moment = alertmanager_alert(startsAt="2026-03-01T11:00:00.123456+01:00", status="resolved")
    body = alertmanager_group(
        alertmanager_alert(),
        same_moment,
        alertmanager_alert(startsAt="2026-03-02T10:00:00Z"),
        alertmanager_alert("gpu-8"),
    )
    first, ended, later, other = alertmanager.parse_alerts(json_bytes(body))
    assert (first.status, ended.status) == ("firing", "resolved")
    assert (first.source, first.label("node"), first.summary) == ("alertmanager", "gpu-7", "It fell off the bus.")
    assert first.key == ended.key
    assert len({first.key, later.key, other.key}) == 3


def test_one_bad_alert_is_recorded_and_the_rest_are_handled():
    crowded = alertmanager_alert(labels={f"l{number}": "x" for number in range(MAX_LABELS)})
    body = alertmanager_group(
        alertmanager_alert(),
        7,
        alertmanager_alert(status="maybe"),
        alertmanager_alert(startsAt="soon"),
        crowded,
        alertmanager_alert("gpu-8"),
    )
    first, *bad, last = alertmanager.parse_alerts(json_bytes(body))
    assert (first.unusable, last.unusable) == ("", "")
    for alert, cause in zip(bad, ("not an object", "`status`", "`startsAt`", "`labels`"), strict=True):
        assert cause in alert.unusable
    assert len({alert.key for alert in (first, *bad)}) == 5


def test_alerts_that_the_sender_truncated_are_noted():
    _, note = alertmanager.parse_alerts(json_bytes(alertmanager_group(alertmanager_alert(), truncatedAlerts=12)))
    assert "left 12 alerts out" in note.unusable


@pytest.mark.parametrize(
    "broken",
    [{"labels": {"alertname": "DatasourceNoData"}}, {"annotations": {"grafana_state_reason": "Error"}}],
    ids=["its own alert", "set to alerting"],
)
def test_a_grafana_query_error_starts_no_repair_and_hides_no_real_alert(broken):
    false, real = grafana.parse_alerts(
        json_bytes(alertmanager_group(alertmanager_alert(**broken), alertmanager_alert(values=None), version="1"))
    )
    assert "query failed" in false.unusable
    assert (real.unusable, real.source) == ("", "grafana")
    assert false.key != real.key


def test_a_spot_notice_has_two_minutes_and_a_rebalance_no_deadline():
    [taken] = aws.parse_alerts(json_bytes(spot_warning()))
    [risk] = aws.parse_alerts(json_bytes(eventbridge_event(aws.REBALANCE, {"instance-id": "i-0abc"}, id="e-2")))
    assert (taken.label("notice"), taken.label("instance_id")) == ("spot", "i-0abc")
    assert taken.deadline == datetime(2026, 3, 1, 10, 2, tzinfo=UTC)
    assert (risk.label("notice"), risk.deadline) == ("rebalance", None)


def test_a_scheduled_change_is_an_alert_for_each_instance():
    one, volume, two = aws.parse_alerts(json_bytes(health("i-1", "vol-1", "i-2")))
    assert [(alert.label("instance_id"), alert.label("notice")) for alert in (one, two)] == [
        ("i-1", "maintenance"),
        ("i-2", "maintenance"),
    ]
    assert one.deadline == datetime(2026, 3, 15, 10, tzinfo=UTC)
    assert "not an instance's id" in volume.unusable

    [closed] = aws.parse_alerts(json_bytes(health("i-1", statusCode="closed") | {"id": "e-2"}))
    [moved] = aws.parse_alerts(json_bytes(health("i-1", startTime="Mon, 09 Mar 2026 10:00:00 GMT")))
    assert (closed.status, closed.key) == ("resolved", one.key)
    assert len({one.key, two.key, moved.key}) == 3


@pytest.mark.parametrize("place", ["aws:ec2:us-east-1", "aws-us-gov:ec2:us-gov-west-1"])
def test_an_aws_health_event_may_name_an_instance_by_its_arn(place):
    prefix = f"arn:{place}:111122223333"
    by_id, by_arn, host = aws.parse_alerts(
        json_bytes(health("i-1", f"{prefix}:instance/i-1", f"{prefix}:dedicated-host/h-1"))
    )
    assert (by_arn.label("instance_id"), by_arn.key) == ("i-1", by_id.key)
    assert "not an instance's id" in host.unusable


@pytest.mark.parametrize(
    "body",
    [health("i-1", service="RDS"), health("i-1", eventTypeCategory="issue"), health(), eventbridge_event("Other", {})],
)
def test_other_events_of_aws_are_only_recorded(body):
    [alert] = aws.parse_alerts(json_bytes(body))
    assert alert.unusable
    assert not alert.labels


@pytest.mark.parametrize("claim", [{"source": "checks"}, {"Source": "node"}, {"SOURCE ": "agent"}, {"source": "mine"}])
def test_a_generic_sender_cannot_claim_another_source(claim):
    body = {"node": "gpu-7", **claim}
    assert [alert.source for payload in (body, [body]) for alert in generic.parse_alerts(json_bytes(payload))] == [
        "generic"
    ] * 2


def test_long_ids_that_differ_only_in_their_last_characters_are_two_alerts():
    one, two = generic.parse_alerts(json_bytes([{"node": "gpu-7", "id": "x" * 400 + end} for end in "12"]))
    assert one.key != two.key


def test_the_datadog_template_supplies_labels_and_one_key_for_each_alert_cycle():
    many = ",".join(f"tag{number}:x" for number in range(100))
    [alert] = generic.parse_alerts(datadog(TAGS=f"{many},severity:critical,kube_node:other"))
    assert (alert.node, alert.label("severity"), alert.label("pci_bus_id")) == ("gpu-7", "critical", "0000:cb:00.0")
    [ended] = generic.parse_alerts(datadog(ALERT_TRANSITION="Recovered", ALERT_TYPE="success"))
    assert (alert.status, ended.status, ended.key) == ("firing", "resolved", alert.key)


@pytest.mark.parametrize("transition", ["Warn", "Renotify", "No Data"])
def test_a_datadog_monitor_that_is_not_critical_is_only_recorded_and_hides_no_later_trigger(transition):
    [alert] = generic.parse_alerts(datadog(ALERT_TRANSITION=transition, ALERT_TYPE="warning"))
    assert alert.unusable
    assert alert.key != generic.parse_alerts(datadog())[0].key


def test_an_agent_report_carries_no_labels_and_is_never_a_duplicate():
    first, second = (agent.parse_alerts(b'{"node": "gpu-7"}')[0] for _ in range(2))
    assert (first.node, first.source, first.labels) == ("gpu-7", "agent", {})
    assert first.key != second.key
    with pytest.raises(DroverError, match="no field `labels`"):
        agent.parse_alerts(b'{"node": "gpu-7", "labels": {"xid": "79"}}')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_body_is_parsed_in_any_encoding_that_a_sender_may_use(encoding):
    [alert] = generic.parse_alerts('\r\n{"node": "gpu-7", "summary": "95 °C\nand rising"}\r\n'.encode(encoding))
    assert (alert.node, alert.summary[-12:]) == ("gpu-7", "C and rising")


@pytest.mark.parametrize("read", READERS, ids=lambda read: read.__module__)
def test_a_malformed_body_is_refused_with_its_cause(read):
    causes = {
        b"": "is empty",
        b'{"alerts": [': "not JSON: Expecting value: line 1",
        b"payload=%7B%7D": "not JSON",
        b"9" * 5000: "not JSON",
        gzip.compress(b"{}"): "compressed",
        b"null": "null, not an object",
        b"{}": "is missing|neither `node` nor `labels`",
        b"[" * 33 + b"]" * 33: "nested more than 32",
        b"[" * 100_000: "nested more than 32",
    }
    for body, cause in causes.items():
        with pytest.raises(DroverError, match=cause) as raised:
            read(body)
        assert raised.value.code is Code.BAD_INPUT


def test_too_many_alerts_are_refused():
    with pytest.raises(BodyTooLarge, match="10,001 alerts"):
        generic.parse_alerts(json_bytes([0] * (MAX_ALERTS + 1)))


_AWKWARD = [
    "\ud800",
    "\x1b[2J",
    "9999-12-31T23:59:59-23:00",
    "9000-12-31T23:59:59Z",
    "0001-01-01T00:00:00+01:00",
    "Sun, 15 Mar 99999999999 10:00:00 GMT",
    10**400,
]
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(_AWKWARD),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text() | st.just("\ud800"), inner, max_size=3),
    max_leaves=4,
)
_GOOD = [
    (alertmanager.parse_alerts, alertmanager_group(alertmanager_alert())),
    (grafana.parse_alerts, alertmanager_group(alertmanager_alert())),
    (aws.parse_alerts, spot_warning()),
    (aws.parse_alerts, health("i-1")),
    (generic.parse_alerts, {"node": "gpu-7", "id": "1", "labels": {"a": "b"}, "deadline": "2026-03-01T10:00:00Z"}),
    (generic.parse_alerts, [json.loads(datadog())]),
    (agent.parse_alerts, {"node": "gpu-7"}),
]


def spoilt(body, value):
    """Yield a copy of the body for each position in it, with `value` at that position."""
    yield value
    if isinstance(body, dict):
        yield from (body | {key: variant} for key, item in body.items() for variant in spoilt(item, value))
    elif isinstance(body, list):
        yield from ([variant] for variant in spoilt(body[0], value))


def assert_read_or_refused(read, body):
    try:
        alerts = read(body)
    except DroverError as error:
        assert error.code is Code.BAD_INPUT  # noqa: PT017
        return
    for alert in alerts:
        assert Alert.parse(json.loads(alert.model_dump_json(exclude_defaults=True))) == alert
        texts = [alert.node, alert.summary, alert.unusable, *alert.labels, *alert.labels.values()]
        assert list(map(printable, texts)) == texts


@pytest.mark.parametrize("value", _AWKWARD, ids=range(len(_AWKWARD)))
def test_an_awkward_value_anywhere_is_refused_or_reaches_the_router_as_plain_text(value):
    for read, good in _GOOD:
        for body in spoilt(good, value):
            assert_read_or_refused(read, json_bytes(body))


@given(st.sampled_from(_GOOD), _VALUES, st.binary())
def test_any_value_anywhere_is_refused_or_reaches_the_router_as_plain_text(case, value, noise):
    read, good = case
    for body in (noise, *map(json_bytes, spoilt(good, value))):
        assert_read_or_refused(read, body)
