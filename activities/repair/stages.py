"""Moves a recalled node to its next stage."""

from datetime import UTC, datetime

from temporalio import activity

from activities.common.dependencies import Activities, now
from activities.health.checks import find_faults, has_agent
from activities.nodes.machine_lookup import cloud_hazard_warnings
from activities.nodes.pause import node_result
from activities.repair.reschedule_displaced import admit_displaced_pods, await_displaced_pods
from drover.model.cluster.objects import Node
from drover.model.common.enums import Stage, StageMove
from drover.model.common.results import NodeResult
from drover.model.common.text import as_sentence, join_some, shorten
from drover.model.nodes.record import HoldKind, NodeRecord
from drover.model.repair.payloads import StageChangeInput
from drover.model.repair.state import Fault
from drover.plan.nodes.cordon import describe_remaining_cordon
from drover.plan.repair import stages
from drover.plan.repair.escalation import has_deferred_fault
from drover.plan.repair.faults import open_faults

_UNDO_CHECK_SECONDS = 15
_ACTIONS = {StageMove.REPAIR: "repairing", StageMove.PRODUCTION: "production", StageMove.UNDO: "recall-undone"}


class RecallStageActivities(Activities):
    @activity.defn(name="change_stage")
    async def change_stage(self, change: StageChangeInput) -> NodeResult:
        deps, target, request, move = self._deps, change.target, change.request, change.move
        deps.cache.require_current()
        await deps.cache.refresh_pods_on(target.node.name)
        before = await deps.nodes.read(target.node)
        recall = before.record.recall
        needs_fence = recall and move is not StageMove.REPAIR and await admit_displaced_pods(deps, target, recall)
        excused = change.gate.faults if change.gate else await self._faults_excused_by_undo(before, move)

        def apply(node: Node, record: NodeRecord) -> None:
            if record.has_entry(f"{target.operation.key}-{change.key}"):
                return
            found = _gate_findings(node, change)
            if request.automatic and move is StageMove.REPAIR:  # Its reboot drains any pod that has arrived since.
                record.stage = stages.next_stage(node.name, record.stage, move)
            else:
                record.stage = stages.validate_stage_move(deps.fleet, node, move, override=request.override, also=found)
            action, detail = _ACTIONS[move], request.reason
            if move is StageMove.PRODUCTION and (ignored := [*stages.node_readiness_problems(node), *found]):
                action, detail = "production-override", f"Although {shorten(' and '.join(ignored), 85)}: {detail}"
            record.add_entry(target.history_entry(change.key, action, detail, now(), by=request.by))
            if record.recall and record.stage is Stage.PRODUCTION:
                _end_recall(node, record, move, excused)
                if needs_fence and not record.holds:
                    record.fences.append(target.operation)
            elif record.recall:
                record.recall.stage_since = now()

        node = await deps.nodes.edit(target.node, apply)
        is_fenced = any(fence.key == target.operation.key for fence in node.record.fences)
        if node.record.stage is Stage.PRODUCTION and is_fenced:
            await await_displaced_pods(deps, target)
        result = node_result(node, _describe_change(node, change))
        if move is StageMove.REPAIR and not request.automatic:
            result.warnings = await cloud_hazard_warnings(deps, node)
        if change.gate:
            faults = open_faults(before, recall) if recall else []
            result.warnings = [*change.gate.warnings, *(f"Drover has not repaired {fault.words}" for fault in faults)]
        return result

    async def _faults_excused_by_undo(self, node: Node, move: StageMove) -> list[Fault]:
        """Include every failing check: one fault can fail several, and the rest would recall the node again."""
        faults = node.record.recall.faults if node.record.recall and move is StageMove.UNDO else []
        if faults and has_agent(self._deps, node):
            return [*faults, *await find_faults(self._deps, node, _UNDO_CHECK_SECONDS)]
        return faults


def _describe_change(node: Node, change: StageChangeInput) -> str:
    stage, request = node.record.stage, change.request
    sentences = [f"{node.name} is in stage {stage.display_name}."]
    if request.automatic and request.reason:
        sentences.append(as_sentence(request.reason))
    if change.move is StageMove.REPAIR and not request.automatic:
        sentences.append(stages.describe_manual_repair(node.name))
    if stage is Stage.PRODUCTION:
        sentences.append(describe_remaining_cordon(node, node.record))
    else:
        sentences.append(stages.describe_stage_moves(node.name, stage))
    if change.gate and not change.gate.by_agent:
        sentences.append("Its group has no agent, so this went by what Kubernetes can see.")
    return " ".join(filter(None, sentences))


def _end_recall(node: Node, record: NodeRecord, move: StageMove, excused: list[Fault]) -> None:
    """Lift the recall's holds. The `excused` faults will not recall the node again in this boot."""
    lifted = [HoldKind.RECALL, HoldKind.CHECKS, *([HoldKind.REBOOT] if move is StageMove.PRODUCTION else [])]
    record.recall, record.holds = None, [hold for hold in record.holds if hold.kind not in lifted]
    log = record.alerts
    earlier = log.excused if log.excused_boot == node.boot_id else []
    log.excused = sorted({*earlier, *(fault.signature for fault in excused)})[:50]
    log.returned_at, log.excused_boot = datetime.now(UTC), node.boot_id


def _gate_findings(node: Node, change: StageChangeInput) -> list[str]:
    """List what keeps the node from production, beyond the problems that Kubernetes shows."""
    if not (gate := change.gate):
        return []
    findings = list(gate.findings)
    if gate.boot_id != node.boot_id:
        findings.append("it has rebooted since its checks")
    if change.request.automatic:
        if not gate.by_agent:
            findings.append("its group has no agent, so only a person can return it")
        if node.record.recall and (faults := open_faults(node, node.record.recall)):
            findings.append(f"nothing has repaired {join_some([fault.signature for fault in faults], 3)}")
        if has_deferred_fault(node):
            findings.append("an alert on it has been deferred")
    return findings
