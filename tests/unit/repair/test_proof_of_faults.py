"""Tests what evidence is needed to replace a machine, or to stop a pod without a graceful move."""

from datetime import UTC, datetime

import pytest

from drover.health.gpu import readings
from drover.health.kernel.log import KernelEvents
from drover.health.kernel.parsing import KernelFault as LoggedFault
from drover.kube.health.validation_pods import has_run
from drover.lab.agents.gpu_readings import gpu_identity
from drover.model.alerts.alert import Alert
from drover.model.alerts.rules import AlertRule, AutomationRules
from drover.model.cluster.fleet import Fleet
from drover.model.common.enums import Stage
from drover.model.health.agent_api import AgentGpu
from drover.model.health.payloads import ReadinessResult
from drover.model.health.results import Remedy
from drover.model.nodes.record import NodeRecord, Recall
from drover.model.repair.state import RepairAttempt
from drover.plan.alerts.rules import requested_action_for
from drover.plan.repair.escalation import decide_remediation, record_readiness_faults
from drover.plan.repair.faults import (
    add_fault,
    fault_from_alert,
    faults_from_checks,
    pods_on_failed_gpus,
    shows_every_gpu_up,
)
from tests.support.fakes.fleet import GPU, OPERATION, group, member, node, pod
from tests.support.fakes.gpus import FakeGpuMachine

NOW = datetime(2030, 1, 1, tzinfo=UTC)
PASSED = ReadinessResult(boot_id="0", by_agent=True)
FIRST_GPU = gpu_identity("gpu-1", 0)
CARDS = [AgentGpu(uuid=FIRST_GPU.uuid, pci=FIRST_GPU.pci, index=0, pods=["ns/trainer"])]


def reported(source="alertmanager", rules=(), **labels):
    alert = Alert(source=source, labels={"alertname": "LinkDown", "remedy": "reboot"} | labels)
    wish = requested_action_for(alert, "g", [AlertRule.model_validate(rule) for rule in rules], {}.get)
    return fault_from_alert(alert, wish.remedy, node("source", boot_id="0"), by_rule=wish.by_rule)


def advice_for(*faults, reboots=2, for_alert_only=False, gate=None, gpus=None, **node_fields):
    """Return the remediation decision for a node that belongs to a pool, and so may be replaced."""
    recall = Recall(operation=OPERATION, since=NOW, stage_since=NOW, auto=True, gpus=gpus or {})
    for fault in faults:
        add_fault(recall, fault, reopen=False)
    reboot = RepairAttempt(key="", remedy=Remedy.REBOOT, at=NOW, ended=NOW, for_alert_only=for_alert_only)
    record = NodeRecord(stage=Stage.REPAIRING, recall=recall, repairs=[reboot] * reboots)
    source = member("source", record=record, boot_id="0", **node_fields)
    if gate:
        record_readiness_faults(gate, source, recall)
    return decide_remediation(Fleet([source, group()]), source, record, AutomationRules(enabled=True), gate, NOW)


@pytest.mark.parametrize("remedy", ["reset-gpu", "reboot", "replace"])
def test_an_alert_that_persists_after_reboots_is_checked_and_then_escalated_to_a_person(remedy):
    assert advice_for(reported(remedy=remedy)).next == "check"
    advice = advice_for(reported(remedy=remedy), gate=PASSED)
    assert advice.next == "person"
    assert "LinkDown. No check or validation pod has seen a fault" in advice.why


def test_the_machine_is_replaced_once_a_check_sees_the_fault_or_the_node_is_down():
    assert advice_for(reported(), reported("checks")).remedy == "replace"
    assert advice_for(reported(), ready=False, silent=True).remedy == "replace"


def test_reboots_for_a_false_alert_do_not_count_against_a_real_fault():
    assert advice_for(reported("checks"), for_alert_only=True).remedy == "reboot"
    assert advice_for(reported(), for_alert_only=True).next == "check"


@pytest.mark.parametrize(("named", "step"), [({"remedy": "replace"}, "replace"), ({}, "reboot")])
def test_a_rule_replaces_the_machine_only_if_it_names_that_remedy(named, step):
    fault = reported(remedy="replace", rules=[{"match": {"alertname": "LinkDown"}, "action": "repair"} | named])
    assert advice_for(fault, reboots=0).remedy == step


def test_gpus_that_only_the_device_plugin_misses_are_no_proof():
    assert advice_for(gate=PASSED, gpus={GPU: 16}, reboots=1).remedy == "reboot"
    assert advice_for(gate=PASSED, gpus={GPU: 16}).next == "person"


def test_a_validation_pod_is_proof_only_if_it_ran():
    failed = PASSED.model_copy(update={"findings": ["its validation pod failed"], "final": True})
    assert advice_for(gate=failed).remedy == "replace"
    assert advice_for(gate=failed.model_copy(update={"untested": True}), reboots=0).next == "person"


@pytest.mark.parametrize(
    ("state", "ran"),
    [
        ({"running": {}}, True),
        ({"terminated": {"exitCode": 226, "reason": "Error"}}, True),
        ({"terminated": {"exitCode": 127, "reason": "Error"}}, False),
        ({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}, False),
        ({"waiting": {"reason": "ImagePullBackOff"}}, False),
    ],
)
def test_a_validation_pod_that_ran_is_distinguished_from_one_that_never_started(state, ran):
    assert has_run({"containerStatuses": [{"state": state}]}) == ran


def stricken_by(faults):
    source = node("source")
    return pods_on_failed_gpus(Fleet([source, pod("trainer")]), source, faults, CARDS) == ["ns/trainer"]


async def strikes(machine):
    await machine.results()
    faults = faults_from_checks(node("source"), await machine.results(after=600))
    assert faults
    return stricken_by(faults)


@pytest.mark.parametrize(
    ("fault", "expected"), [("xid-79", True), ("xid-48", False), ("overheat", False), ("remap-failed", False)]
)
async def test_only_a_failed_check_that_has_ended_the_gpus_work_skips_the_graceful_move(fault, expected):
    machine = FakeGpuMachine()
    await machine.results()
    machine.readings = FakeGpuMachine(fault).readings
    assert await strikes(machine) == expected


@pytest.mark.parametrize(("action", "expected"), [(1, True), (2, False), (3, False), (4, False), (6, True)])
async def test_pods_still_move_gracefully_when_a_fault_only_requests_a_drain_or_a_reboot(action, expected):
    machine = FakeGpuMachine()
    machine.set(readings.RecoveryAction, action=action)
    assert await strikes(machine) == expected


@pytest.mark.parametrize(("xids", "expected"), [([48], False), ([74], False), ([48, 95], True), ([54, 119], True)])
async def test_an_xid_that_ends_work_counts_even_behind_another(xids, expected):
    machine = FakeGpuMachine()
    machine.readings["kernel-log"] = KernelEvents(tuple(LoggedFault(FIRST_GPU.pci, xid) for xid in xids))
    assert await strikes(machine) == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [({"xid": "79"}, True), ({"gpu_down": "true"}, True), ({"xid": "48"}, False), ({"remedy": "reset-gpu"}, False)],
)
def test_an_alert_skips_the_graceful_move_only_if_it_says_that_the_gpu_is_down(labels, expected):
    assert stricken_by([reported(gpu="0", **labels)]) == expected


@pytest.mark.parametrize(
    ("faults", "expected"), [([], True), (["xid-48"], True), (["xid-79"], False), (["nvml-hang"], False)]
)
async def test_an_agent_contradicts_such_an_alert_only_if_it_sees_every_gpu_up(faults, expected):
    assert shows_every_gpu_up(await FakeGpuMachine(*faults).results()) == expected
