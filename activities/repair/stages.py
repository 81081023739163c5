"""Moves a recalled node to its next stage."""

from datetime import UTC, datetime

from temporalio import activity

from activities.common.dependencies import Activities, now
from activities.health.checks import has_agent, run_node_checks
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
from drover.plan.repair.escalation import has_deferred_fault
from drover.plan.repair.faults import faults_from_checks, open_faults
from drover.plan.repair.stages import describe_stage_moves, next_stage, node_readiness_problems, validate_stage_move

_LAST_LOOK_SECONDS = 15
_ACTIONS = {StageMove.REPAIR: "repairing", StageMove.PRODUCTION: "production", StageMove.UNDO: "recall-undone"}


class RecallStageActivities(Activities):
    @activity.defn(name="change_stage")
    async def change_stage(self, change: StageChangeInput) -> NodeResult:
        deps, target, request = self._deps, change.target, change.request
        deps.cache.require_current()
        await deps.cache.refresh_pods_on(target.node.name)
        before = await deps.nodes.read(target.node)
        recall = before.record.recall
        awaited = bool(
            recall and change.move is not StageMove.REPAIR and await admit_displaced_pods(deps, target, recall)
        )

        overlooked = change.gate.faults if change.gate else await self._overlooked_by_undo(before, change.move)

        def move(node: Node, record: NodeRecord) -> None:
            if record.has_entry(f"{target.operation.key}-{change.key}"):
                return
            also = _beyond_the_node(node, change)
            if request.automatic and change.move is StageMove.REPAIR:  # its reboot drains whatever has come since
                record.stage = next_stage(node.name, record.stage, change.move)
            else:
                record.stage = validate_stage_move(deps.fleet, node, change.move, override=request.override, also=also)
            action, detail = _ACTIONS[change.move], request.reason
            if change.move is StageMove.PRODUCTION and (
                findings := " and ".join([*node_readiness_problems(node), *also])
            ):
                action, detail = "production-override", f"Although {shorten(findings, 85)}: {request.reason}"
            record.add_entry(target.history_entry(change.key, action, detail, now(), by=request.by))
            if record.recall and record.stage is Stage.PRODUCTION:
                _end_recall(node, record, change.move, overlooked)
                record.fences += [target.operation] * (awaited and not record.holds)
            elif record.recall:
                record.recall.stage_since = now()

        node = await deps.nodes.edit(target.node, move)
        stage = node.record.stage
        if stage is Stage.PRODUCTION and any(each.key == target.operation.key for each in node.record.fences):
            await await_displaced_pods(deps, target)
        following = (
            describe_remaining_cordon(node, node.record)
            if stage is Stage.PRODUCTION
            else describe_stage_moves(node.name, stage)
        )
        how = as_sentence(request.reason) if request.automatic and request.reason else ""
        result = node_result(
            node, " ".join(filter(None, [f"{node.name} is in stage {stage.display_name}.", how, following]))
        )
        result.warnings = (
            await cloud_hazard_warnings(deps, node) if change.move is StageMove.REPAIR and not request.automatic else []
        )
        if change.gate:
            untreated = (
                [f"No repair of Drover's has treated {each.words}" for each in open_faults(before, recall)]
                if recall
                else []
            )
            result.warnings = [*change.gate.warnings, *untreated]
            result.message += " Its group has no agent, so this went by what Kubernetes can see." * (
                not change.gate.by_agent
            )
        return result

    async def _overlooked_by_undo(self, node: Node, move: StageMove) -> list[Fault]:
        """One trouble can fail several checks, and the others would recall the node again at the next sweep."""
        faults = node.record.recall.faults if node.record.recall and move is StageMove.UNDO else []
        if not (faults and has_agent(self._deps, node)):
            return faults
        report, seen = await run_node_checks(self._deps, node, [], faults_only=True, seconds=_LAST_LOOK_SECONDS)
        return [*faults, *faults_from_checks(node, [*report.results, *seen])]


def _end_recall(node: Node, record: NodeRecord, move: StageMove, overlooked: list[Fault]) -> None:
    """What a person has returned the node in spite of does not recall it again in this boot."""
    lifted = [HoldKind.RECALL, HoldKind.CHECKS, *[HoldKind.REBOOT] * (move is StageMove.PRODUCTION)]
    record.recall, record.holds = None, [hold for hold in record.holds if hold.kind not in lifted]
    log = record.alerts
    earlier = log.excused if log.excused_boot == node.boot_id else []
    log.excused = sorted({*earlier, *(each.signature for each in overlooked)})[:50]
    log.returned_at, log.excused_boot = datetime.now(UTC), node.boot_id


def _beyond_the_node(node: Node, change: StageChangeInput) -> list[str]:
    if not (gate := change.gate):
        return []
    findings = [*gate.findings, *["it has rebooted since its checks"] * (gate.boot_id != node.boot_id)]
    if change.request.automatic:
        findings += ["its group has no agent, so only a person can return it"] * (not gate.by_agent)
        if node.record.recall and (faults := open_faults(node, node.record.recall)):
            findings.append(f"nothing has treated {join_some([each.signature for each in faults], 3)}")
        findings += ["an alert on it is waiting to be judged"] * has_deferred_fault(node)
    return findings
