"""Chooses the nodes of a rolling reboot, and runs its maintenance pod on each."""

import asyncio
import time
from dataclasses import replace
from datetime import timedelta

from temporalio import activity

from activities.budgets.slots import budget_rules_for
from activities.common.dependencies import Activities, Dependencies, limit_preflight_retries, limit_retries, now
from activities.health.checks import has_agent
from drover.kube.health.validation_pods import ValidationPods
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.text import as_sentence, fingerprint, join_some
from drover.model.drain.plan import OperationMark
from drover.model.nodes.record import Hold, HoldKind, NodeRecord
from drover.model.rollout.reboot import (
    MaintenanceInput,
    PlanRebootInput,
    RebootPlan,
    RebootProgress,
    RebootWave,
    RebootWaveInput,
)
from drover.plan.drain.timeouts import min_report_interval
from drover.plan.groups.lifecycle import GroupAction, require_phase_allows
from drover.plan.nodes.preconditions import require_may_continue
from drover.plan.rollout.reboot import next_to_reboot, was_rebooted, why_reboot_skipped
from drover.plan.rollout.waves import MAX_WAVE_SIZE, job_restart_warnings, permanent_drain_blocker

_WARNINGS = 20
_LOOK_SECONDS = 0.5
_ONCE = "once"
_GRACE = timedelta(minutes=1)  # for the step's own deadline to come first


class RollingRebootActivities(Activities):
    def __init__(self, deps: Dependencies) -> None:
        super().__init__(deps)
        self._pods = ValidationPods(deps.cache.client, deps.settings.namespace, "maintenance")

    @activity.defn(name="list_nodes_to_reboot")
    async def list_nodes_to_reboot(self, survey: PlanRebootInput) -> RebootProgress:
        """Raises every refusal. A node that joins later is not among them."""
        deps, request = self._deps, survey.request
        with limit_preflight_retries(deps, survey.target):
            deps.cache.require_current()
            group = await deps.groups.read(survey.target.group)
            require_phase_allows(group, GroupAction.CHANGE)
            members = sorted(deps.fleet.nodes_in_group(group.name), key=lambda node: node.name)
            since = now() - request.skip_recent if request.skip_recent else None
            due = [node for node in members if not (since and was_rebooted(node, since))]
            nodes = [node for node in due if not why_reboot_skipped(node)]
            if unable := [node.name for node in nodes if not self._can_reboot(node)]:
                cause = f"Group {group.name} has no pool, and no agent could reboot {join_some(unable)}."
                raise DroverError(
                    Code.NO_MACHINE, cause, "Adopt their pool, or give them agents with a `reboot_command`."
                )
            if request.run and nodes:
                mark, template = OperationMark(operation=survey.target.operation), request.run.model_dump()
                if why := await self._pods.dry_run_error(template, nodes[0], mark, request.timeout):
                    raise DroverError(Code.BAD_INPUT, f"Kubernetes refuses the pod to run: {as_sentence(why)}")
        blocked = (found for node in nodes if (found := permanent_drain_blocker(deps.fleet, node, request.allow)))
        warnings = list(filter(None, map(why_reboot_skipped, due)))
        at_once = min(budget_rules_for(deps, group.name).slot_limit(len(members)), MAX_WAVE_SIZE)
        plan = RebootPlan(count=len(nodes), nodes=[node.name for node in nodes[:MAX_LISTED_IN_RESULT]], at_once=at_once)
        plan.blocked = [f"As things are, it would stop at {each.cause}" for each in blocked][:_WARNINGS]
        warnings += job_restart_warnings(deps.fleet, nodes, at_once)
        return RebootProgress(
            plan=plan, waiting=[fingerprint(node.uid) for node in nodes], warnings=warnings[:_WARNINGS]
        )

    @activity.defn(name="choose_nodes_to_reboot")
    async def choose_nodes_to_reboot(self, order: RebootWaveInput) -> RebootWave:
        deps, waiting = self._deps, set(order.waiting)
        with limit_retries(after=deps.settings.give_up_after):
            deps.cache.require_current()
            group = await deps.groups.read(order.target.group)
        require_phase_allows(group, GroupAction.CHANGE)
        members = deps.fleet.nodes_in_group(group.name)
        nodes = [node for node in members if fingerprint(node.uid) in waiting]
        size = 1 if order.first else budget_rules_for(deps, group.name).slot_limit(len(members))
        wave = next_to_reboot(deps.fleet, nodes, size, order.allow, deps.own_pod)
        return RebootWave(
            nodes=[node.ref for node in wave], left_out=[] if wave else list(map(why_reboot_skipped, nodes[:_WARNINGS]))
        )

    @activity.defn(name="start_maintenance")
    async def start_maintenance(self, step: MaintenanceInput) -> None:
        """From here on the node stays held until a reboot proves it, as the pod may leave it half changed."""
        deps, order, target = self._deps, step.order, step.order.target

        def hold(node: Node, record: NodeRecord) -> None:
            require_may_continue(node, order)
            if not record.hold(HoldKind.REBOOT):
                reason = "Its maintenance was not seen to succeed"
                record.holds.append(Hold(kind=HoldKind.REBOOT, operation=target.operation, since=now(), reason=reason))
            record.add_entry(
                target.history_entry("maintenance", "maintenance-started", join_some(step.template.images), now())
            )

        with limit_retries(order.deadline):
            await deps.halt.require_not_halted()
            if (node := await deps.nodes.read(target.node)).silent:
                raise DroverError(Code.MAINTENANCE_FAILED, f"{node.name} does not answer, so no pod can run there.")
            node = await deps.nodes.edit(target.node, hold)
            left = order.deadline - now() + _GRACE
            words, passed = await self._pods.start(step.template.model_dump(), *self._naming(step, node), left)
        if passed is False:
            raise _failure(node, words)

    @activity.defn(name="await_maintenance")
    async def await_maintenance(self, step: MaintenanceInput) -> str:
        """Returns what it waits for, when that changes; nothing, once the pod has succeeded."""
        deps, order = self._deps, step.order
        speak_after = time.time() + min_report_interval(step.number)
        with limit_retries(order.deadline):
            while True:
                node = await deps.nodes.read(order.target.node)
                require_may_continue(node, order)
                standing = await self._pods.poll(*self._naming(step, node), None)
                words, passed = standing or ("someone deleted its maintenance pod", False)
                if passed is None and now() >= order.deadline:
                    words, passed = f"{words}, at the deadline", False
                if passed is False:
                    raise _failure(node, words)
                if passed or (words != step.waiting_for and time.time() >= speak_after):
                    return "" if passed else words
                await asyncio.sleep(_LOOK_SECONDS)

    @activity.defn(name="end_maintenance")
    async def end_maintenance(self, step: MaintenanceInput) -> None:
        await self._pods.remove(step.order.target.node.uid)

    def _naming(self, step: MaintenanceInput, node: Node) -> tuple[Node, OperationMark, str]:
        """The same on any boot, so that a pod which reboots its own node is not run again."""
        return replace(node, boot_id=""), OperationMark(operation=step.order.target.operation), _ONCE

    def _can_reboot(self, node: Node) -> bool:
        return has_agent(self._deps, node) or self._deps.fleet.group_with_pool(node) is not None


def _failure(node: Node, why: str) -> DroverError:
    cause = f"{node.name} was not rebooted, and stays cordoned: {as_sentence(why)}"
    return DroverError(Code.MAINTENANCE_FAILED, cause, f"`drover resume {node.name}` returns it as it is.")
