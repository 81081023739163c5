"""Takes over the marks of a lost Temporal namespace. The workers' periodic clean-up then settles each of them."""

import asyncio
import time
from collections import Counter

from temporalio import activity

from activities.common.dependencies import Activities, limit_retries
from drover.kube.installation import install_missing_objects, missing_objects
from drover.kube.recovery.all_marks import read_all_marks
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.text import join_some
from drover.model.jobs.moves import JobMovePhase
from drover.model.recovery.payloads import CleanUpWaitInput, FoundMark, OtherNamespace, RecoverRequest, RecoverResult
from drover.plan.recovery.takeover import describe_recovery, takeover_warnings, unsettled_marks

_POLL_SECONDS = 1.0
_REPORT_AFTER_SECONDS = 5.0
_MAX_MARKS_REPORTED = 10


class RecoveryActivities(Activities):
    @activity.defn(name="plan_recovery")
    async def prepare_recovery(self, request: RecoverRequest) -> RecoverResult:
        """Find other namespaces' marks and hold a roll call. Outside a dry run, first reinstall deleted objects."""
        deps, client = self._deps, self._deps.cache.client
        await deps.liveness.require_same_namespace()
        with limit_retries(after=deps.settings.give_up_after):
            if created := await missing_objects(client, deps.settings.namespace):
                await install_missing_objects(client, deps.settings.namespace, dry_run=request.dry_run)
            found = await self._foreign_marks()
            counts = Counter(mark.operation.temporal for mark in found)
            ids = {mark.operation.temporal for mark in unsettled_marks(found)}
            if taker := (await deps.roll_calls.read(deps.liveness.namespace_id)).taken_over_by:
                ids.add(taker)
            namespaces = await asyncio.gather(*(self._check_namespace(id, counts[id], request) for id in sorted(ids)))
        if unknown := [id for id in request.forced_namespace_ids if id not in ids]:
            cause = f"Temporal namespace {join_some(unknown)} has no mark in use here."
            way_out = "`drover recover --dry-run` shows the ids; or leave `take_from` out."
            raise DroverError(Code.BAD_INPUT, cause, way_out)
        taken = {namespace.id for namespace in namespaces if namespace.taken}
        found = [mark for mark in found if mark.operation.temporal in taken]
        result = RecoverResult(
            message=describe_recovery(namespaces, found, created, dry_run=request.dry_run),
            dry_run=request.dry_run,
            namespaces=namespaces,
            marks=found[:MAX_LISTED_IN_RESULT],
            created=created,
            warnings=takeover_warnings(deps.fleet.nodes, namespaces),
        )
        if refusal := result.refusal():
            result.message = str(refusal)
        elif conflict := result.another_drover_error():
            result.warnings.append(str(conflict))
        return result

    @activity.defn(name="take_over")
    async def take_over(self, namespaces: list[str]) -> None:
        deps, own = self._deps, self._deps.liveness.namespace_id
        await deps.liveness.require_same_namespace()
        for namespace_id in namespaces:
            await deps.roll_calls.record_takeover(namespace_id, own)
        if (await deps.roll_calls.read(own)).taken_over_by in filter(None, namespaces):
            await deps.roll_calls.record_takeover(own, "")
            deps.liveness.ownership.taken_over_by = ""
        await deps.roll_calls.remove_oldest()

    @activity.defn(name="await_clean_up")
    async def await_clean_up(self, wait: CleanUpWaitInput) -> list[str]:
        """Return the marks that are left, as soon as there are none, the list has changed, or the deadline passes."""
        deps, report_at = self._deps, time.time() + _REPORT_AFTER_SECONDS
        with limit_retries(wait.deadline):
            while True:
                deps.clean_up_due.set()
                await asyncio.sleep(_POLL_SECONDS)
                # A parked job may wait hours for free capacity, and needs no operation meanwhile.
                moves = (record.move for record in deps.fleet.job_records)
                parked = {move.mark for move in moves if move and move.phase is JobMovePhase.PARKED}
                left = [
                    str(mark)
                    for mark in unsettled_marks(await self._foreign_marks())
                    if mark.operation.temporal in wait.namespaces and mark.operation not in parked
                ][:_MAX_MARKS_REPORTED]
                has_changed = left != wait.known and time.time() >= report_at
                if not left or has_changed or time.time() >= wait.deadline.timestamp():
                    return left

    async def _foreign_marks(self) -> list[FoundMark]:
        """Return other namespaces' marks, except for running operations that began as the namespace was replaced."""
        deps = self._deps
        found = await read_all_marks(deps.cache.client, deps.settings.namespace, deps.fleet.owners)
        others = [mark for mark in found if mark.operation.temporal != deps.liveness.namespace_id]
        operations = {mark.operation for mark in unsettled_marks(others)}
        running = {operation for operation in operations if await deps.liveness.is_open_here(operation)}
        return [mark for mark in others if mark.operation not in running]

    async def _check_namespace(self, namespace_id: str, marks: int, request: RecoverRequest) -> OtherNamespace:
        ownership = self._deps.liveness.ownership
        alive_at = "" if await ownership.owns_namespace(namespace_id) else await ownership.run_roll_call(namespace_id)
        taken = not alive_at or namespace_id in request.forced_namespace_ids
        return OtherNamespace(id=namespace_id, marks=marks, alive_at=alive_at, taken=taken)
