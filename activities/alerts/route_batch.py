"""Routes a batch of alerts: one write for each node, and one for each group's breaker."""

import asyncio
from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog

from activities.alerts.rules import automation_of
from activities.budgets.slots import rules_of
from activities.common.context import Tools
from drover.model.alerts.alert import Alert, AlertStatus, Source
from drover.model.alerts.payloads import Batch, Errands, Routed, Start
from drover.model.alerts.rules import Action, AutomationRules
from drover.model.budgets.slots import Admitted, Slots
from drover.model.cluster.objects import Node
from drover.model.common import temporal_names
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import Message, Topic
from drover.model.common.text import shorten
from drover.model.health.results import Dimension
from drover.model.health.xids import remedy_for_xid
from drover.model.nodes.record import NodeRecord
from drover.model.repair.state import Fate, SetAside
from drover.plan.alerts.follow_ups import errands_after, message_about
from drover.plan.alerts.node_lookup import NodeFinder
from drover.plan.alerts.outcomes import Case, needs_headroom, rule_on, take_effect, without_headroom
from drover.plan.alerts.router_state import UNPLACED_KEPT
from drover.plan.alerts.rules import wish_of
from drover.plan.budgets import circuit_breaker
from drover.plan.budgets.slots import whose
from drover.plan.repair.faults import words_of

_WRITES_AT_ONCE = 32
_BY_ITS_AGENT = {"by": "its agent", "automatic": True}
log = structlog.get_logger()


class BatchRouting:
    """Repeated, it writes nothing twice and returns the same errands. Each alert gets exactly one fate."""

    def __init__(self, tools: Tools, batch: Batch) -> None:
        self._tools = tools
        self._batch = batch
        self._now = datetime.now(UTC)
        self._finder = NodeFinder(tools.fleet)
        self._rules: dict[str, AutomationRules] = {}
        self._cases: defaultdict[str, list[Case]] = defaultdict(list)  # by node
        self._nodes: dict[str, Node] = {}
        self._admitted: dict[str, bool] = {}
        self._fates: Counter[str] = Counter()
        self._unplaced: list[str] = []
        self._errands = Errands()
        self._turn = asyncio.Semaphore(_WRITES_AT_ONCE)
        self.at_once: list[Start] = []  # what cannot wait for the other errands

    @property
    def holding(self) -> int:
        """How many nodes it takes out of service."""
        return sum(self._admitted.values())

    async def run(self) -> Routed:
        tools = self._tools
        tools.cache.require_current()
        _, self._budgets = await asyncio.gather(tools.groups.refresh(), tools.budgets.all())
        for delivery, sent in self._batch.deliveries():
            self._place(sent, delivery)
        for cases in self._cases.values():
            cases.sort(
                key=lambda case: -list(Action).index(case.wish.action) * (case.alert.status is AlertStatus.FIRING)
            )
        # A node comes round again if the server had a newer record than the one that the breaker was asked by.
        waiting = list(self._cases)
        while waiting:
            await self._ask_breakers(waiting)
            outcomes = await asyncio.gather(*map(self._write, waiting), return_exceptions=True)
            if failure := next((each for each in outcomes if isinstance(each, BaseException)), None):
                raise failure
            waiting = [name for name, settled in zip(waiting, outcomes, strict=True) if not settled]
        return Routed(errands=self._errands, fates=self._fates, unplaced=self._unplaced[-UNPLACED_KEPT:])

    def _place(self, sent: Any, delivery: str) -> None:
        tools = self._tools
        try:
            alert = Alert.parse(sent)
        except DroverError as error:
            return self._set_aside(SetAside.UNUSABLE, error.cause)
        if alert.unusable:
            return self._set_aside(SetAside.UNUSABLE, f"From {alert.source}: {alert.unusable}")
        if isinstance(node := self._finder.find(alert), str):
            return self._set_aside(SetAside.UNMATCHED, f"{words_of(alert)} from {alert.source}: {node}")
        group = tools.fleet.group_name(node)
        if alert.source is Source.AGENT:
            return self._check_gpus(node, delivery)
        if group not in self._rules:
            self._rules[group] = automation_of(tools, group)
        xids = partial(remedy_for_xid, tools.settings.health.limits_for(group))
        case = Case(
            alert=alert,
            key=alert.key,
            delivery=delivery,
            wish=wish_of(alert, group, tools.settings.alert_rules, xids),
            group=group,
            kind=tools.fleet.kind_of(node),
            rules=self._rules[group],
            has_agent=tools.settings.has_agent(group),
            task_queue=tools.settings.task_queue,
            temporal=tools.liveness.namespace_id,
            now=self._now,
        )
        if case.kind is GroupKind.MONITORING_ONLY:
            return self._only_monitor(case, node)
        self._nodes[node.name] = node
        return self._cases[node.name].append(case)

    def _check_gpus(self, node: Node, delivery: str) -> None:
        """An agent's word alone repairs nothing, so none can harm another's node."""
        self._fates[SetAside.AGENT] += 1
        if not any(each.node == node.ref and each.input.get("only") for each in self._errands.starts):
            self._errands.starts.append(
                Start(
                    type=temporal_names.CHECK_NODE,
                    id=temporal_names.operation_id(self._tools.settings.task_queue, "check", f"{node.name}-{delivery}"),
                    node=node.ref,
                    summary=f"Check {node.name}: its agent has seen a fault",
                    input={"node": node.name, "uid": node.uid, "only": [Dimension.GPU], **_BY_ITS_AGENT},
                )
            )

    def _only_monitor(self, case: Case, node: Node) -> None:
        """Nothing is written on its Node. The ids of what follows keep a repeat from doing it again."""
        self._set_aside(SetAside.MONITORED, f"{words_of(case.alert)} on {node.name}, which is monitoring-only")
        action = Action.NOTIFY if case.wish.action.holds and case.rules.enabled else case.wish.action
        if case.alert.status is AlertStatus.FIRING and not action.holds:
            self._add(errands_after(case, action, "", node, ()))

    def _set_aside(self, fate: SetAside, words: str) -> None:
        self._fates[fate] += 1
        self._unplaced.append(f"{self._now:%Y-%m-%d %H:%M:%S} {fate}: {shorten(words, 300)}")
        log.warning("alert set aside", fate=fate, detail=words)

    async def _ask_breakers(self, names: list[str]) -> None:
        asking: defaultdict[str, list[tuple[Admitted, str | None]]] = defaultdict(list)
        for name in names:
            node = self._nodes[name]
            wanting = (each for each in self._cases[name] if needs_headroom(each, rule_on(each, node, node.record)))
            if case := next(wanting, None):
                delivery = None if case.wish.notice else case.delivery
                asking[case.group].append((Admitted(node=name, alert=case.key, at=self._now), delivery))
        await asyncio.gather(*(self._ask_breaker(group, nodes) for group, nodes in asking.items()))

    async def _ask_breaker(self, group: str, asking: list[tuple[Admitted, str | None]]) -> None:
        tools, admitted = self._tools, set()
        rules, slots = rules_of(tools, group), self._budgets.get(group) or Slots()

        def admit(slots: Slots) -> None:
            nonlocal admitted
            admitted = circuit_breaker.admit(slots, rules, group, tools.fleet.members(group), asking)

        if circuit_breaker.admits_all(slots, rules, len(tools.fleet.members(group))):
            admitted = {each.node for each, _ in asking}
        else:
            slots = await tools.budgets.edit(group, admit)
        self._admitted |= {each.node: each.node in admitted for each, _ in asking}
        if slots.breaker and any(delivery == slots.breaker.delivery for _, delivery in asking):
            log.warning("breaker open", group=group, cause=slots.breaker.cause)
            self._errands.messages.append(
                Message(
                    key=f"breaker-{slots.breaker.delivery}",
                    topic=Topic.BREAKER_OPEN,
                    at=slots.breaker.since,
                    title=f"The breaker of {whose(group)} is open",
                    cause=slots.breaker.cause,
                    way_out=f"Alerts cordon no more nodes until you run `{circuit_breaker.reset_command(group)}`.",
                    group=group,
                    workflow_id=tools.router.id,
                )
            )

    async def _write(self, name: str) -> bool:
        """False if the breaker has yet to be asked."""
        node, cases, unasked = self._nodes[name], self._cases[name], False

        def change(node: Node, record: NodeRecord) -> None:
            nonlocal unasked
            unasked = False
            for case in cases:
                ruling = rule_on(case, node, record)
                if ruling and needs_headroom(case, ruling) and not self._admitted.get(name):
                    unasked |= name not in self._admitted
                    ruling = None if unasked else without_headroom(case, ruling)
                if ruling:
                    take_effect(case, ruling, node, record)

        try:
            if any(rule_on(case, node, node.record) for case in cases):
                async with self._turn:
                    node = self._nodes[name] = await self._tools.nodes.edit(node.ref, change, seen=node)
        except DroverError as error:
            if error.transient:
                raise
            self._give_up_on(node, cases, error)
            return True
        for case in () if unasked else cases:
            self._follow_up(case, node)
        return not unasked

    def _follow_up(self, case: Case, node: Node) -> None:
        seen = node.record.alerts.find(case.key)
        if seen and seen.delivery != case.delivery:
            self._fates[SetAside.DUPLICATE] += 1
            return
        # A node can get more alerts in one batch than it remembers. Those that it forgets first hold nothing.
        action, fate, why = (seen.action, seen.fate, seen.why) if seen else (case.wish.action, Fate.DONE, "")
        fate = Fate.RESOLVED if case.alert.status is AlertStatus.RESOLVED else fate
        self._fates[fate] += 1
        log.info("alert", node=node.name, alert=words_of(case.alert), action=action, fate=fate, why=why)
        if fate is Fate.DONE and (seen or not action.holds):
            errands = errands_after(case, action, why, node, self._tools.settings.forbid)
            if case.wish.notice:
                self.at_once, errands.starts = [*self.at_once, *errands.starts], []
            self._add(errands)

    def _give_up_on(self, node: Node, cases: list[Case], error: DroverError) -> None:
        """One node that cannot be written must not hold up every other's alerts."""
        for case in cases:
            self._set_aside(SetAside.FAILED, f"{words_of(case.alert)} on {node.name}: {error.cause}")
        if error.code is not Code.NODE_GONE and cases[0].wish.action.holds and cases[0].rules.enabled:
            title = f"An alert on {node.name} could not be acted on"
            self._errands.messages.append(
                message_about(cases[0], node, Topic.NEEDS_PERSON, title, error.cause, error.way_out)
            )

    def _add(self, errands: Errands) -> None:
        self._errands.starts += errands.starts
        self._errands.messages += errands.messages
