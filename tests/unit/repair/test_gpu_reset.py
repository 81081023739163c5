"""Tests which pods a GPU reset stops, and when the clean-up lets them run again."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import DaemonSet, OwnerRef
from drover.model.common.marks import PAUSED_FOR_RESET
from drover.model.health.agent_api import GpuClient
from drover.model.nodes.record import NodeRecord, Operation, Recall
from drover.model.repair.gpu_reset import ResetPause
from drover.model.repair.state import RepairAttempt
from drover.plan.repair import gpu_reset
from tests.support.fakes.fleet import OPERATION, node, pod

NOW = datetime(2030, 1, 1, tzinfo=UTC)
PAUSE = ResetPause(operation=OPERATION, treatment="reset", attempt=1, until=NOW + timedelta(minutes=9))


def deploy(operand):
    return f"nvidia.com/gpu.deploy.{operand}"


def daemon(name, **fields):
    return pod(name, gpus=0, owner=OwnerRef("DaemonSet", name, name), **fields)


def test_only_running_clients_are_paused_and_only_a_pause_by_drover_is_lifted():
    values = {"driver": "true", "dcgm": "false", "client": "true", "device-plugin": "paused-for-driver-upgrade"}
    values["dcgm-exporter"] = PAUSED_FOR_RESET
    found = node("source", labels={deploy(operand): value for operand, value in values.items()})
    assert gpu_reset.labels_to_pause(found) == {deploy("client"): PAUSED_FOR_RESET}
    assert gpu_reset.labels_to_restore(found) == {deploy("dcgm-exporter"): "true"}


def test_a_daemon_set_that_opts_in_by_affinity_is_waited_for():
    affinity = [{"matchExpressions": [{"key": deploy("client"), "operator": "In", "values": ["true"]}]}]
    templates = {"monitor": pod("template", needs={"node_affinity": affinity}), "logs": pod("template")}
    source = node("source", labels={deploy("client"): PAUSED_FOR_RESET})
    daemon_sets = [DaemonSet(name=name, uid=name, pod=template) for name, template in templates.items()]
    fleet = Fleet([source, *daemon_sets, *map(daemon, templates)])
    assert [waited.name for waited in gpu_reset.pods_paused_by_label(fleet, source)] == ["monitor"]


def test_the_driver_the_agent_and_pods_that_nothing_would_replace_or_on_other_nodes_are_never_stopped():
    pods = [
        daemon("exporter"),
        daemon("own-driver"),
        daemon("operators-driver", needs={"node_selector": {deploy("driver"): "true"}}),
        daemon("agent", labels={"app.kubernetes.io/name": "gpu-drover-agent"}),
        daemon("elsewhere", on="other"),
        pod("bare"),
    ]
    clients = [GpuClient(pid=7, name="main", pod_uid=holder.uid) for holder in pods]
    clients.append(GpuClient(pid=8, name="nvidia-persiste", pod_uid="own-driver"))
    fleet = Fleet([source := node("source"), daemon("logs"), *pods])
    assert [paused.name for paused in gpu_reset.pausable_clients(fleet, source, clients)] == ["exporter"]
    on_host = [GpuClient(pid=9, name="nv-hostengine"), GpuClient(pid=10, name="nvidia-persiste")]
    assert gpu_reset.describe_gpu_clients(fleet, on_host) == "nv-hostengine (process 9)"


@pytest.mark.parametrize(
    ("recall", "step", "pause", "under_way"),
    [
        ({}, {}, {}, True),
        ({"auto": False}, {}, {}, False),
        ({"needs_person": "It failed."}, {}, {}, False),
        ({"operation": Operation(type="RecallNode", workflow_id="later", run_id="2")}, {}, {}, False),
        ({}, {"ended": NOW}, {}, False),
        ({}, {"key": "later"}, {}, False),
        ({}, {}, {"until": NOW}, False),
    ],
    ids=["running", "taken over", "stuck", "recalled anew", "ended", "next step", "overdue"],
)
def test_a_pause_lasts_only_as_long_as_its_reset(recall, step, pause, under_way):
    record = NodeRecord(
        recall=Recall(**{"operation": OPERATION, "since": NOW, "stage_since": NOW, "auto": True} | recall),
        repairs=[RepairAttempt(**{"key": "reset", "remedy": "reset-gpu", "at": NOW} | step)],
    )
    source = node("source", record=record)
    assert gpu_reset.is_reset_in_progress(PAUSE.model_copy(update=pause), source, NOW) is under_way
    for gone in (None, replace(source, record=NodeRecord())):
        assert not gpu_reset.is_reset_in_progress(PAUSE, gone, NOW)
