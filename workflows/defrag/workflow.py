"""Moves pods so that Pending pods fit or whole nodes are free. The numbers are the steps in docs/runbooks/defrag.md."""

from typing import Any

from temporalio import workflow

from activities.defrag.steps import DefragActivities
from drover.model.common.enums import Allow
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import as_note
from drover.model.common.temporal_names import DEFRAG_GROUP, DEFRAG_NODE, RELEASE_NODE
from drover.model.common.text import pluralise, shorten
from drover.model.defrag import payloads
from drover.model.defrag.payloads import DefragProgress, NextStep, NodeRelease, PartialDrain
from drover.model.defrag.plan import DOWNTIME, drain_permissions
from drover.model.defrag.requests import DefragNodeRequest, DefragRequest
from drover.model.defrag.results import DefragResult
from drover.model.drain.plan import Method, blockers_of
from drover.model.drain.results import DrainResult
from drover.model.nodes.record import NodeRef
from drover.model.nodes.requests import ReleaseRequest
from drover.plan.defrag.report import missed_goal_error
from drover.plan.nodes.preconditions import TAKEN_OVER
from workflows.common.calls import gather_failures, run_activity, run_child, run_shielded
from workflows.common.continue_as_new import history_is_long, parse_run_input
from workflows.common.rollback import best_effort, rollback_on_failure
from workflows.common.runbook import Runbook, current_operation, require_revision

_MAX_LINES = 20
_MAX_WARNINGS = 100  # The first plan's causes may already fill 20.
# Other pods or nodes would fare no better after one of these.
_FINAL = (Code.CANCELLED, Code.TERMINATED, Code.FORBIDDEN, Code.FORBIDDEN_BY_SETTINGS, Code.OUT_OF_SERVICE_LIMIT)


@workflow.defn(name=DEFRAG_GROUP)
class DefragGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DefragResult:
        with self.report_failures():
            self._request, progress = parse_run_input(DefragRequest, DefragProgress, arguments)
            self._progress = progress or DefragProgress()
            self._target = await self._find_scope()
            return await self.preview_or_run(self._request, self._target, self._preview, self._defragment)

    async def _defragment(self) -> DefragResult:
        self.state.packing, self.state.nodes_affected = [], 0
        async with rollback_on_failure(best_effort(self._stop)):
            while True:
                step = await self._prepare_step()  # 1. Plan, and 2. Fence
                if step.window_opens:
                    await self._end(pauses=True)
                    await self.await_maintenance_window(step.window_opens)
                else:
                    await self._carry_out(step)  # 3. Move
                    await self._hand_over()  # 4. Hand over
                    if not (step.drains or step.releases):
                        break
                if history_is_long():
                    approved = self._request.as_approved(self._target.by)
                    workflow.continue_as_new(args=[approved, self._progress], memo=workflow.memo())
        result = await self._end()  # 5. Report
        if not result.goal_met:
            raise missed_goal_error(result, self._progress)
        return result

    async def _find_scope(self) -> payloads.DefragTarget:
        request = self._request
        self.set_group_summary(request, f"Defragment {'group ' if request.group else ''}{request.subject}")
        patient = request.is_unattended or self._progress.goal is not None
        lookup = payloads.FindScopeInput(group=request.group or "", operation=current_operation(), patient=patient)
        lookup.asks = request.permissions_used
        target = await run_activity(DefragActivities.find_scope, lookup, f"Find {request.subject}")
        require_revision(request, target)
        return target.model_copy(update={"reason": request.reason, "by": request.by, "patient": patient})

    @property
    def _input(self) -> payloads.DefragInput:
        return payloads.DefragInput(target=self._target, request=self._request, progress=self._progress)

    async def _preview(self) -> DefragResult:
        self.set_status("Planning")
        result = await run_activity(DefragActivities.preview, self._input, "Plan the moves")
        if result.plan and not self._request.dry_run:  # The console shows the approver a picture.
            self.state.packing, self.state.nodes_affected = result.plan.packing, result.plan.nodes_affected
        return result

    async def _prepare_step(self) -> NextStep:
        async def prepare() -> NextStep:
            return await run_activity(
                DefragActivities.prepare_step, self._input, "Plan the next moves, and fence nodes"
            )

        self.set_status("Planning")
        step = await self.run_when_not_halted(self._target, prepare)
        self._progress = step.progress
        return step

    async def _carry_out(self, step: NextStep) -> None:
        progress = self._progress
        assert progress.goal
        nodes = [drain.node for drain in step.drains] or [release.node for release in step.releases]
        if not nodes:
            return
        doing = (
            f"Moving pods: {progress.moves_made} of {progress.goal.moves} done" if step.drains else "Releasing nodes"
        )
        self.set_status(doing, [f"{node.name} ({self._child_id(node, step)})" for node in nodes[:_MAX_LINES]])
        progress.changed_nodes = [node.name for node in nodes]
        progress.unreported = [move for drain in step.drains for move in drain.moves]
        moving = [self._move(drain, step) for drain in step.drains]
        if failures := await gather_failures([*moving, *(self._release(release, step) for release in step.releases)]):
            raise failures[0]

    async def _move(self, drain: PartialDrain, step: NextStep) -> None:
        request, progress, planned = self._request, self._progress, {move.uid: move for move in drain.moves}
        restarting = (move for move in drain.moves if DOWNTIME in request.allow or move.method is not Method.LABEL)
        child = DefragNodeRequest(
            waves=drain.waves,
            may_restart=[move.uid for move in restarting],
            allow=[permission for permission in drain_permissions(request.allow) if permission is not Allow.NO_ROOM],
            alongside=[other.node.name for other in step.drains],
            **self._common_fields(drain.node),
        )
        summary = f"Move {pluralise(len(planned), 'pod')} off {drain.node.name}"
        try:
            answer = await run_child(DEFRAG_NODE, child, self._child_id(drain.node, step), summary)
        except DroverError as error:
            if error.code is Code.SUPERSEDED:  # The window has closed, and the next step waits for another.
                progress.moves_begun -= len(planned)
                return
            others = planned.keys() - error.details.get("stopped", planned)
            progress.unreported = [move for move in progress.unreported if move.uid not in others]
            if error.details.get(TAKEN_OVER):  # The node is now cordoned, so the next plan does without it.
                progress.warnings = [*progress.warnings, f"A cloud's notice took over {drain.node.name}."][:_MAX_LINES]
                return
            named = {blocker.pod for blocker in blockers_of(error)} or {error.details.get("pod", "")}
            progress.stuck_pods += [uid for uid, move in planned.items() if move.pod in named] or list(planned)
            self._note_setback(f"The pods of {drain.node.name} did not all move.", error)
            return
        result = DrainResult.model_validate(answer)
        progress.unreported = [move for move in progress.unreported if move.uid not in planned]
        for move in result.moved:
            if move.will_stop and move.uid in planned:
                actual = {"destination": move.destination or "", "method": move.method}
                progress.add_move(planned[move.uid].model_copy(update=actual))
                progress.changed_nodes = sorted({*progress.changed_nodes, *filter(None, [move.destination])})
        down = (
            f"{outage.workload} was down for {outage.seconds:.1f} s." for outage in result.outages if outage.seconds
        )
        progress.warnings = list(dict.fromkeys([*progress.warnings, *down, *result.warnings]))[:_MAX_WARNINGS]

    async def _release(self, release: NodeRelease, step: NextStep) -> None:
        name = release.node.name
        child = ReleaseRequest(idle_only=True, down_to=release.down_to, **self._common_fields(release.node))
        try:
            await run_child(RELEASE_NODE, child, self._child_id(release.node, step), f"Release {name}")
        except DroverError as error:
            self._progress.stuck_nodes.append(name)
            self._note_setback(f"{name} was not released.", error)
        else:
            self._progress.released.append(name)

    def _common_fields(self, node: NodeRef) -> dict[str, Any]:
        request = self._request
        why = as_note(f"Defragmenting {request.subject}", request.reason)
        own = {"node": node.name, "uid": node.uid, "surge": False, "reason": why, "by": as_note(self._target.by)}
        return own | request.model_dump(include={"timeout", "urgent", "automatic"})

    def _child_id(self, node: NodeRef, step: NextStep) -> str:
        return f"{'move' if step.drains else 'release'}-{node.name}-{self._target.operation.key}"

    def _note_setback(self, what: str, error: DroverError) -> None:
        """Leave it to the next plan to find another way, unless no other way could work."""
        if error.code in _FINAL:
            error.cause = f"{what} {error.cause}"
            raise error
        cause = next((blocker.cause for blocker in blockers_of(error)), error.cause)
        self._progress.setbacks = [*self._progress.setbacks, shorten(f"{what} {cause}", 600)][:_MAX_LINES]

    async def _hand_over(self) -> None:
        if self._progress.recent and self._progress.goal and self._progress.goal.placements:
            self.set_status("Handing the room to the Pending pods")
            self._progress = await run_activity(DefragActivities.hand_over_room, self._input, "Let Pending pods in")

    async def _stop(self, why: str) -> str:
        self.set_status("Lifting the fences")
        result = await self._end(stopped_by=why)
        return result.message if result.moves_made else ""

    async def _end(self, stopped_by: str = "", *, pauses: bool = False) -> DefragResult:
        end = payloads.EndDefragInput(**dict(self._input), stopped_by=shorten(stopped_by), pauses=pauses)
        result = await run_shielded(DefragActivities.end, end, "Lift the fences, and see what has changed")
        self._progress.fenced = []
        return result
