from dataclasses import replace
from datetime import UTC, datetime

import pytest

from drover.kube.decode.nodes import decode_node
from drover.model.nodes.record import CloudAction, Intent, NodeRecord
from drover.plan.alerts.cloud_notices import cloud_notices_on
from tests.support.fakes.fleet import OPERATION

GKE, HANDLER = "cloud.google.com/", "aws-node-termination-handler/"
SINCE, DUE = "2027-02-26T10:12:43Z", datetime(2027, 2, 26, 10, 13, 13, tzinfo=UTC)
SCHEDULED = {f"{GKE}scheduled-maintenance-time": f"{DUE.timestamp():.0f}"}
ENDING = [{"key": f"{GKE}impending-node-termination", "effect": "NoSchedule"}]


def node(labels=None, taints=(), conditions=(), boot="boot-1"):
    status = {"conditions": conditions, "nodeInfo": {"bootID": boot}}
    meta = {"name": "gpu-0", "uid": "u", "labels": labels or {}}
    return decode_node({"metadata": meta, "spec": {"taints": taints}, "status": status})


def event(kind, rest="Scheduled: Fri, 26 Feb 2027 10:13:13 GMT. DurationInSeconds: -1.", **fields):
    condition = {"type": "VMEventScheduled", "status": "True", "lastTransitionTime": SINCE}
    return condition | {"message": f"{kind} {rest}"} | fields


def handled(name, value="event-1"):
    return node(taints=[{"key": HANDLER + name, "value": value, "effect": "NoSchedule"}])


@pytest.mark.parametrize(
    ("marked", "notice", "deadline"),
    [
        (node(SCHEDULED), "maintenance", DUE),
        (node(SCHEDULED, ENDING), "maintenance", None),
        (node({f"{GKE}active-node-maintenance": "ONGOING", f"{GKE}gke-spot": "true"}, ENDING), "maintenance", None),
        (node({f"{GKE}gke-spot": "true"}, ENDING), "spot", None),
        (node(conditions=[event("Preempt")]), "spot", DUE),
        (node(conditions=[event("Preempt"), event("", "", type="PreemptScheduled")]), "spot", DUE),
        (node(conditions=[event("Redeploy", "Started: .")]), "maintenance", None),
        (node(conditions=[event("Reboot", "Scheduled: 99 Foo 2027 10:13:13 GMT")]), "maintenance", None),
        (handled("spot-itn"), "spot", None),
        (handled("rebalance-recommendation"), "rebalance", None),
        (handled("scheduled-maintenance"), "maintenance", None),
    ],
)
def test_the_labels_and_taints_of_each_cloud_become_one_notice(marked, notice, deadline):
    [alert] = cloud_notices_on(marked)
    assert (alert.node, alert.source, alert.labels["notice"], alert.deadline) == ("gpu-0", "node", notice, deadline)


@pytest.mark.parametrize(
    "marked",
    [
        node({f"{GKE}gke-spot": "true"}, [{"key": "kubernetes.azure.com/scalesetpriority", "value": "spot"}]),
        *(node({f"{GKE}scheduled-maintenance-time": text}) for text in ("", "soon", "0", "9" * 12, "9" * 60)),
        node(conditions=[event("Freeze")]),
        node(conditions=[event("Preempt", status="False")]),
        handled("asg-lifecycle-termination"),
    ],
)
def test_an_event_that_does_not_take_the_machine_is_not_a_notice(marked):
    assert cloud_notices_on(marked) == []


def test_a_reboot_by_drover_is_not_a_notice_and_does_not_hide_a_preemption():
    record = NodeRecord(intent=Intent(deed=CloudAction.REBOOT, operation=OPERATION, token="t"))
    found = [cloud_notices_on(replace(node(conditions=[event(kind)]), record=record)) for kind in ("Reboot", "Preempt")]
    assert list(map(len, found)) == [0, 1]


def test_a_notice_keeps_its_key_and_the_next_occurrence_gets_a_new_key():
    def keys(*nodes):
        return len({alert.key for marked in nodes for alert in cloud_notices_on(marked)})

    preempted = node(conditions=[event("Preempt")])
    assert keys(preempted, node(conditions=[event("Preempt", "Started: .")])) == 1
    assert keys(preempted, node(conditions=[event("Preempt", lastTransitionTime="2027-03-01T00:00:00Z")])) == 2
    assert keys(node(taints=ENDING), node({f"{GKE}active-node-maintenance": "ONGOING"}, ENDING)) == 1
    assert keys(node(SCHEDULED), node(SCHEDULED, ENDING), node(taints=ENDING, boot="boot-2")) == 3
    assert keys(handled("spot-itn"), handled("spot-itn", "event-2"), replace(handled("spot-itn"), uid="new")) == 3
