"""Routes a batch of alerts: one write for each node, and one for each group's breaker."""

import asyncio
from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog

from activities.alerts.rules import automation_rules_for
from activities.budgets.slots import budget_rules_for
from activities.common.dependencies import Dependencies
from drover.model.alerts.alert import Alert, AlertSource, AlertStatus
from drover.model.alerts.payloads import AlertBatch, FollowUps, OperationStart, RoutingResult
from drover.model.alerts.rules import AlertAction, AutomationRules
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
from drover.plan.alerts.follow_ups import alert_message, follow_ups_for
from drover.plan.alerts.node_lookup import AlertNodeFinder
from drover.plan.alerts.outcomes import (
    AlertContext,
    apply_alert_decision,
    decide_alert,
    decide_without_headroom,
    needs_headroom,
)
from drover.plan.alerts.router_state import MAX_UNPLACED_KEPT
from drover.plan.alerts.rules import requested_action_for
from drover.plan.budgets import circuit_breaker
from drover.plan.budgets.slots import group_phrase
from drover.plan.repair.faults import describe_alert

_WRITES_AT_ONCE = 32
_BY_ITS_AGENT = {"by": "its agent", "automatic": True}
log = structlog.get_logger()


class BatchRouter:
    """Repeated, it writes nothing twice and returns the same errands. Each alert gets exactly one fate."""

    def __init__(self, deps: Dependencies, batch: AlertBatch) -> None:
        self._deps = deps
        self._batch = batch
        self._now = datetime.now(UTC)
        self._finder = AlertNodeFinder(deps.fleet)
        self._rules: dict[str, AutomationRules] = {}
        self._cases: defaultdict[str, list[AlertContext]] = defaultdict(list)  # by node
        self._nodes: dict[str, Node] = {}
        self._admitted: dict[str, bool] = {}
        self._fates: Counter[str] = Counter()
        self._unplaced: list[str] = []
        self._errands = FollowUps()
        self._turn = asyncio.Semaphore(_WRITES_AT_ONCE)
        self.urgent_starts: list[OperationStart] = []  # what cannot wait for the other errands

    @property
    def held_node_count(self) -> int:
        """How many nodes it takes out of service."""
        return sum(self._admitted.values())

    async def run(self) -> RoutingResult:
        deps = self._deps
        deps.cache.require_current()
        _, self._budgets = await asyncio.gather(deps.groups.refresh(), deps.node_budgets.all())
        for delivery, sent in self._batch.deliveries():
            self._place(sent, delivery)
        for cases in self._cases.values():
            cases.sort(
                key=lambda case: (
                    -list(AlertAction).index(case.requested.action) * (case.alert.status is AlertStatus.FIRING)
                )
            )
        # A node comes round again if the server had a newer record than the one that the breaker was asked by.
        waiting = list(self._cases)
        while waiting:
            await self._ask_breakers(waiting)
            outcomes = await asyncio.gather(*map(self._write, waiting), return_exceptions=True)
            if failure := next((each for each in outcomes if isinstance(each, BaseException)), None):
                raise failure
            waiting = [name for name, settled in zip(waiting, outcomes, strict=True) if not settled]
        return RoutingResult(errands=self._errands, fates=self._fates, unplaced=self._unplaced[-MAX_UNPLACED_KEPT:])

    def _place(self, sent: Any, delivery: str) -> None:
        deps = self._deps
        try:
            alert = Alert.parse(sent)
        except DroverError as error:
            return self._set_aside(SkipReason.UNUSABLE, error.cause)
        if alert.unusable:
            return self._set_aside(SkipReason.UNUSABLE, f"From {alert.source}: {alert.unusable}")
        if isinstance(node := self._finder.find(alert), str):
            return self._set_aside(SkipReason.UNMATCHED, f"{describe_alert(alert)} from {alert.source}: {node}")
        group = deps.fleet.group_name(node)
        if alert.source is AlertSource.AGENT:
            return self._check_gpus(node, delivery)
        if group not in self._rules:
            self._rules[group] = automation_rules_for(deps, group)
        xids = partial(remedy_for_xid, deps.settings.health.thresholds_for(group))
        case = AlertContext(
            alert=alert,
            key=alert.key,
            delivery=delivery,
            requested=requested_action_for(alert, group, deps.settings.alert_rules, xids),
            group=group,
            kind=deps.fleet.group_kind_of(node),
            rules=self._rules[group],
            has_agent=deps.settings.has_agent(group),
            task_queue=deps.settings.task_queue,
            temporal=deps.liveness.namespace_id,
            now=self._now,
        )
        if case.kind is GroupKind.MONITORING_ONLY:
            return self._only_monitor(case, node)
        self._nodes[node.name] = node
        return self._cases[node.name].append(case)

    def _check_gpus(self, node: Node, delivery: str) -> None:
        """An agent's word alone repairs nothing, so none can harm another's node."""
        self._fates[SkipReason.AGENT] += 1
        if not any(each.node == node.ref and each.input.get("only") for each in self._errands.starts):
            self._errands.starts.append(
                OperationStart(
                    type=temporal_names.CHECK_NODE,
                    id=temporal_names.operation_id(self._deps.settings.task_queue, "check", f"{node.name}-{delivery}"),
                    node=node.ref,
                    summary=f"Check {node.name}: its agent has seen a fault",
                    input={"node": node.name, "uid": node.uid, "only": [Dimension.GPU], **_BY_ITS_AGENT},
                )
            )

    def _only_monitor(self, case: AlertContext, node: Node) -> None:
        """Nothing is written on its Node. The ids of what follows keep a repeat from doing it again."""
        self._set_aside(SkipReason.MONITORED, f"{describe_alert(case.alert)} on {node.name}, which is monitoring-only")
        action = (
            AlertAction.NOTIFY if case.requested.action.holds_node and case.rules.enabled else case.requested.action
        )
        if case.alert.status is AlertStatus.FIRING and not action.holds_node:
            self._add(follow_ups_for(case, action, "", node, ()))

    def _set_aside(self, fate: SkipReason, words: str) -> None:
        self._fates[fate] += 1
        self._unplaced.append(f"{self._now:%Y-%m-%d %H:%M:%S} {fate}: {shorten(words, 300)}")
        log.warning("alert set aside", fate=fate, detail=words)

    async def _ask_breakers(self, names: list[str]) -> None:
        asking: defaultdict[str, list[tuple[AdmittedNode, str | None]]] = defaultdict(list)
        for name in names:
            node = self._nodes[name]
            wanting = (
                each for each in self._cases[name] if needs_headroom(each, decide_alert(each, node, node.record))
            )
            if case := next(wanting, None):
                delivery = None if case.requested.notice else case.delivery
                asking[case.group].append((AdmittedNode(node=name, alert=case.key, at=self._now), delivery))
        await asyncio.gather(*(self._ask_breaker(group, nodes) for group, nodes in asking.items()))

    async def _ask_breaker(self, group: str, asking: list[tuple[AdmittedNode, str | None]]) -> None:
        deps, admitted = self._deps, set()
        rules, slots = budget_rules_for(deps, group), self._budgets.get(group) or NodeBudgetState()

        def admit(slots: NodeBudgetState) -> None:
            nonlocal admitted
            admitted = circuit_breaker.admit_nodes(slots, rules, group, deps.fleet.nodes_in_group(group), asking)

        if circuit_breaker.admits_all(slots, rules, len(deps.fleet.nodes_in_group(group))):
            admitted = {each.node for each, _ in asking}
        else:
            slots = await deps.node_budgets.edit(group, admit)
        self._admitted |= {each.node: each.node in admitted for each, _ in asking}
        if slots.breaker and any(delivery == slots.breaker.delivery for _, delivery in asking):
            log.warning("breaker open", group=group, cause=slots.breaker.cause)
            self._errands.messages.append(
                Message(
                    key=f"breaker-{slots.breaker.delivery}",
                    topic=NotificationTopic.BREAKER_OPEN,
                    at=slots.breaker.since,
                    title=f"The breaker of {group_phrase(group)} is open",
                    cause=slots.breaker.cause,
                    way_out=f"Alerts cordon no more nodes until you run `{circuit_breaker.reset_command(group)}`.",
                    group=group,
                    workflow_id=deps.router.id,
                )
            )

    async def _write(self, name: str) -> bool:
        """False if the breaker has yet to be asked."""
        node, cases, unasked = self._nodes[name], self._cases[name], False

        def change(node: Node, record: NodeRecord) -> None:
            nonlocal unasked
            unasked = False
            for case in cases:
                ruling = decide_alert(case, node, record)
                if ruling and needs_headroom(case, ruling) and not self._admitted.get(name):
                    unasked |= name not in self._admitted
                    ruling = None if unasked else decide_without_headroom(case, ruling)
                if ruling:
                    apply_alert_decision(case, ruling, node, record)

        try:
            if any(decide_alert(case, node, node.record) for case in cases):
                async with self._turn:
                    node = self._nodes[name] = await self._deps.nodes.edit(node.ref, change, seen=node)
        except DroverError as error:
            if error.transient:
                raise
            self._give_up_on(node, cases, error)
            return True
        for case in () if unasked else cases:
            self._follow_up(case, node)
        return not unasked

    def _follow_up(self, case: AlertContext, node: Node) -> None:
        seen = node.record.alerts.find(case.key)
        if seen and seen.delivery != case.delivery:
            self._fates[SkipReason.DUPLICATE] += 1
            return
        # A node can get more alerts in one batch than it remembers. Those that it forgets first hold nothing.
        action, fate, why = (
            (seen.action, seen.fate, seen.why) if seen else (case.requested.action, AlertOutcome.DONE, "")
        )
        fate = AlertOutcome.RESOLVED if case.alert.status is AlertStatus.RESOLVED else fate
        self._fates[fate] += 1
        log.info("alert", node=node.name, alert=describe_alert(case.alert), action=action, fate=fate, why=why)
        if fate is AlertOutcome.DONE and (seen or not action.holds_node):
            errands = follow_ups_for(case, action, why, node, self._deps.settings.forbid)
            if case.requested.notice:
                self.urgent_starts, errands.starts = [*self.urgent_starts, *errands.starts], []
            self._add(errands)

    def _give_up_on(self, node: Node, cases: list[AlertContext], error: DroverError) -> None:
        """One node that cannot be written must not hold up every other's alerts."""
        for case in cases:
            self._set_aside(SkipReason.FAILED, f"{describe_alert(case.alert)} on {node.name}: {error.cause}")
        if error.code is not Code.NODE_GONE and cases[0].requested.action.holds_node and cases[0].rules.enabled:
            title = f"An alert on {node.name} could not be acted on"
            self._errands.messages.append(
                alert_message(cases[0], node, NotificationTopic.NEEDS_PERSON, title, error.cause, error.way_out)
            )

    def _add(self, errands: FollowUps) -> None:
        self._errands.starts += errands.starts
        self._errands.messages += errands.messages
