"""Opens a recall, and keeps watch over it."""

import time
from contextlib import aclosing
from datetime import timedelta

from temporalio import activity

from activities.alerts.rules import automation_rules_for, notify_about_recall
from activities.common.dependencies import Activities, Dependencies, now
from activities.drain.admit import plan_live_drain
from activities.health.checks import has_agent, run_node_checks
from drover.kube.cache import node_topic
from drover.model.cluster.objects import Node
from drover.model.common.enums import Stage
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import NotificationTopic
from drover.model.common.payloads import NodeInput, NodeTarget
from drover.model.common.text import as_sentence, join_some
from drover.model.drain.plan import Blocker
from drover.model.nodes.record import Hold, HoldKind, NodeRecord, Operation, Recall
from drover.model.repair.payloads import OpenRecallInput, RecallSnapshot, RecallWatchInput
from drover.plan.repair import escalation
from drover.plan.repair.faults import open_faults, pods_on_failed_gpus, shows_every_gpu_up
from drover.plan.repair.stages import describe_stage_moves, expected_gpus, remaining_on_node

_CHECKS_OF_DEAD_GPUS = ["xid", "presence", "recovery-action"]
_REPLAN_SECONDS = 2.0
_LONGEST_REPLAN_SECONDS = 15.0
_NEWS_FOR = timedelta(hours=1)  # within which Temporal surely remembers what was told


class RecallActivities(Activities):
    @activity.defn(name="open_recall")
    async def open_recall(self, opening: OpenRecallInput) -> RecallSnapshot:
        """Holds the node, or takes over a recall whose run has closed."""
        target = opening.target
        earlier = (await self._deps.nodes.read(target.node)).record.recall
        closed = earlier.operation if earlier and await self._deps.liveness.is_closed(earlier.operation) else None

        def recall(node: Node, record: NodeRecord) -> None:
            if record.recall:
                if record.recall.operation.is_unstarted:
                    reason, by = record.recall.reason, record.recall.by
                    record.add_entry(target.history_entry("recalled", "recalled", reason, record.recall.since, by=by))
                _adopt(target, node, record.recall, closed, record.stage)
            elif opening.adopt_only:
                raise DroverError(
                    Code.WRONG_STAGE, f"{node.name} is not recalled.", describe_stage_moves(node.name, record.stage)
                )
            else:
                record.stage = Stage.RECALLED
                record.recall = Recall(
                    operation=target.operation,
                    since=now(),
                    stage_since=now(),
                    reason=target.reason,
                    by=target.by,
                    gpus=expected_gpus(node),
                )
                record.add_entry(target.history_entry("recalled", "recalled", target.reason, now()))
            _keep_hold(record)
            if opening.auto is not None:
                _set_auto(target, record, auto=opening.auto)

        node = await self._deps.nodes.edit(target.node, recall)
        return RecallSnapshot(stage=node.record.stage, recall=node.record.recall)

    @activity.defn(name="review_recall")
    async def review_recall(self, step: NodeInput) -> RecallSnapshot:
        """Restores the hold if someone lifted it, and makes an empty node Ready to Repair."""
        deps, target = self._deps, step.target
        deps.cache.require_current()
        await deps.cache.refresh_pods_on(target.node.name)

        def review(node: Node, record: NodeRecord) -> None:
            if not record.recall or record.recall.operation.key != target.operation.key:
                return
            hold = _keep_hold(record)
            if record.stage is Stage.RECALLED and not remaining_on_node(deps.fleet, node):
                record.stage, record.recall.stage_since, hold.emptied = Stage.READY_TO_REPAIR, now(), True
                record.add_entry(
                    target.history_entry(
                        "ready", "ready-to-repair", "Its pods are gone and its volumes detached", now(), by=""
                    )
                )

        node = await deps.nodes.edit(target.node, review)
        recall = node.record.recall
        if not recall or recall.operation.key != target.operation.key:
            return RecallSnapshot(stage=Stage.PRODUCTION)  # ended by hand, and perhaps recalled anew by another
        await _tell_progress(deps, node, recall)
        state = RecallSnapshot(
            stage=node.record.stage,
            recall=recall,
            occupied_by=remaining_on_node(deps.fleet, node),
            gist=escalation.change_token(node),
        )
        if recall.repairs_itself:
            state.rules = automation_rules_for(deps, deps.fleet.group_name(node))
            state.hindrance, state.dead = (
                escalation.repair_wait_reason(node, recall),
                escalation.is_dead_node(node, recall),
            )
            if state.occupied_by and not state.dead:
                state.stricken = await self._pods_on_dead_gpus(node, recall)
        return state

    async def _pods_on_dead_gpus(self, node: Node, recall: Recall) -> list[str]:
        """A pod loses its graceful move on an alert's word only if the node's agent does not contradict it."""
        deps = self._deps
        faults = [fault for fault in open_faults(node, recall) if fault.gpu_down]
        if not has_agent(deps, node):
            return pods_on_failed_gpus(deps.fleet, node, faults, [])
        if not all(fault.seen_by_check for fault in faults):
            report, _ = await run_node_checks(deps, node, _CHECKS_OF_DEAD_GPUS)
            if shows_every_gpu_up(report.results):
                faults = [fault for fault in faults if fault.seen_by_check]
        cards = await deps.agents.list_gpus(node) if any(fault.gpu for fault in faults) else []
        return pods_on_failed_gpus(deps.fleet, node, faults, cards)

    @activity.defn(name="keep_vigil")
    async def keep_vigil(self, vigil: RecallWatchInput) -> None:
        deps, ref = self._deps, vigil.target.node
        await _tell_blockers(deps, await deps.nodes.edit(ref, lambda _, record: _note_blockers(vigil, record)), vigil)
        began = planned = time.time()
        async with aclosing(deps.cache.changes([node_topic(ref.name)], tick=1.0)) as changes:
            async for _ in changes:
                node = deps.fleet.nodes.get(ref.name)
                if not node or not node.matches_ref(ref) or not node.cordoned or node.record.stage is not vigil.stage:
                    return
                if time.time() >= vigil.until.timestamp() or not node.record.hold(HoldKind.RECALL):
                    return
                if vigil.gist not in (None, escalation.change_token(node)):
                    return
                if vigil.stage is Stage.RECALLED and not remaining_on_node(deps.fleet, node):
                    return
                # A blocker may stand for weeks: look less often the longer it has.
                if time.time() - planned < min(max(_REPLAN_SECONDS, (planned - began) / 10), _LONGEST_REPLAN_SECONDS):
                    continue
                planned = time.time()
                if vigil.occupied_by is not None and remaining_on_node(deps.fleet, node) != vigil.occupied_by:
                    return
                if vigil.rules and vigil.rules != automation_rules_for(deps, deps.fleet.group_name(node)):
                    return
                if vigil.order:
                    plan = await plan_live_drain(deps, vigil.order)
                    if _gist(plan.blockers) != _gist(vigil.blockers):
                        return


def _adopt(target: NodeTarget, node: Node, recall: Recall, closed: Operation | None, stage: Stage) -> None:
    ours = recall.operation.key == target.operation.key or recall.operation.is_unstarted
    if not ours and recall.operation != closed:
        cause = f"{node.name} is already recalled, by {recall.operation}."
        raise DroverError(Code.ALREADY_RECALLED, cause, describe_stage_moves(node.name, stage))
    recall.operation = target.operation


def _keep_hold(record: NodeRecord) -> Hold:
    recall = record.recall
    assert recall
    hold = record.hold(HoldKind.RECALL)
    if hold is None:
        hold = Hold(
            kind=HoldKind.RECALL, operation=recall.operation, since=recall.since, reason=recall.reason, by=recall.by
        )
        record.holds.append(hold)
    hold.operation = recall.operation
    return hold


def _note_blockers(vigil: RecallWatchInput, record: NodeRecord) -> None:
    """Once for each stretch of being blocked, however often the blockers change."""
    if vigil.order and vigil.blockers and [entry.action for entry in record.history[-1:]] != ["drain-blocked"]:
        detail = join_some([blocker.cause for blocker in vigil.blockers], most=3, separator=" ")
        record.add_entry(
            vigil.target.history_entry(f"{vigil.order.attempt}-blocked", "drain-blocked", detail, now(), by="")
        )


def _gist(blockers: list[Blocker]) -> set[tuple[Code, str]]:
    return {(blocker.code, blocker.pod) for blocker in blockers}


def _set_auto(target: NodeTarget, record: NodeRecord, *, auto: bool) -> None:
    """A person has spoken, so the recall is theirs from here on."""
    recall = record.recall
    assert recall
    if recall.repairs_itself and not auto:
        record.add_entry(target.history_entry(f"taken-over-{now().timestamp()}", "taken-over", target.reason, now()))
    recall.auto, recall.unattended, recall.needs_person = auto, False, ""


async def _tell_progress(deps: Dependencies, node: Node, recall: Recall) -> None:
    stage, recent = node.record.stage, now() - _NEWS_FOR
    if recall.repairs_itself and recall.since > recent:
        way_out = f"Nothing to do. `drover recall {node.name}` takes it over."
        title = f"{node.name} is being repaired"
        await notify_about_recall(deps, node, recall, NotificationTopic.REPAIR_STARTED, title, recall.reason, way_out)
    elif recall.unattended and not recall.auto and stage is Stage.READY_TO_REPAIR and recall.stage_since > recent:
        title, way_out = f"{node.name} is empty, and needs a person", describe_stage_moves(node.name, stage)
        await notify_about_recall(deps, node, recall, NotificationTopic.NEEDS_PERSON, title, recall.reason, way_out)


async def _tell_blockers(deps: Dependencies, node: Node, vigil: RecallWatchInput) -> None:
    if (recall := node.record.recall) and vigil.blockers and not vigil.quiet:
        title = f"{node.name} is held, but its drain is blocked"
        cause = " ".join(
            [as_sentence(recall.reason or title), join_some([each.cause for each in vigil.blockers], 3, " ")]
        )
        command = escalation.command_to_unblock(
            node.name, recall, vigil.order.allow if vigil.order else (), vigil.blockers
        )
        way_out = f"It goes on by itself if that clears. To go past it: `{command}`" if command else ""
        await notify_about_recall(
            deps, node, recall, NotificationTopic.DRAIN_BLOCKED, title, cause, way_out or vigil.blockers[0].way_out
        )
