"""Chooses the nodes of a rolling reboot, and runs its maintenance pod on each."""

import asyncio
import time
from dataclasses import replace
from datetime import timedelta

from temporalio import activity

from activities.budgets.slots import rules_of
from activities.common.context import Tools, before_any_change, giving_up, now
from activities.health.checks import has_agent
from drover.kube.health.validation_pods import ValidationPods
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MOST_NAMED
from drover.model.common.text import fingerprint, sentence, some
from drover.model.drain.plan import Mark
from drover.model.nodes.record import Hold, HoldKind, NodeRecord
from drover.model.rollout.reboot import Maintenance, RebootPlan, RebootSurvey, RebootWave, RebootWaveOrder, Roster
from drover.plan.drain.timeouts import round_length
from drover.plan.groups.lifecycle import Wish, require_unfrozen
from drover.plan.nodes.preconditions import require_may_go_on
from drover.plan.rollout.reboot import next_to_reboot, was_rebooted, why_left_out
from drover.plan.rollout.waves import LARGEST_WAVE, immovable, restarted_often

_WARNINGS = 20
_LOOK_SECONDS = 0.5
_ONCE = "once"
_GRACE = timedelta(minutes=1)  # for the step's own deadline to come first


class GroupRebooting:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._pods = ValidationPods(tools.cache.client, tools.settings.namespace, "maintenance")

    @activity.defn(name="list_nodes_to_reboot")
    async def list_nodes_to_reboot(self, survey: RebootSurvey) -> Roster:
        """Raises every refusal. A node that joins later is not among them."""
        tools, request = self._tools, survey.request
        with before_any_change(tools, survey.target):
            tools.cache.require_current()
            group = await tools.groups.read(survey.target.group)
            require_unfrozen(group, Wish.CHANGE)
            members = sorted(tools.fleet.members(group.name), key=lambda node: node.name)
            since = now() - request.skip_recent if request.skip_recent else None
            due = [node for node in members if not (since and was_rebooted(node, since))]
            nodes = [node for node in due if not why_left_out(node)]
            if unable := [node.name for node in nodes if not self._can_reboot(node)]:
                cause = f"Group {group.name} has no pool, and no agent could reboot {some(unable)}."
                raise DroverError(
                    Code.NO_MACHINE, cause, "Adopt their pool, or give them agents with a `reboot_command`."
                )
            if request.run and nodes:
                mark, template = Mark(operation=survey.target.operation), request.run.model_dump()
                if why := await self._pods.why_refused(template, nodes[0], mark, request.timeout):
                    raise DroverError(Code.BAD_INPUT, f"Kubernetes refuses the pod to run: {sentence(why)}")
        blocked = (found for node in nodes if (found := immovable(tools.fleet, node, request.allow)))
        warnings = list(filter(None, map(why_left_out, due)))
        at_once = min(rules_of(tools, group.name).slots(len(members)), LARGEST_WAVE)
        plan = RebootPlan(count=len(nodes), nodes=[node.name for node in nodes[:MOST_NAMED]], at_once=at_once)
        plan.blocked = [f"As things are, it would stop at {each.cause}" for each in blocked][:_WARNINGS]
        warnings += restarted_often(tools.fleet, nodes, at_once)
        return Roster(plan=plan, waiting=[fingerprint(node.uid) for node in nodes], warnings=warnings[:_WARNINGS])

    @activity.defn(name="choose_nodes_to_reboot")
    async def choose_nodes_to_reboot(self, order: RebootWaveOrder) -> RebootWave:
        tools, waiting = self._tools, set(order.waiting)
        with giving_up(after=tools.settings.give_up_after):
            tools.cache.require_current()
            group = await tools.groups.read(order.target.group)
        require_unfrozen(group, Wish.CHANGE)
        members = tools.fleet.members(group.name)
        nodes = [node for node in members if fingerprint(node.uid) in waiting]
        size = 1 if order.first else rules_of(tools, group.name).slots(len(members))
        wave = next_to_reboot(tools.fleet, nodes, size, order.allow, tools.own_pod)
        return RebootWave(
            nodes=[node.ref for node in wave], left_out=[] if wave else list(map(why_left_out, nodes[:_WARNINGS]))
        )

    @activity.defn(name="start_maintenance")
    async def start_maintenance(self, step: Maintenance) -> None:
        """From here on the node stays held until a reboot proves it, as the pod may leave it half changed."""
        tools, order, target = self._tools, step.order, step.order.target

        def hold(node: Node, record: NodeRecord) -> None:
            require_may_go_on(node, order)
            if not record.hold(HoldKind.REBOOT):
                reason = "Its maintenance was not seen to succeed"
                record.holds.append(Hold(kind=HoldKind.REBOOT, operation=target.operation, since=now(), reason=reason))
            record.note(target.entry("maintenance", "maintenance-started", some(step.template.images), now()))

        with giving_up(order.deadline):
            await tools.halt.require_running()
            if (node := await tools.nodes.read(target.node)).silent:
                raise DroverError(Code.MAINTENANCE_FAILED, f"{node.name} does not answer, so no pod can run there.")
            node = await tools.nodes.edit(target.node, hold)
            left = order.deadline - now() + _GRACE
            words, passed = await self._pods.start(step.template.model_dump(), *self._naming(step, node), left)
        if passed is False:
            raise _failure(node, words)

    @activity.defn(name="await_maintenance")
    async def await_maintenance(self, step: Maintenance) -> str:
        """Returns what it waits for, when that changes; nothing, once the pod has succeeded."""
        tools, order = self._tools, step.order
        speak_after = time.time() + round_length(step.number)
        with giving_up(order.deadline):
            while True:
                node = await tools.nodes.read(order.target.node)
                require_may_go_on(node, order)
                standing = await self._pods.look(*self._naming(step, node), None)
                words, passed = standing or ("someone deleted its maintenance pod", False)
                if passed is None and now() >= order.deadline:
                    words, passed = f"{words}, at the deadline", False
                if passed is False:
                    raise _failure(node, words)
                if passed or (words != step.waiting_for and time.time() >= speak_after):
                    return "" if passed else words
                await asyncio.sleep(_LOOK_SECONDS)

    @activity.defn(name="end_maintenance")
    async def end_maintenance(self, step: Maintenance) -> None:
        await self._pods.remove(step.order.target.node.uid)

    def _naming(self, step: Maintenance, node: Node) -> tuple[Node, Mark, str]:
        """The same on any boot, so that a pod which reboots its own node is not run again."""
        return replace(node, boot_id=""), Mark(operation=step.order.target.operation), _ONCE

    def _can_reboot(self, node: Node) -> bool:
        return has_agent(self._tools, node) or self._tools.fleet.group_with_pool(node) is not None


def _failure(node: Node, why: str) -> DroverError:
    cause = f"{node.name} was not rebooted, and stays cordoned: {sentence(why)}"
    return DroverError(Code.MAINTENANCE_FAILED, cause, f"`drover resume {node.name}` returns it as it is.")
