"""Opens a recall, moves its node to Ready to Repair once it is drained, and watches the node for changes."""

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
from drover.model.nodes.record import Hold, HoldKind, NodeRecord, Recall
from drover.model.repair.payloads import OpenRecallInput, RecallSnapshot, RecallWatchInput
from drover.plan.repair import escalation
from drover.plan.repair.faults import open_faults, pods_on_failed_gpus, shows_every_gpu_up
from drover.plan.repair.stages import describe_stage_moves, expected_gpus, remaining_on_node

_GPU_DOWN_CHECKS = ["xid", "presence", "recovery-action"]
_REPLAN_SECONDS = 2.0
_LONGEST_REPLAN_SECONDS = 15.0
_NOTIFY_WITHIN = timedelta(hours=1)  # For this long, Temporal is sure to remember a notification and drop its repeats.


class RecallActivities(Activities):
    @activity.defn(name="open_recall")
    async def open_recall(self, request: OpenRecallInput) -> RecallSnapshot:
        """Recall and cordon the node, or take over a recall whose workflow has closed."""
        target = request.target
        earlier = (await self._deps.nodes.read(target.node)).record.recall
        closed = earlier.operation if earlier and await self._deps.liveness.is_closed(earlier.operation) else None

        def recall(node: Node, record: NodeRecord) -> None:
            if record.recall:
                owner = record.recall.operation
                if owner.is_unstarted:  # The router opened this recall, and left the history entry to its workflow.
                    reason, by = record.recall.reason, record.recall.by
                    record.add_entry(target.history_entry("recalled", "recalled", reason, record.recall.since, by=by))
                elif owner.key != target.operation.key and owner != closed:
                    cause = f"{node.name} is already recalled, by {owner}."
                    raise DroverError(Code.ALREADY_RECALLED, cause, describe_stage_moves(node.name, record.stage))
                record.recall.operation = target.operation
            elif request.adopt_only:
                way_out = describe_stage_moves(node.name, record.stage)
                raise DroverError(Code.WRONG_STAGE, f"{node.name} is not recalled.", way_out)
            else:
                record.stage = Stage.RECALLED
                record.recall = Recall(operation=target.operation, since=now(), stage_since=now(), by=target.by)
                record.recall.reason, record.recall.gpus = target.reason, expected_gpus(node)
                record.add_entry(target.history_entry("recalled", "recalled", target.reason, now()))
            _ensure_hold(record, record.recall)
            if request.auto is not None:
                _set_auto(target, record, record.recall, auto=request.auto)

        node = await self._deps.nodes.edit(target.node, recall)
        return RecallSnapshot(stage=node.record.stage, recall=node.record.recall)

    @activity.defn(name="review_recall")
    async def reconcile_recall(self, request: NodeInput) -> RecallSnapshot:
        """Make a drained node Ready to Repair, restore a lifted hold, notify of progress, and return the state."""
        deps, target = self._deps, request.target
        deps.cache.require_current()
        await deps.cache.refresh_pods_on(target.node.name)

        def reconcile(node: Node, record: NodeRecord) -> None:
            if not record.recall or record.recall.operation.key != target.operation.key:
                return
            hold = _ensure_hold(record, record.recall)
            if record.stage is Stage.RECALLED and not remaining_on_node(deps.fleet, node):
                record.stage, record.recall.stage_since, hold.emptied = Stage.READY_TO_REPAIR, now(), True
                detail = "Its pods are gone and its volumes detached"
                record.add_entry(target.history_entry("ready", "ready-to-repair", detail, now(), by=""))

        node = await deps.nodes.edit(target.node, reconcile)
        recall = node.record.recall
        if not recall or recall.operation.key != target.operation.key:
            return RecallSnapshot(stage=Stage.PRODUCTION)  # Someone ended this recall, and may have opened another.
        await _notify_progress(deps, node, recall)
        snapshot = RecallSnapshot(stage=node.record.stage, recall=recall, gist=escalation.change_token(node))
        snapshot.occupied_by = remaining_on_node(deps.fleet, node)
        if recall.repairs_itself:
            snapshot.rules = automation_rules_for(deps, deps.fleet.group_name(node))
            snapshot.hindrance = escalation.repair_wait_reason(node, recall)
            snapshot.dead = escalation.is_dead_node(node, recall)
            if snapshot.occupied_by and not snapshot.dead:
                snapshot.stricken = await self._pods_on_failed_gpus(node, recall)
        return snapshot

    async def _pods_on_failed_gpus(self, node: Node, recall: Recall) -> list[str]:
        """Return the pods to evict at once. An alert that a GPU is down counts unless the agent contradicts it."""
        deps = self._deps
        faults = [fault for fault in open_faults(node, recall) if fault.gpu_down]
        if not has_agent(deps, node):
            return pods_on_failed_gpus(deps.fleet, node, faults, [])
        if not all(fault.seen_by_check for fault in faults):
            report, _ = await run_node_checks(deps, node, _GPU_DOWN_CHECKS)
            if shows_every_gpu_up(report.results):
                faults = [fault for fault in faults if fault.seen_by_check]
        cards = await deps.agents.list_gpus(node) if any(fault.gpu for fault in faults) else []
        return pods_on_failed_gpus(deps.fleet, node, faults, cards)

    @activity.defn(name="keep_vigil")
    async def notify_and_watch(self, watch: RecallWatchInput) -> None:
        """Record and notify of the drain's blockers, and then wait until the recall has something new to do."""
        deps, ref = self._deps, watch.target.node
        await _notify_blockers(deps, await deps.nodes.edit(ref, lambda _, record: _note_blockers(watch, record)), watch)
        began = planned = time.time()
        async with aclosing(deps.cache.changes([node_topic(ref.name)], tick=1.0)) as changes:
            async for _ in changes:
                node = deps.fleet.nodes.get(ref.name)
                if not node or not node.matches_ref(ref) or not node.cordoned or node.record.stage is not watch.stage:
                    return
                if time.time() >= watch.until.timestamp() or not node.record.hold(HoldKind.RECALL):
                    return
                if watch.gist not in (None, escalation.change_token(node)):
                    return
                if watch.stage is Stage.RECALLED and not remaining_on_node(deps.fleet, node):
                    return
                # A blocker may last for weeks, so the costly checks below run less often as time passes.
                if time.time() - planned < min(max(_REPLAN_SECONDS, (planned - began) / 10), _LONGEST_REPLAN_SECONDS):
                    continue
                planned = time.time()
                if watch.occupied_by is not None and remaining_on_node(deps.fleet, node) != watch.occupied_by:
                    return
                if watch.rules and watch.rules != automation_rules_for(deps, deps.fleet.group_name(node)):
                    return
                if watch.order and _keys((await plan_live_drain(deps, watch.order)).blockers) != _keys(watch.blockers):
                    return


def _ensure_hold(record: NodeRecord, recall: Recall) -> Hold:
    hold = record.hold(HoldKind.RECALL)
    if hold is None:
        hold = Hold(kind=HoldKind.RECALL, operation=recall.operation, since=recall.since)
        hold.reason, hold.by = recall.reason, recall.by
        record.holds.append(hold)
    hold.operation = recall.operation
    return hold


def _note_blockers(watch: RecallWatchInput, record: NodeRecord) -> None:
    """Add one history entry for each period of being blocked, however often the blockers change."""
    if watch.order and watch.blockers and [entry.action for entry in record.history[-1:]] != ["drain-blocked"]:
        key, detail = f"{watch.order.attempt}-blocked", join_some([blocker.cause for blocker in watch.blockers], 3, " ")
        record.add_entry(watch.target.history_entry(key, "drain-blocked", detail, now(), by=""))


def _keys(blockers: list[Blocker]) -> set[tuple[Code, str]]:
    return {(blocker.code, blocker.pod) for blocker in blockers}


def _set_auto(target: NodeTarget, record: NodeRecord, recall: Recall, *, auto: bool) -> None:
    """Record a person's choice. From now on the recall counts as theirs, even if an alert opened it."""
    if recall.repairs_itself and not auto:
        record.add_entry(target.history_entry(f"taken-over-{now().timestamp()}", "taken-over", target.reason, now()))
    recall.auto, recall.unattended, recall.needs_person = auto, False, ""


async def _notify_progress(deps: Dependencies, node: Node, recall: Recall) -> None:
    stage, recent = node.record.stage, now() - _NOTIFY_WITHIN
    if recall.repairs_itself and recall.since > recent:
        way_out = f"No action is needed. To stop the automatic repair and take over, run `drover recall {node.name}`."
        title = f"{node.name} is being repaired"
        await notify_about_recall(deps, node, NotificationTopic.REPAIR_STARTED, title, recall.reason, way_out)
    elif recall.unattended and not recall.auto and stage is Stage.READY_TO_REPAIR and recall.stage_since > recent:
        title, way_out = f"{node.name} is empty, and needs a person", describe_stage_moves(node.name, stage)
        await notify_about_recall(deps, node, NotificationTopic.NEEDS_PERSON, title, recall.reason, way_out)


async def _notify_blockers(deps: Dependencies, node: Node, watch: RecallWatchInput) -> None:
    if (recall := node.record.recall) and watch.blockers and not watch.quiet:
        title = f"{node.name} is cordoned, but its drain is blocked"
        causes = join_some([blocker.cause for blocker in watch.blockers], 3, " ")
        cause, way_out = f"{as_sentence(recall.reason or title)} {causes}", watch.blockers[0].way_out
        allowed = watch.order.allow if watch.order else ()
        if command := escalation.command_to_unblock(node.name, recall, allowed, watch.blockers):
            way_out = f"The drain continues by itself if the blockers clear. To override them, run `{command}`"
        await notify_about_recall(deps, node, NotificationTopic.DRAIN_BLOCKED, title, cause, way_out)
