"""A job's move from the moment that it is to stop. Once a pod has stopped it only goes forward, driver or no driver."""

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
from drover.plan.drain.actions import (
    AddTolerations,
    BumpVersion,
    DeleteOwnPod,
    FinishJobMove,
    NextActions,
    ReturnToTraffic,
    SetFence,
    SetSuspended,
    Stop,
    Unmark,
    Wait,
    WaitLimit,
    WriteJobMove,
)
from drover.plan.jobs.discovery import pods_of_job
from drover.plan.jobs.placement import place_ranks, should_restart_unfenced
from drover.plan.scheduling.predicates import untolerated_taints

_ADMISSION_SECONDS = 10  # Kueue admits within a moment what its quota has room for


@dataclass(frozen=True)
class JobMoveTiming:
    now: float
    give_up_after: float  # with a controller or the scheduler
    keep_capacity_for: float


def reconcile_job_restart(
    agenda: NextActions,
    fleet: Fleet,
    record: JobRecord,
    state: JobOwnerState,
    clock: JobMoveTiming,
    is_refused: Callable[[Pod], bool] = lambda _: False,
) -> None:
    if record.move:
        _Restart(agenda, fleet, record, record.move, state, clock, is_refused).plan()


class _Restart:
    def __init__(
        self,
        agenda: NextActions,
        fleet: Fleet,
        record: JobRecord,
        move: JobMove,
        state: JobOwnerState,
        clock: JobMoveTiming,
        is_refused: Callable[[Pod], bool],
    ) -> None:
        self._agenda, self._fleet, self._record, self._move = agenda, fleet, record, move
        self._state, self._clock, self._is_refused = state, clock, is_refused
        self._name = move.job.name
        job = move.job if state.labels is None else move.job.model_copy(update={"labels": state.labels})
        ranks = {rank.uid for rank in move.ranks}
        # A stopped pod turns Failed or Succeeded before it leaves the API, and a resumed operator would count that.
        suspended = {rank.uid for rank in move.ranks if not rank.evicted}
        self._old = [
            pod
            for pod in map(fleet.pods.get, sorted(ranks))
            if pod and not (pod.ended_by_itself if pod.uid in suspended else pod.finished)
        ]
        newer = [pod for pod in pods_of_job(fleet, job) if pod.uid not in ranks and pod.stop_by is None]
        self._new = [pod for pod in newer if pod.live]
        self._completed = [pod for pod in newer if pod.succeeded and pod.created >= int(move.stopped_at)]

    def plan(self) -> None:
        move = self._move
        marked = [uid for uid, switch in self._state.suspend_states.items() if switch.marked]
        touched = move.stopped_at or marked or sum(pod.live for pod in self._old) < len(move.ranks)
        if move.phase is JobMovePhase.PREPARING or not (touched or move.driver):
            self._abandon()
        elif move.phase is JobMovePhase.STARTING:
            self._start()
        elif touched and (not move.stopped_at or not set(marked) <= set(move.switched)):
            self._write(stopped_at=move.stopped_at or self._stopped_at(), switched=sorted({*move.switched, *marked}))
        elif move.phase is JobMovePhase.PARKED or self._has_stopped(touched=bool(touched)):
            self._find_room()
        self._make_way()

    def _make_way(self) -> None:
        """For the drain of a node that the job was to have."""
        for pod in self._fleet.marked_pods:
            ours = any(it and it.operation == self._move.mark for it in (pod.reservation, pod.pull))
            if ours and pod.stop_by is None and (node := self._fleet.nodes.get(pod.node)) and node.record.claim:
                self._agenda.actions.append(DeleteOwnPod(pod))

    def _abandon(self) -> None:
        if self._clear_away():
            for switch in self._move.job.switches if self._move.phase is JobMovePhase.STOPPING else ():
                if found := self._state.suspend_states.get(switch.uid):
                    self._agenda.actions.append(BumpVersion(switch, found.version))
            self._agenda.actions.append(FinishJobMove(self._record, None))

    def _stopped_at(self) -> float:
        """A worker may have been away; a pod's own timestamp is only to the second."""
        now = self._clock.now
        began = min((pod.stop_by - pod.grace + 1 for pod in self._old if pod.stop_by), default=now)
        return min(now, began) if self._old else min(now, self._move.committed_at + 1)

    def _has_stopped(self, *, touched: bool) -> bool:
        agenda, move, now = self._agenda, self._move, self._clock.now
        if not self._old:
            return True
        if self._state.ended:
            return self._have_leftovers_gone()
        if not self._fence_in():
            return False
        for switch in move.job.switches if move.driver else ():
            found = self._state.suspend_states.get(switch.uid)
            if found and not found.suspended and switch.uid not in move.switched:
                agenda.actions.append(SetSuspended(switch, found.version, move.mark, begins=not touched))
        evicted = {rank.uid for rank in move.ranks if rank.evicted}
        agenda.actions += [
            Stop([pod], due=True, overrides_pdb=move.overrides_budgets, completes_job_stop=touched)
            for pod in self._old
            if pod.uid in evicted and pod.live and not self._is_refused(pod)
        ]
        until = max(pod.stop_by or move.stopped_at or now for pod in self._old)
        if now < until + self._clock.give_up_after:
            agenda.waits.append(Wait(f"{self._name} is stopping", stopping_until=until))
            return False
        if running := [pod.key for pod in self._old if pod.live]:
            cause = f"{self._name} was told to stop, but {join_some(running, 3)} ran on."
            trouble = Blocker(code=Code.JOB_DID_NOT_STOP, cause=cause, way_out="See that its controller is running.")
            agenda.waits.append(Wait.for_blocker(trouble, WaitLimit.NONE))
            self._write(phase=JobMovePhase.STARTING, started_at=now, notes=[*move.notes, "it did not stop"])
            return False
        return True  # a pod on a node that is down never finishes stopping

    def _have_leftovers_gone(self) -> bool:
        """An operator ignores the suspension of a job that has ended, so the pods that are in the way are evicted."""
        leftovers = [pod for pod in self._old if pod.live and pod.node in self._move.leaving and self._move.driver]
        for pod in leftovers:
            if not self._is_refused(pod):
                self._agenda.actions.append(Stop([pod], due=True, overrides_pdb=self._move.overrides_budgets))
        return not leftovers

    def _find_room(self) -> None:
        fleet, move, now = self._fleet, self._move, self._clock.now
        if self._is_over() or move.job.ends:
            self._write(phase=JobMovePhase.STARTING, started_at=now)
            return
        ranks, room = place_ranks(fleet, move, self._new)
        homeless = [rank for rank in ranks if not rank.destination]
        may_return = any(fleet.nodes.get(rank.node) for rank in homeless)
        out_of_time = now >= move.stopped_at + self._clock.keep_capacity_for
        if ranks != move.ranks:
            self._write(ranks=ranks)
        elif not self._fence_in():
            return
        elif (stuck := self._pods_that_would_be_counted()) and not out_of_time:
            self._park(f"{join_some(stuck, 3)} can be deleted: its operator would count a stopped pod as a result")
        elif not homeless:
            self._write(
                phase=JobMovePhase.STARTING, started_at=now, unfenced=should_restart_unfenced(fleet, move, room)
            )
        elif not may_return or out_of_time:
            self._write(phase=JobMovePhase.STARTING, started_at=now, unfenced=True, short_of_room=True)
        else:
            self._park(f"{join_some(sorted({rank.node for rank in homeless}))} returns or there is other room")

    def _pods_that_would_be_counted(self) -> list[str]:
        """The old pods that are stuck in Terminating, if resuming the job beside them could fail or complete it."""
        owner = self._move.job.owner
        kind = self._fleet.owners.kind_for_job(owner.group, owner.kind) if owner else None
        return [pod.key for pod in self._old] if kind and kind.counts_stopped_pods else []

    def _park(self, until: str) -> None:
        if self._move.phase is not JobMovePhase.PARKED:
            outage = self._outage(f"it waits, stopped, until {until}", ongoing=True)
            parked = self._move.model_copy(update={"phase": JobMovePhase.PARKED, "driver": None})
            self._agenda.actions.append(FinishJobMove(self._record, outage, then=parked))

    def _start(self) -> None:
        agenda, move, state = self._agenda, self._move, self._state
        if not self._clear_away(fences=move.unfenced):
            return
        if ours := [
            (it, found) for it in move.job.switches if (found := state.suspend_states.get(it.uid)) and found.marked
        ]:
            agenda.actions += [SetSuspended(switch, found.version, None) for switch, found in ours]
            return
        wanted = self._wanted()
        pending = [pod for pod in self._new if not pod.node]
        fences = self._fences_in_the_way()
        agenda.actions += [AddTolerations(pod, fences) for pod in pending if untolerated_taints(pod, fences)]
        placed = len(self._new) - len(pending) + len(self._completed) >= wanted
        ready = sum(pod.ready for pod in self._new) + len(self._completed)
        if self._is_over() or move.job.ends or any(pod.live for pod in self._old):
            self._conclude("it has ended, or someone else has stopped it" * self._is_over(), ongoing=move.job.ends)
        elif placed and (ready >= min(wanted, move.ready) or move.driver is None):
            self._conclude("", ongoing=ready < min(wanted, move.ready))
        elif why := self._why_queued(pending):
            self._conclude(why, ongoing=True)
        else:
            self._fence({rank.destination for rank in move.ranks} if not (placed or move.unfenced) else ())
            agenda.waits.append(self._wait_for_ranks(ready, wanted))

    def _fences_in_the_way(self) -> list[Term]:
        """Another job's too, on a node that they share: each brings its own room."""
        nodes = map(self._fleet.nodes.get, {rank.destination for rank in self._move.ranks})
        keys = {fence.key for node in nodes if node for fence in node.record.fences if fence.is_job_move}
        return [{"key": marks.FENCE_PREFIX + key, "effect": "NoSchedule"} for key in sorted(keys)]

    def _is_over(self) -> bool:
        state, move = self._state, self._move
        theirs = any(each.suspended and not each.marked for each in state.suspend_states.values())
        owners = [self._fleet.workloads.get(rank.owner_uid) for rank in move.ranks]
        deleted = not move.job.owner and all(rank.owner_uid for rank in move.ranks) and not any(owners)
        return state.ended or theirs or deleted

    def _wanted(self) -> int:
        """A rank may have completed just before the stop, or its owner been scaled since."""
        owners = [self._fleet.workloads.get(uid) for uid in {rank.owner_uid for rank in self._move.ranks}]
        replicas = [owner.replicas for owner in owners if owner and owner.replicas is not None]
        counted = len(replicas) == len(owners) and not self._move.job.family
        return min(len(self._move.ranks), sum(replicas) + len(self._completed)) if counted else len(self._move.ranks)

    def _why_queued(self, pending: list[Pod]) -> str:
        move, clock = self._move, self._clock
        if self._state.queued:
            late = clock.now >= move.started_at + min(_ADMISSION_SECONDS, clock.give_up_after)
            return "it has lost its admission, and is queued in Kueue" * late
        starting = any(pod.node and not pod.ready for pod in self._new)
        progress = max([move.started_at, *(max(pod.created, pod.ready_since or 0) for pod in self._new)])
        stalled = clock.now >= progress + clock.give_up_after + move.job.back_off * (not pending)
        if not (move.short_of_room or (stalled and (pending or not starting))):
            return "its pods are still starting" * (
                clock.now >= progress + max(clock.keep_capacity_for, clock.give_up_after)
            )
        if pending or move.short_of_room:
            return "it is queued: its pods wait as Pending for room"
        return f"its controller has started {len(self._new)} of its {pluralise(len(move.ranks), 'pod')}"

    def _wait_for_ranks(self, ready: int, wanted: int) -> Wait:
        if self._state.queued:
            return Wait(f"{self._name} waits for Kueue to admit it again")
        if broken := next((pod for pod in self._new if pod.failing), None):
            cause = shorten(
                f"{broken.key}, a new pod of {self._name}, cannot start: {as_sentence(broken.failing)}", 600
            )
            way_out = f"See `kubectl -n {broken.namespace} get events`."
            trouble = Blocker(code=Code.REPLACEMENT_FAILED, pod=broken.key, cause=cause, way_out=way_out)
            return Wait.for_blocker(trouble, WaitLimit.LIMITED)
        return Wait(f"{self._name} is starting: {ready} of {pluralise(wanted, 'pod')} Ready")

    def _conclude(self, note: str, *, ongoing: bool) -> None:
        if self._clear_away(pullers=True):
            self._agenda.actions.append(FinishJobMove(self._record, self._outage(note, ongoing=ongoing)))

    def _outage(self, note: str, *, ongoing: bool) -> Outage:
        move, end = self._move, self._clock.now
        if not ongoing and (readies := [pod.ready_since + 1 for pod in self._new if pod.ready_since]):
            end = min(end, max(readies))
        seconds = max(0, end - move.stopped_at)
        return Outage(
            workload=self._name,
            seconds=round(seconds, 2),
            gpu_seconds=round(seconds * move.gpus, 2),
            ongoing=ongoing,
            note="; ".join(filter(None, [*move.notes, note])),
        )

    def _fence_in(self) -> bool:
        """A rank with nowhere to go gets its own node back, when that returns."""
        ranks = self._move.ranks if not self._move.job.ends else []
        return self._fence({rank.destination or rank.node for rank in ranks})

    def _fence(self, nodes: Collection[str]) -> bool:
        """Whether just these are fenced."""
        mark = self._move.mark
        fenced = {node.name for node in self._fleet.fenced_nodes if mark in node.record.fences}
        wanted = {name for name in nodes if (node := self._fleet.nodes.get(name)) and not node.unreadable}
        self._agenda.actions += [SetFence(name, mark, up=name in wanted) for name in sorted(fenced ^ wanted)]
        return fenced == wanted

    def _clear_away(self, *, fences: bool = True, pullers: bool = False) -> bool:
        """Whether nothing of the move's is left. A pull that is under way goes on until the job has started."""
        agenda, mark, before = self._agenda, self._move.mark, len(self._agenda.actions)
        pullers |= self._move.phase is not JobMovePhase.STARTING
        for pod in self._fleet.marked_pods:
            ours = [each for each in pod.marks if each.operation.key == mark.key and pod.stop_by is None]
            if pod.reservation in ours or (pullers and pod.pull in ours):
                agenda.actions.append(DeleteOwnPod(pod))
            elif pod.checkpoint_request in ours:
                agenda.actions.append(Unmark(pod, marks.CHECKPOINT_REQUESTED))
            elif pod.cutover in ours:
                agenda.actions.append(ReturnToTraffic(pod))
        if fences:
            self._fence(())
        return len(agenda.actions) == before

    def _write(self, **changes: Any) -> None:
        self._agenda.actions.append(WriteJobMove(self._move.name, self._record, self._move.model_copy(update=changes)))
