"""Routes a batch of alerts, with one write for each node and one for each group's breaker."""

import asyncio
from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import structlog

from activities.alerts.rules import automation_rules_for
from activities.budgets.slots import budget_rules_for
from activities.common.dependencies import Dependencies
from drover.model.alerts.alert import Alert, AlertSource, AlertStatus
from drover.model.alerts.payloads import AlertBatch, FollowUps, OperationStart, RoutingResult
from drover.model.alerts.rules import AlertAction
from drover.model.alerts.state import AlertOutcome, SkipReason
from drover.model.budgets.slots import AdmittedNode, NodeBudgetState
from drover.model.cluster.objects import Node
from drover.model.common import temporal_names
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.common.text import shorten
from drover.model.health.results import Dimension
from drover.model.health.xids import remedy_for_xid
from drover.model.nodes.record import NodeRecord
from drover.plan.alerts import outcomes
from drover.plan.alerts.follow_ups import alert_message, follow_ups_for
from drover.plan.alerts.node_lookup import AlertNodeFinder
from drover.plan.alerts.outcomes import AlertContext, decide_alert, needs_headroom
from drover.plan.alerts.router_state import MAX_UNPLACED_KEPT
from drover.plan.alerts.rules import requested_action_for
from drover.plan.budgets import circuit_breaker
from drover.plan.budgets.slots import group_phrase
from drover.plan.repair.faults import describe_alert

_WRITES_AT_ONCE = 32
_BY_ITS_AGENT = {"by": "its agent", "automatic": True}
log = structlog.get_logger()


class BatchRouter:
    """Counts each alert exactly once. A retry writes nothing twice, and returns the same follow-ups."""

    def __init__(self, deps: Dependencies, batch: AlertBatch) -> None:
        self._deps = deps
        self._batch = batch
        self._now = datetime.now(UTC)
        self._finder = AlertNodeFinder(deps.fleet)
        self._rules_for = cache(partial(automation_rules_for, deps))
        self._contexts: defaultdict[str, list[AlertContext]] = defaultdict(list)  # The alerts of each node.
        self._nodes: dict[str, Node] = {}
        self._admitted: dict[str, bool] = {}  # The breaker's answer for each node that it has been asked about.
        self._counts: Counter[str] = Counter()
        self._skipped: list[str] = []
        self._follow_ups = FollowUps()
        self._write_limit = asyncio.Semaphore(_WRITES_AT_ONCE)
        self.urgent_starts: list[OperationStart] = []  # These cannot wait for the other follow-ups.

    @property
    def held_node_count(self) -> int:
        return sum(self._admitted.values())

    async def run(self) -> RoutingResult:
        deps = self._deps
        deps.cache.require_current()
        _, self._budgets = await asyncio.gather(deps.groups.refresh(), deps.node_budgets.all())
        for delivery, sent in self._batch.deliveries():
            self._assign_to_node(sent, delivery)
        for contexts in self._contexts.values():
            contexts.sort(key=_severity, reverse=True)
        # A node needs another round if its record turned out to be newer than the one used to ask the breaker.
        waiting = list(self._contexts)
        while waiting:
            await self._ask_breakers(waiting)
            results = await asyncio.gather(*map(self._write, waiting), return_exceptions=True)
            if failure := next((result for result in results if isinstance(result, BaseException)), None):
                raise failure
            waiting = [name for name, settled in zip(waiting, results, strict=True) if not settled]
        return RoutingResult(errands=self._follow_ups, fates=self._counts, unplaced=self._skipped[-MAX_UNPLACED_KEPT:])

    def _assign_to_node(self, sent: Any, delivery: str) -> None:
        deps = self._deps
        try:
            alert = Alert.parse(sent)
        except DroverError as error:
            return self._skip(SkipReason.UNUSABLE, error.cause)
        if alert.unusable:
            return self._skip(SkipReason.UNUSABLE, f"From {alert.source}: {alert.unusable}")
        if isinstance(node := self._finder.find(alert), str):
            return self._skip(SkipReason.UNMATCHED, f"{describe_alert(alert)} from {alert.source}: {node}")
        group = deps.fleet.group_name(node)
        if alert.source is AlertSource.AGENT:
            return self._check_gpus(node, delivery)
        xids = partial(remedy_for_xid, deps.settings.health.thresholds_for(group))
        context = AlertContext(
            alert=alert,
            key=alert.key,
            delivery=delivery,
            requested=requested_action_for(alert, group, deps.settings.alert_rules, xids),
            group=group,
            kind=deps.fleet.group_kind_of(node),
            rules=self._rules_for(group),
            has_agent=deps.settings.has_agent(group),
            task_queue=deps.settings.task_queue,
            temporal=deps.liveness.namespace_id,
            now=self._now,
        )
        if context.kind is GroupKind.MONITORING_ONLY:
            return self._only_monitor(context, node)
        self._nodes[node.name] = node
        return self._contexts[node.name].append(context)

    def _check_gpus(self, node: Node, delivery: str) -> None:
        """Start a check. An agent's alert alone repairs nothing, so no agent can harm another node."""
        self._counts[SkipReason.AGENT] += 1
        if not any(start.node == node.ref and start.input.get("only") for start in self._follow_ups.starts):
            check = OperationStart(
                type=temporal_names.CHECK_NODE,
                id=temporal_names.operation_id(self._deps.settings.task_queue, "check", f"{node.name}-{delivery}"),
                node=node.ref,
                summary=f"Check {node.name}: its agent has seen a fault",
                input={"node": node.name, "uid": node.uid, "only": [Dimension.GPU], **_BY_ITS_AGENT},
            )
            self._follow_ups.starts.append(check)

    def _only_monitor(self, context: AlertContext, node: Node) -> None:
        """Notify without writing to the Node. The follow-ups' ids keep a repeated alert from acting again."""
        self._skip(SkipReason.MONITORED, f"{describe_alert(context.alert)} on {node.name}, which is monitoring-only")
        action = context.requested.action
        if action.holds_node and context.rules.enabled:
            action = AlertAction.NOTIFY
        if context.alert.status is AlertStatus.FIRING and not action.holds_node:
            self._add(follow_ups_for(context, action, "", node, ()))

    def _skip(self, reason: SkipReason, detail: str) -> None:
        self._counts[reason] += 1
        self._skipped.append(f"{self._now:%Y-%m-%d %H:%M:%S} {reason}: {shorten(detail, 300)}")
        log.warning("alert set aside", fate=reason, detail=detail)

    async def _ask_breakers(self, names: list[str]) -> None:
        requests: defaultdict[str, list[tuple[AdmittedNode, str | None]]] = defaultdict(list)
        for name in names:
            node = self._nodes[name]
            for context in self._contexts[name]:
                if needs_headroom(context, decide_alert(context, node, node.record)):
                    delivery = None if context.requested.notice else context.delivery
                    requests[context.group].append((AdmittedNode(node=name, alert=context.key, at=self._now), delivery))
                    break
        await asyncio.gather(*(self._ask_breaker(group, nodes) for group, nodes in requests.items()))

    async def _ask_breaker(self, group: str, requests: list[tuple[AdmittedNode, str | None]]) -> None:
        deps, admitted = self._deps, set()
        rules, slots = budget_rules_for(deps, group), self._budgets.get(group) or NodeBudgetState()

        def admit(slots: NodeBudgetState) -> None:
            nonlocal admitted
            admitted = circuit_breaker.admit_nodes(slots, rules, group, deps.fleet.nodes_in_group(group), requests)

        if circuit_breaker.admits_all(slots, rules, len(deps.fleet.nodes_in_group(group))):
            admitted = {entry.node for entry, _ in requests}
        else:
            slots = await deps.node_budgets.edit(group, admit)
        self._admitted |= {entry.node: entry.node in admitted for entry, _ in requests}
        if slots.breaker and any(delivery == slots.breaker.delivery for _, delivery in requests):
            log.warning("breaker open", group=group, cause=slots.breaker.cause)
            message = Message(
                key=f"breaker-{slots.breaker.delivery}",
                topic=NotificationTopic.BREAKER_OPEN,
                at=slots.breaker.since,
                title=f"The breaker of {group_phrase(group)} is open",
                cause=slots.breaker.cause,
                way_out=f"Alerts cordon no more nodes until you run `{circuit_breaker.reset_command(group)}`.",
                group=group,
                workflow_id=deps.router.id,
            )
            self._follow_ups.messages.append(message)

    async def _write(self, name: str) -> bool:
        """Apply the node's alerts to its record. Return False if the breaker must be asked about the node first."""
        node, contexts, needs_breaker = self._nodes[name], self._contexts[name], False

        def change(node: Node, record: NodeRecord) -> None:
            nonlocal needs_breaker
            needs_breaker = False
            for context in contexts:
                decision = decide_alert(context, node, record)
                if decision and needs_headroom(context, decision) and not self._admitted.get(name):
                    needs_breaker |= name not in self._admitted
                    decision = None if needs_breaker else outcomes.decide_without_headroom(context, decision)
                if decision:
                    outcomes.apply_alert_decision(context, decision, node, record)

        try:
            if any(decide_alert(context, node, node.record) for context in contexts):
                async with self._write_limit:
                    node = self._nodes[name] = await self._deps.nodes.edit(node.ref, change, seen=node)
        except DroverError as error:
            if error.transient:
                raise
            self._report_write_failure(node, contexts, error)
            return True
        for context in () if needs_breaker else contexts:
            self._follow_up(context, node)
        return not needs_breaker

    def _follow_up(self, context: AlertContext, node: Node) -> None:
        seen = node.record.alerts.find(context.key)
        if seen and seen.delivery != context.delivery:
            self._counts[SkipReason.DUPLICATE] += 1
            return
        # A batch can hold more alerts than a node's log keeps. The log first drops those that placed no hold.
        action, outcome, why = context.requested.action, AlertOutcome.DONE, ""
        if seen:
            action, outcome, why = seen.action, seen.fate, seen.why
        outcome = AlertOutcome.RESOLVED if context.alert.status is AlertStatus.RESOLVED else outcome
        self._counts[outcome] += 1
        log.info("alert", node=node.name, alert=describe_alert(context.alert), action=action, fate=outcome, why=why)
        if outcome is AlertOutcome.DONE and (seen or not action.holds_node):
            follow_ups = follow_ups_for(context, action, why, node, self._deps.settings.forbid)
            if context.requested.notice:
                self.urgent_starts, follow_ups.starts = [*self.urgent_starts, *follow_ups.starts], []
            self._add(follow_ups)

    def _report_write_failure(self, node: Node, contexts: list[AlertContext], error: DroverError) -> None:
        """Skip the node's alerts, so that one Node that cannot be written does not hold up the others."""
        for context in contexts:
            self._skip(SkipReason.FAILED, f"{describe_alert(context.alert)} on {node.name}: {error.cause}")
        if error.code is not Code.NODE_GONE and contexts[0].requested.action.holds_node and contexts[0].rules.enabled:
            topic, title = NotificationTopic.NEEDS_PERSON, f"An alert on {node.name} could not be acted on"
            self._follow_ups.messages.append(alert_message(contexts[0], node, topic, title, error.cause, error.way_out))

    def _add(self, follow_ups: FollowUps) -> None:
        self._follow_ups.starts += follow_ups.starts
        self._follow_ups.messages += follow_ups.messages


def _severity(context: AlertContext) -> int:
    return list(AlertAction).index(context.requested.action) if context.alert.status is AlertStatus.FIRING else 0
