"""Opens a recall, and keeps watch over it."""

import time
from contextlib import aclosing
from datetime import timedelta

from temporalio import activity

from activities.alerts.rules import automation_of, tell_of_recall
from activities.common.context import Tools, now
from activities.drain.admit import make_plan
from activities.health.checks import examine, has_agent
from drover.kube.cache import node_topic
from drover.model.cluster.objects import Node
from drover.model.common.enums import Stage
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import Topic
from drover.model.common.payloads import Step, Target
from drover.model.common.text import sentence, some
from drover.model.drain.plan import Blocker
from drover.model.nodes.record import Hold, HoldKind, NodeRecord, Operation, Recall
from drover.model.repair.payloads import OpenRecall, RecallState, Vigil
from drover.plan.repair import escalation
from drover.plan.repair.faults import open_faults, shows_every_gpu_up, stricken_pods
from drover.plan.repair.stages import expected_gpus, occupied_by, open_moves

_CHECKS_OF_DEAD_GPUS = ["xid", "presence", "recovery-action"]
_REPLAN_SECONDS = 2.0
_LONGEST_REPLAN_SECONDS = 15.0
_NEWS_FOR = timedelta(hours=1)  # within which Temporal surely remembers what was told


class Recalling:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="open_recall")
    async def open_recall(self, opening: OpenRecall) -> RecallState:
        """Holds the node, or takes over a recall whose run has closed."""
        target = opening.target
        earlier = (await self._tools.nodes.read(target.node)).record.recall
        closed = earlier.operation if earlier and await self._tools.liveness.is_closed(earlier.operation) else None

        def recall(node: Node, record: NodeRecord) -> None:
            if record.recall:
                if record.recall.operation.is_unstarted:
                    reason, by = record.recall.reason, record.recall.by
                    record.note(target.entry("recalled", "recalled", reason, record.recall.since, by=by))
                _adopt(target, node, record.recall, closed, record.stage)
            elif opening.adopt_only:
                raise DroverError(
                    Code.WRONG_STAGE, f"{node.name} is not recalled.", open_moves(node.name, record.stage)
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
                record.note(target.entry("recalled", "recalled", target.reason, now()))
            _keep_hold(record)
            if opening.auto is not None:
                _set_auto(target, record, auto=opening.auto)

        node = await self._tools.nodes.edit(target.node, recall)
        return RecallState(stage=node.record.stage, recall=node.record.recall)

    @activity.defn(name="review_recall")
    async def review_recall(self, step: Step) -> RecallState:
        """Restores the hold if someone lifted it, and makes an empty node Ready to Repair."""
        tools, target = self._tools, step.target
        tools.cache.require_current()
        await tools.cache.read_pods_on(target.node.name)

        def review(node: Node, record: NodeRecord) -> None:
            if not record.recall or record.recall.operation.key != target.operation.key:
                return
            hold = _keep_hold(record)
            if record.stage is Stage.RECALLED and not occupied_by(tools.fleet, node):
                record.stage, record.recall.stage_since, hold.emptied = Stage.READY_TO_REPAIR, now(), True
                record.note(
                    target.entry("ready", "ready-to-repair", "Its pods are gone and its volumes detached", now(), by="")
                )

        node = await tools.nodes.edit(target.node, review)
        recall = node.record.recall
        if not recall or recall.operation.key != target.operation.key:
            return RecallState(stage=Stage.PRODUCTION)  # ended by hand, and perhaps recalled anew by another
        await _tell_progress(tools, node, recall)
        state = RecallState(
            stage=node.record.stage,
            recall=recall,
            occupied_by=occupied_by(tools.fleet, node),
            gist=escalation.gist(node),
        )
        if recall.repairs_itself:
            state.rules = automation_of(tools, tools.fleet.group_name(node))
            state.hindrance, state.dead = escalation.hindrance(node, recall), escalation.is_dead(node, recall)
            if state.occupied_by and not state.dead:
                state.stricken = await self._pods_on_dead_gpus(node, recall)
        return state

    async def _pods_on_dead_gpus(self, node: Node, recall: Recall) -> list[str]:
        """A pod loses its graceful move on an alert's word only if the node's agent does not contradict it."""
        tools = self._tools
        faults = [fault for fault in open_faults(node, recall) if fault.gpu_down]
        if not has_agent(tools, node):
            return stricken_pods(tools.fleet, node, faults, [])
        if not all(fault.seen_by_check for fault in faults):
            report, _ = await examine(tools, node, _CHECKS_OF_DEAD_GPUS)
            if shows_every_gpu_up(report.results):
                faults = [fault for fault in faults if fault.seen_by_check]
        cards = await tools.agents.cards(node) if any(fault.gpu for fault in faults) else []
        return stricken_pods(tools.fleet, node, faults, cards)

    @activity.defn(name="keep_vigil")
    async def keep_vigil(self, vigil: Vigil) -> None:
        tools, ref = self._tools, vigil.target.node
        await _tell_blockers(tools, await tools.nodes.edit(ref, lambda _, record: _note_blockers(vigil, record)), vigil)
        began = planned = time.time()
        async with aclosing(tools.cache.changes([node_topic(ref.name)], tick=1.0)) as changes:
            async for _ in changes:
                node = tools.fleet.nodes.get(ref.name)
                if not node or not node.is_machine(ref) or not node.cordoned or node.record.stage is not vigil.stage:
                    return
                if time.time() >= vigil.until.timestamp() or not node.record.hold(HoldKind.RECALL):
                    return
                if vigil.gist not in (None, escalation.gist(node)):
                    return
                if vigil.stage is Stage.RECALLED and not occupied_by(tools.fleet, node):
                    return
                # A blocker may stand for weeks: look less often the longer it has.
                if time.time() - planned < min(max(_REPLAN_SECONDS, (planned - began) / 10), _LONGEST_REPLAN_SECONDS):
                    continue
                planned = time.time()
                if vigil.occupied_by is not None and occupied_by(tools.fleet, node) != vigil.occupied_by:
                    return
                if vigil.rules and vigil.rules != automation_of(tools, tools.fleet.group_name(node)):
                    return
                if vigil.order:
                    plan = await make_plan(tools, vigil.order)
                    if _gist(plan.blockers) != _gist(vigil.blockers):
                        return


def _adopt(target: Target, node: Node, recall: Recall, closed: Operation | None, stage: Stage) -> None:
    ours = recall.operation.key == target.operation.key or recall.operation.is_unstarted
    if not ours and recall.operation != closed:
        cause = f"{node.name} is already recalled, by {recall.operation}."
        raise DroverError(Code.ALREADY_RECALLED, cause, open_moves(node.name, stage))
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


def _note_blockers(vigil: Vigil, record: NodeRecord) -> None:
    """Once for each stretch of being blocked, however often the blockers change."""
    if vigil.order and vigil.blockers and [entry.action for entry in record.history[-1:]] != ["drain-blocked"]:
        detail = some([blocker.cause for blocker in vigil.blockers], most=3, separator=" ")
        record.note(vigil.target.entry(f"{vigil.order.attempt}-blocked", "drain-blocked", detail, now(), by=""))


def _gist(blockers: list[Blocker]) -> set[tuple[Code, str]]:
    return {(blocker.code, blocker.pod) for blocker in blockers}


def _set_auto(target: Target, record: NodeRecord, *, auto: bool) -> None:
    """A person has spoken, so the recall is theirs from here on."""
    recall = record.recall
    assert recall
    if recall.repairs_itself and not auto:
        record.note(target.entry(f"taken-over-{now().timestamp()}", "taken-over", target.reason, now()))
    recall.auto, recall.unattended, recall.needs_person = auto, False, ""


async def _tell_progress(tools: Tools, node: Node, recall: Recall) -> None:
    stage, recent = node.record.stage, now() - _NEWS_FOR
    if recall.repairs_itself and recall.since > recent:
        way_out = f"Nothing to do. `drover recall {node.name}` takes it over."
        title = f"{node.name} is being repaired"
        await tell_of_recall(tools, node, recall, Topic.REPAIR_STARTED, title, recall.reason, way_out)
    elif recall.unattended and not recall.auto and stage is Stage.READY_TO_REPAIR and recall.stage_since > recent:
        title, way_out = f"{node.name} is empty, and needs a person", open_moves(node.name, stage)
        await tell_of_recall(tools, node, recall, Topic.NEEDS_PERSON, title, recall.reason, way_out)


async def _tell_blockers(tools: Tools, node: Node, vigil: Vigil) -> None:
    if (recall := node.record.recall) and vigil.blockers and not vigil.quiet:
        title = f"{node.name} is held, but its drain is blocked"
        cause = " ".join([sentence(recall.reason or title), some([each.cause for each in vigil.blockers], 3, " ")])
        command = escalation.command_to_unblock(
            node.name, recall, vigil.order.allow if vigil.order else (), vigil.blockers
        )
        way_out = f"It goes on by itself if that clears. To go past it: `{command}`" if command else ""
        await tell_of_recall(
            tools, node, recall, Topic.DRAIN_BLOCKED, title, cause, way_out or vigil.blockers[0].way_out
        )
