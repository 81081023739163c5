"""Stops a job and starts it again. Once any pod has stopped the move is never undone, even if its drain has ended."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod, Term
from drover.model.common import marks
from drover.model.common.errors import Code
from drover.model.common.text import as_sentence, join_some, pluralise, shorten
from drover.model.drain.plan import Blocker
from drover.model.jobs.job import Outage
from drover.model.jobs.moves import JobMove, JobMovePhase, JobOwnerState, JobRecord
from drover.plan.drain import actions
from drover.plan.drain.actions import NextActions, Stop, Wait, WaitLimit
from drover.plan.jobs.discovery import pods_of_job
from drover.plan.jobs.placement import place_ranks, should_restart_unfenced
from drover.plan.scheduling.predicates import untolerated_taints

_ADMISSION_SECONDS = 10  # Kueue admits a job within moments if there is quota for it


@dataclass(frozen=True)
class JobMoveTiming:
    now: float
    give_up_after: float  # how long to wait for a controller or the scheduler
    keep_capacity_for: float


def reconcile_job_restart(
    progress: NextActions,
    fleet: Fleet,
    record: JobRecord,
    state: JobOwnerState,
    timing: JobMoveTiming,
    is_refused: Callable[[Pod], bool] = lambda _: False,
) -> None:
    if record.move:
        _Restart(progress, fleet, record, record.move, state, timing, is_refused).plan()


@dataclass
class _Restart:
    _progress: NextActions
    _fleet: Fleet
    _record: JobRecord
    _move: JobMove
    _state: JobOwnerState
    _timing: JobMoveTiming
    _is_refused: Callable[[Pod], bool]

    def __post_init__(self) -> None:
        fleet, move, state = self._fleet, self._move, self._state
        self._name = move.job.name
        job = move.job if state.labels is None else move.job.model_copy(update={"labels": state.labels})
        ranks = {rank.uid for rank in move.ranks}
        # A stopped pod turns Failed or Succeeded before it leaves the API, and a resumed operator would count that.
        suspended = {rank.uid for rank in move.ranks if not rank.evicted}
        remaining = filter(None, map(fleet.pods.get, sorted(ranks)))
        self._old = [pod for pod in remaining if not (pod.ended_by_itself if pod.uid in suspended else pod.finished)]
        newer = [pod for pod in pods_of_job(fleet, job) if pod.uid not in ranks and pod.stop_by is None]
        self._new = [pod for pod in newer if pod.live]
        self._completed = [pod for pod in newer if pod.succeeded and pod.created >= int(move.stopped_at)]

    def plan(self) -> None:
        move = self._move
        marked = [uid for uid, state in self._state.suspend_states.items() if state.marked]
        began_stopping = bool(move.stopped_at or marked or sum(pod.live for pod in self._old) < len(move.ranks))
        if move.phase is JobMovePhase.PREPARING or not (began_stopping or move.driver):
            self._abandon()
        elif move.phase is JobMovePhase.STARTING:
            self._start()
        elif began_stopping and (not move.stopped_at or not set(marked) <= set(move.switched)):
            self._write(stopped_at=move.stopped_at or self._stopped_at(), switched=sorted({*move.switched, *marked}))
        elif move.phase is JobMovePhase.PARKED or self._stop_old_pods(began_stopping=began_stopping):
            self._place_ranks()
        self._leave_draining_nodes()

    def _leave_draining_nodes(self) -> None:
        """Delete the move's placeholders and image pullers from any node that is now being drained."""
        for pod in self._fleet.marked_pods:
            is_ours = any(mark and mark.operation == self._move.mark for mark in (pod.reservation, pod.pull))
            if is_ours and pod.stop_by is None and (node := self._fleet.nodes.get(pod.node)) and node.record.claim:
                self._progress.actions.append(actions.DeleteOwnPod(pod))

    def _abandon(self) -> None:
        if self._clean_up():
            for field in self._move.job.switches if self._move.phase is JobMovePhase.STOPPING else ():
                if found := self._state.suspend_states.get(field.uid):
                    self._progress.actions.append(actions.BumpVersion(field, found.version))
            self._progress.actions.append(actions.FinishJobMove(self._record, None))

    def _stopped_at(self) -> float:
        """Estimate when the job stopped. No worker may have been watching, and pod timestamps are in whole seconds."""
        now = self._timing.now
        began = min((pod.stop_by - pod.grace + 1 for pod in self._old if pod.stop_by), default=now)
        return min(now, began) if self._old else min(now, self._move.committed_at + 1)

    def _stop_old_pods(self, *, began_stopping: bool) -> bool:
        """Fence the destinations, then suspend the job or evict its pods. Return whether the job has stopped."""
        progress, move, now = self._progress, self._move, self._timing.now
        if not self._old:
            return True
        if self._state.ended:
            return self._evict_leftovers()
        if not self._fence_destinations():
            return False
        for field in move.job.switches if move.driver else ():
            found = self._state.suspend_states.get(field.uid)
            if found and not found.suspended and field.uid not in move.switched:
                suspend = actions.SetSuspended(field, found.version, move.mark, begins=not began_stopping)
                progress.actions.append(suspend)
        evicted = {rank.uid for rank in move.ranks if rank.evicted}
        progress.actions += [
            Stop([pod], skips_checks=True, overrides_pdb=move.overrides_budgets, completes_job_stop=began_stopping)
            for pod in self._old
            if pod.uid in evicted and pod.live and not self._is_refused(pod)
        ]
        until = max(pod.stop_by or move.stopped_at or now for pod in self._old)
        if now < until + self._timing.give_up_after:
            progress.waits.append(Wait(f"{self._name} is stopping", stopping_until=until))
            return False
        if running := [pod.key for pod in self._old if pod.live]:
            cause = f"{self._name} was told to stop, but {join_some(running, 3)} kept running."
            blocker = Blocker(code=Code.JOB_DID_NOT_STOP, cause=cause, way_out="Check that its controller is running.")
            progress.waits.append(Wait.for_blocker(blocker, WaitLimit.NONE))
            self._write(phase=JobMovePhase.STARTING, started_at=now, notes=[*move.notes, "it did not stop"])
            return False
        return True  # a pod on a node that is down never finishes terminating

    def _evict_leftovers(self) -> bool:
        """Evict an ended job's pods, as its operator ignores a suspension. Return whether none is in the way."""
        leftovers = [pod for pod in self._old if pod.live and pod.node in self._move.leaving and self._move.driver]
        for pod in leftovers:
            if not self._is_refused(pod):
                stop = Stop([pod], skips_checks=True, overrides_pdb=self._move.overrides_budgets)
                self._progress.actions.append(stop)
        return not leftovers

    def _place_ranks(self) -> None:
        fleet, move, now = self._fleet, self._move, self._timing.now
        if self._is_over() or move.job.ends:
            self._write(phase=JobMovePhase.STARTING, started_at=now)
            return
        ranks, simulator = place_ranks(fleet, move, self._new)
        unplaced = [rank for rank in ranks if not rank.destination]
        may_return = any(fleet.nodes.get(rank.node) for rank in unplaced)
        out_of_time = now >= move.stopped_at + self._timing.keep_capacity_for
        if ranks != move.ranks:
            self._write(ranks=ranks)
        elif not self._fence_destinations():
            return
        elif (stuck := self._pods_that_would_be_counted()) and not out_of_time:
            self._park(f"{join_some(stuck, 3)} can be deleted: its operator would count a stopped pod as a result")
        elif not unplaced:
            unfenced = should_restart_unfenced(fleet, move, simulator)
            self._write(phase=JobMovePhase.STARTING, started_at=now, unfenced=unfenced)
        elif not may_return or out_of_time:
            self._write(phase=JobMovePhase.STARTING, started_at=now, unfenced=True, short_of_room=True)
        else:
            self._park(f"{join_some(sorted({rank.node for rank in unplaced}))} returns or other capacity is free")

    def _pods_that_would_be_counted(self) -> list[str]:
        """Return the old pods that are stuck terminating, if resuming the job beside them could fail or complete it."""
        owner = self._move.job.owner
        kind = self._fleet.owners.kind_for_job(owner.group, owner.kind) if owner else None
        return [pod.key for pod in self._old] if kind and kind.counts_stopped_pods else []

    def _park(self, until: str) -> None:
        if self._move.phase is not JobMovePhase.PARKED:
            outage = self._outage(f"it waits, stopped, until {until}", ongoing=True)
            parked = self._move.model_copy(update={"phase": JobMovePhase.PARKED, "driver": None})
            self._progress.actions.append(actions.FinishJobMove(self._record, outage, then=parked))

    def _start(self) -> None:
        progress, move, states = self._progress, self._move, self._state.suspend_states
        if not self._clean_up(fences=move.unfenced):
            return
        if suspended := [field for field in move.job.switches if field.uid in states and states[field.uid].marked]:
            progress.actions += [actions.SetSuspended(field, states[field.uid].version, None) for field in suspended]
            return
        wanted = self._expected_pods()
        pending = [pod for pod in self._new if not pod.node]
        fences = self._fence_taints()
        progress.actions += [actions.AddTolerations(pod, fences) for pod in pending if untolerated_taints(pod, fences)]
        placed = len(self._new) - len(pending) + len(self._completed) >= wanted
        ready = sum(pod.ready for pod in self._new) + len(self._completed)
        if (is_over := self._is_over()) or move.job.ends or any(pod.live for pod in self._old):
            self._finish("it has ended, or someone else has stopped it" if is_over else "", ongoing=move.job.ends)
        elif placed and (ready >= min(wanted, move.ready) or move.driver is None):
            self._finish("", ongoing=ready < min(wanted, move.ready))
        elif why := self._why_stop_waiting(pending):
            self._finish(why, ongoing=True)
        else:
            self._set_fences({rank.destination for rank in move.ranks} if not (placed or move.unfenced) else ())
            progress.waits.append(self._wait_for_ranks(ready, wanted))

    def _fence_taints(self) -> list[Term]:
        """Include another job's fence on a shared node, because each job has reserved its own capacity there."""
        nodes = map(self._fleet.nodes.get, {rank.destination for rank in self._move.ranks})
        keys = {fence.key for node in nodes if node for fence in node.record.fences if fence.is_job_move}
        return [{"key": marks.FENCE_PREFIX + key, "effect": "NoSchedule"} for key in sorted(keys)]

    def _is_over(self) -> bool:
        state, move = self._state, self._move
        suspended_by_other = any(field.suspended and not field.marked for field in state.suspend_states.values())
        owners = [self._fleet.workloads.get(rank.owner_uid) for rank in move.ranks]
        deleted = not move.job.owner and all(rank.owner_uid for rank in move.ranks) and not any(owners)
        return state.ended or suspended_by_other or deleted

    def _expected_pods(self) -> int:
        """Allow for a rank that completed just before the stop, and for an owner that has been scaled since."""
        owners = [self._fleet.workloads.get(uid) for uid in {rank.owner_uid for rank in self._move.ranks}]
        replicas = [owner.replicas for owner in owners if owner and owner.replicas is not None]
        counted = len(replicas) == len(owners) and not self._move.job.family
        return min(len(self._move.ranks), sum(replicas) + len(self._completed)) if counted else len(self._move.ranks)

    def _why_stop_waiting(self, pending: list[Pod]) -> str:
        move, timing = self._move, self._timing
        if self._state.queued:
            late = timing.now >= move.started_at + min(_ADMISSION_SECONDS, timing.give_up_after)
            return "it has lost its admission, and is queued in Kueue" if late else ""
        starting = any(pod.node and not pod.ready for pod in self._new)
        last_progress = max([move.started_at, *(max(pod.created, pod.ready_since or 0) for pod in self._new)])
        stalled = timing.now >= last_progress + timing.give_up_after + (0 if pending else move.job.back_off)
        if not (move.short_of_room or (stalled and (pending or not starting))):
            late = timing.now >= last_progress + max(timing.keep_capacity_for, timing.give_up_after)
            return "its pods are still starting" if late else ""
        if pending or move.short_of_room:
            return "it is queued: its pods wait as Pending for free capacity"
        return f"its controller has started {len(self._new)} of its {pluralise(len(move.ranks), 'pod')}"

    def _wait_for_ranks(self, ready: int, wanted: int) -> Wait:
        if self._state.queued:
            return Wait(f"{self._name} waits for Kueue to admit it again")
        if broken := next((pod for pod in self._new if pod.failing), None):
            cause = f"{broken.key}, a new pod of {self._name}, cannot start: {as_sentence(broken.failing)}"
            way_out = f"See `kubectl -n {broken.namespace} get events`."
            blocker = Blocker(code=Code.REPLACEMENT_FAILED, pod=broken.key, cause=shorten(cause, 600), way_out=way_out)
            return Wait.for_blocker(blocker, WaitLimit.LIMITED)
        return Wait(f"{self._name} is starting: {ready} of {pluralise(wanted, 'pod')} Ready")

    def _finish(self, note: str, *, ongoing: bool) -> None:
        if self._clean_up(pullers=True):
            self._progress.actions.append(actions.FinishJobMove(self._record, self._outage(note, ongoing=ongoing)))

    def _outage(self, note: str, *, ongoing: bool) -> Outage:
        move, end = self._move, self._timing.now
        if not ongoing and (readies := [pod.ready_since + 1 for pod in self._new if pod.ready_since]):
            end = min(end, max(readies))
        seconds, note = max(0, end - move.stopped_at), "; ".join(filter(None, [*move.notes, note]))
        seconds, gpu_seconds = round(seconds, 2), round(seconds * move.gpus, 2)
        return Outage(workload=self._name, seconds=seconds, gpu_seconds=gpu_seconds, ongoing=ongoing, note=note)

    def _fence_destinations(self) -> bool:
        """For a rank with no destination, fence its old node, so that it gets that node when the node returns."""
        ranks = self._move.ranks if not self._move.job.ends else []
        return self._set_fences({rank.destination or rank.node for rank in ranks})

    def _set_fences(self, nodes: Collection[str]) -> bool:
        """Fence these nodes and no others. Return whether that was already so."""
        mark = self._move.mark
        fenced = {node.name for node in self._fleet.fenced_nodes if mark in node.record.fences}
        wanted = {name for name in nodes if (node := self._fleet.nodes.get(name)) and not node.unreadable}
        self._progress.actions += [actions.SetFence(name, mark, up=name in wanted) for name in sorted(fenced ^ wanted)]
        return fenced == wanted

    def _clean_up(self, *, fences: bool = True, pullers: bool = False) -> bool:
        """Remove the move's pods and marks, and return whether none was left. Pullers stay while the job starts."""
        planned, before = self._progress.actions, len(self._progress.actions)
        pullers |= self._move.phase is not JobMovePhase.STARTING
        for pod in self._fleet.marked_pods:
            own = [mark for mark in pod.marks if mark.operation.key == self._move.mark.key and pod.stop_by is None]
            if pod.reservation in own or (pullers and pod.pull in own):
                planned.append(actions.DeleteOwnPod(pod))
            elif pod.checkpoint_request in own:
                planned.append(actions.Unmark(pod, marks.CHECKPOINT_REQUESTED))
            elif pod.cutover in own:
                planned.append(actions.ReturnToTraffic(pod))
        if fences:
            self._set_fences(())
        return len(self._progress.actions) == before

    def _write(self, **changes: Any) -> None:
        move = self._move.model_copy(update=changes)
        self._progress.actions.append(actions.WriteJobMove(move.name, self._record, move))
