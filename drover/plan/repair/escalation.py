"""The next step of an automatic repair. It climbs from a reset to a reboot, a new machine, and a person."""

from collections.abc import Collection, Iterable
from datetime import datetime

from drover.model.alerts.alert import NOTICE_LABEL
from drover.model.alerts.rules import REPAIR_REMEDIES, AutomationRules
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import Allow, Stage
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Blocker
from drover.model.health.payloads import ReadinessResult
from drover.model.health.results import Remedy, remedy_rank
from drover.model.nodes.record import NodeRecord, Recall
from drover.model.repair.payloads import NextAction, RemediationDecision
from drover.model.repair.state import Fault, RepairAttempt
from drover.plan.drain.blockers import PERMISSION_FOR_CODE
from drover.plan.nodes.release_blockers import release_blocker
from drover.plan.repair.eligibility import describe_driver_upgrade, why_automation_off
from drover.plan.repair.faults import add_fault, open_faults
from drover.plan.repair.stages import describe_stage_moves, node_readiness_problems


def repair_wait_reason(node: Node, recall: Recall) -> str:
    """What the repair must wait for."""
    if (claim := node.record.claim) and claim.operation.key != recall.operation.key:
        return f"{claim.operation} is using it"  # which may be the very reboot that it needs
    waits = has_deferred_fault(node) and node.record.stage is not Stage.RECALLED and not open_faults(node, recall)
    return describe_driver_upgrade(node) or "an alert that came just after its boot either lasts or ends" * waits


def has_deferred_fault(node: Node) -> bool:
    """On a fault that counts only if it lasts."""
    return any(not each.label(NOTICE_LABEL) for each in node.record.alerts.deferred)


def is_dead_node(node: Node, recall: Recall) -> bool:
    """Its pods cannot stop, so it is rebooted without a drain."""
    return node.silent and bool(open_faults(node, recall))


def record_readiness_faults(gate: ReadinessResult, node: Node, recall: Recall) -> None:
    faults = [each for each in gate.faults if each.remedy in REPAIR_REMEDIES]
    if gate.final and not gate.untested:
        faults.append(_fault_at_gate("validation", gate.findings, gate, seen_by_check=True))
    if findings := node_readiness_problems(node):
        # GPUs that are not allocatable are worth a reboot. They are no proof against the machine, since a device
        # plugin that has crashed or been reconfigured looks the same.
        faults.append(_fault_at_gate("readiness", findings, gate, seen_by_check=False))
    for fault in faults:
        add_fault(recall, fault, reopen=True)


def _fault_at_gate(name: str, findings: list[str], gate: ReadinessResult, *, seen_by_check: bool) -> Fault:
    words = " and ".join(findings)[:200]
    return Fault(signature=name, words=words, remedy=Remedy.REBOOT, boot_id=gate.boot_id, seen_by_check=seen_by_check)


def proven_faults(node: Node, recall: Recall) -> list[Fault]:
    """The open faults for which the machine may be given up.

    A check or a validation pod has seen them, a rule in the settings asks for a replacement, or the node is not Ready.
    """
    faults = open_faults(node, recall)
    return [fault for fault in faults if fault.seen_by_check or fault.remedy is Remedy.REPLACE or not node.ready]


def decide_remediation(
    fleet: Fleet, node: Node, record: NodeRecord, rules: AutomationRules, gate: ReadinessResult | None, now: datetime
) -> RemediationDecision:
    recall, name = record.recall, node.name
    assert recall
    if recall.unattended and (why := why_automation_off(node, rules)):
        return _for_a_person(f"The repair stopped, as {why}.")
    if why := repair_wait_reason(node, recall):
        return RemediationDecision(next=NextAction.WAIT, why=why)
    faults = open_faults(node, recall)
    if faults and (advice := _climb(fleet, node, record, recall, faults, rules, now)):
        return advice
    if gate is None or gate.boot_id != node.boot_id:
        return RemediationDecision(next=NextAction.CHECK)
    if faults:
        reported = join_some([fault.words.rstrip(".") for fault in faults], 2, "; ")
        reboots = pluralise(count_reboots(node, record, rules, now), "reboot")
        return _for_a_person(
            f"After {reboots}, {name} is still reported as faulty: {reported}. No check or validation pod has seen "
            "a fault in the machine, so it is kept. Look at what reports it before you return or release the node."
        )
    if gate.findings:
        return _for_a_person(
            f"{name} does not pass, and no repair is known for it: {join_some(gate.findings, 3, '; ')}."
        )
    if not gate.by_agent:
        return _for_a_person(f"{name} looks well to Kubernetes, but has no agent to vouch for it.")
    return RemediationDecision(
        next=NextAction.RETURN, why=describe_attempts(record, recall) or "Its checks found nothing wrong"
    )


def count_reboots(
    node: Node, record: NodeRecord, rules: AutomationRules, now: datetime, *, proven_only: bool = False
) -> int:
    """One that was interrupted counts only if the node did reboot."""
    recent = _recent(record, Remedy.REBOOT, rules, now)
    if proven_only:
        recent = [attempt for attempt in recent if not attempt.for_alert_only]
    return sum(bool(each.ended) or each.boot_id != node.boot_id for each in recent)


def describe_attempts(record: NodeRecord, recall: Recall) -> str:
    tried = [each.remedy for each in record.repairs if each.at >= recall.since and each.ended]
    nouns = {Remedy.RESET_GPU: "GPU reset", Remedy.REBOOT: "reboot"}
    counts = [pluralise(tried.count(remedy), noun) for remedy, noun in nouns.items() if remedy in tried]
    return f"After {' and '.join(counts)}" if counts else ""


def granted_permissions(recall: Recall, rules: AutomationRules, now: datetime) -> list[Allow]:
    return rules.allow if now >= recall.since + rules.allow_after else []


def _climb(
    fleet: Fleet,
    node: Node,
    record: NodeRecord,
    recall: Recall,
    faults: list[Fault],
    rules: AutomationRules,
    now: datetime,
) -> RemediationDecision | None:
    """Returns None when only a replacement is left, and nothing proves that the machine is at fault."""
    worst = max(faults, key=lambda each: remedy_rank(each.remedy))
    advice = RemediationDecision(
        next=NextAction.REMEDIATE, why=worst.signature, faults=[each.signature for each in faults]
    )
    gpus = sorted({each.gpu for each in faults})
    idle = record.stage is not Stage.RECALLED and not fleet.pods_to_drain(node.name)
    if worst.remedy is Remedy.RESET_GPU and idle and _may_reset(record, recall, gpus, rules, now):
        advice.remedy, advice.gpus = Remedy.RESET_GPU, gpus
        return advice
    # Reboots that a false alert caused do not use up those that a real fault is due.
    proven = proven_faults(node, recall)
    reboots = count_reboots(node, record, rules, now, proven_only=bool(proven))
    if worst.remedy is not Remedy.REPLACE and reboots < rules.max_reboots:
        advice.remedy = Remedy.REBOOT
        return advice
    if not proven:
        return None
    worst = max(proven, key=lambda fault: remedy_rank(fault.remedy))
    outlived = f", which has outlived {pluralise(reboots, 'reboot')}" * (worst.remedy is not Remedy.REPLACE)
    advice.why = worst.words.rstrip(".") + outlived
    if why_not := _why_kept(fleet, node, granted_permissions(recall, rules, now)):
        return _for_a_person(f"{advice.why.rstrip('.')}. Its machine is not replaced: {why_not}")
    advice.remedy, advice.successor = Remedy.REPLACE, record.surge
    return advice


def _may_reset(record: NodeRecord, recall: Recall, gpus: list[str], rules: AutomationRules, now: datetime) -> bool:
    """Each GPU once a recall."""
    made = [each for each in _recent(record, Remedy.RESET_GPU, rules, now) if each.ended and set(each.gpus) & set(gpus)]
    return all(gpus) and len(made) < max(rules.max_reboots, 1) and all(each.at < recall.since for each in made)


def _recent(record: NodeRecord, remedy: Remedy, rules: AutomationRules, now: datetime) -> list[RepairAttempt]:
    since = min(now - rules.reboots_within, record.recall.since if record.recall else now)
    return [each for each in record.repairs if each.remedy is remedy and each.at >= since]


def _why_kept(fleet: Fleet, node: Node, allow: Collection[Allow]) -> str:
    group = fleet.group_of(node)
    if node.record.protected:
        return "it is protected."
    if not (group and group.status.pool):
        return "it is in no group with a pool."
    refusal = release_blocker(fleet, node, allow)
    return f"{refusal.cause} {refusal.way_out}".strip() if refusal else ""


def describe_next_steps(node: str, stage: Stage) -> str:
    others = f"`drover release {node}` gives its machine up, and `drover recall {node} --auto` tries again."
    return f"{describe_stage_moves(node, stage)} {others}"


def command_to_unblock(node: str, recall: Recall, allow: Collection[Allow], blockers: Iterable[Blocker]) -> str:
    """Nothing where no permission would do."""
    needed = {PERMISSION_FOR_CODE.get(each.code) for each in blockers}
    if None in needed:
        return ""
    return f"drover recall {node}{' --auto' * recall.auto} --allow {','.join(sorted(filter(None, {*needed, *allow})))}"


def change_token(node: Node) -> str:
    """Changes when a recall that is waiting has something new to do."""
    recall = node.record.recall
    if not (recall and recall.repairs_itself):
        return ""
    down = sum(fault.gpu_down for fault in recall.faults)
    return f"{repair_wait_reason(node, recall)} {is_dead_node(node, recall)} {len(recall.faults)} {down}"


def _for_a_person(why: str) -> RemediationDecision:
    return RemediationDecision(next=NextAction.NEEDS_PERSON, why=why)
