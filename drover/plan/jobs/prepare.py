"""Prepares a job's move: lets other drains join, reserves capacity, pulls images and requests checkpoints."""

from uuid import UUID, uuid5

from drover.model.cluster.objects import Node, Pod
from drover.model.common.enums import Allow
from drover.model.common.errors import Code
from drover.model.common.marks import SUSPENDED_BY
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Blocker, Move
from drover.model.jobs.job import Job
from drover.model.jobs.moves import JobMove, JobMovePhase, JobOwnerState, JobRecord, Rank, RankTemplate, job_record_name
from drover.model.nodes.record import Claim, Operation
from drover.plan.drain.actions import DeleteOwnPod, Stop, Wait, WaitLimit, WriteJobMove
from drover.plan.drain.checkpoints import CheckpointStatus, PreStopLimits, wait_for_completion
from drover.plan.drain.context import ReconcileContext
from drover.plan.drain.handover import active_placeholders, all_placeholders
from drover.plan.drain.image_prepull import MAX_SPARE_NODES, PullTarget
from drover.plan.drain.placeholders import CapacityReserver
from drover.plan.drain.pre_stop import cut_over_before_deadline, stop_when_prepared
from drover.plan.jobs.discovery import ranks_of, stops_by_eviction
from drover.plan.jobs.placement import as_replacement, find_job_record, must_move
from drover.plan.jobs.restart import reconcile_job_restart
from drover.plan.jobs.siblings import unready_siblings

_NAMED_NODES_SECONDS = 15  # how long to wait for the other nodes of one command to be claimed
_DRIVER_LATE_SECONDS = 2  # this long after the stop is due, a drain stops its own ranks without the driver
_RESTARTING = (JobMovePhase.STOPPING, JobMovePhase.STARTING)


class JobMover:
    """One drain's part in the move of one job. The first drain becomes the driver, and the others wait for it."""

    def __init__(self, at: ReconcileContext, job: Job, moves: list[Move]) -> None:
        self._at = at
        self._job = job
        self._moves = moves
        self._here = [pod for move in moves if (pod := at.fleet.pods.get(move.uid)) and not pod.has_left_node]
        self._running = [pod for pod in self._here if pod.live]
        self._record = find_job_record(at.fleet, job_record_name(job))
        self._stop: Stop | None = None
        self._checkpoints: CheckpointStatus | None = None
        self._has_deadline = False  # a cloud's notice limits the time
        self.lacks_capacity = False  # if so, the drain's other pods wait until the job has its capacity

    def prepare(self) -> None:
        """Plan everything except the stop itself, which `plan_stop` adds."""
        at, record = self._at, self._record
        move = record.move if record else None
        if record is None:
            self._begin()
        elif move is None:
            cause = f"ConfigMap {record.key} is not as Drover wrote it."
            way_out = f"Resume whatever has the annotation {SUSPENDED_BY}, delete the ConfigMap, and drain again."
            blocker = Blocker(code=Code.RECORD_UNREADABLE, cause=cause, way_out=way_out)
            self._wait(Wait.for_blocker(blocker, WaitLimit.NONE))
        elif not self._is_under_way:
            if self._running:
                self._wait(Wait(f"{self._job.name} waits until {move.job.name} is whole again"))
            self._stand_by()
        elif not move.is_driven_by(at.drain.operation):
            self._follow(move)
        elif move.phase is JobMovePhase.PREPARING:
            self._drive(record, move)
        elif state := at.owner_states.get(move.mark.key):
            reconcile_job_restart(at.progress, at.fleet, record, state, at.timing, at.wait_if_refused)
        else:
            self._wait(Wait(f"{self._job.name} is stopping"))

    @property
    def _is_under_way(self) -> bool:
        return bool(self._record and self._record.move and self._record.move.job.name == self._job.name)

    @property
    def is_done(self) -> bool:
        move = self._record.move if self._record else None
        if self._here or move is None or not self._is_under_way:
            return not self._here
        # This drain need not wait for a later move of the same job off other nodes.
        restarting = move.phase in _RESTARTING and self._at.drain.node in move.leaving
        return not (restarting or move.is_driven_by(self._at.drain.operation))

    def plan_stop(self, others: list[Move]) -> None:
        """Stop the job once the drain's `others` have moved, as their replacements could take a rank's capacity."""
        at, stop = self._at, self._stop
        if stop is None or self._checkpoints is None:
            return
        if others and not self._has_deadline:
            self._wait(Wait(f"{self._job.name} stops after {join_some([move.pod for move in others], 3)}"))
        elif not stop.skips_checks and any(map(_stops_a_job, at.progress.actions)):
            self._wait(Wait(f"{self._job.name} stops after another job"))
        elif stop.overrides_pdb or not at.wait_if_refused(stop.pods[0]):
            stop_when_prepared(at, self._checkpoints, stop)
        if stop.skips_checks and (refusal := at.last_refusal(stop.pods[0])) and not stop.overrides_pdb:
            at.progress.at_risk.append(refusal)

    def _begin(self) -> None:
        at, driver = self._at, self._at.drain.operation
        if not self._running:
            self._stand_by()
            return
        if wait := self._sibling_wait():
            self._wait(wait)
            return
        run_id = uuid5(UUID(int=0), f"{driver.run_id} {self._job.name} {at.now}")
        mark = Operation.job_move(job_record_name(self._job), str(run_id), driver.temporal)
        move = JobMove(mark=mark, driver=driver, job=self._job, since=at.drain.started, joined_at=at.now)
        at.progress.actions.append(WriteJobMove(move.name, None, move))
        self.lacks_capacity = True

    def _sibling_wait(self) -> Wait | None:
        """Return the wait for a sibling that is down. The caller must leave the record free for that sibling's move."""
        at, ranks = self._at, ranks_of(self._at.fleet, self._job) if self._job.family else []
        serves = sum(pod.would_be_ready for pod in ranks) >= max((pod.gang_size for pod in ranks), default=1)
        doomed = any(move.stricken for move in self._moves) or at.now >= at.pre_stop_limits(ranks).due
        down = unready_siblings(at.fleet, self._job) if serves and not doomed else []
        return Wait(f"{self._job.name} waits until {join_some(down, 3)} is wholly Ready") if down else None

    def _follow(self, move: JobMove) -> None:
        reserved = active_placeholders(self._at.fleet, move.mark)
        self.lacks_capacity = bool(reserved) and any(pod.uid not in reserved for pod in self._running)
        by = f" by {move.driver}" if move.driver else ""
        self._wait(Wait(f"{self._job.name} is being moved once for all its nodes{by}"))
        self._stand_by()

    def _stand_by(self) -> None:
        at = self._at
        for pod in self._here:
            if not pod.live:
                self._wait(Wait(f"{pod.key} is stopping", stopping_until=pod.stop_by))
            elif at.now >= at.pre_stop_limits([pod]).due + _DRIVER_LATE_SECONDS and not at.wait_if_refused(pod):
                at.progress.actions.append(Stop([pod], skips_checks=True, overrides_pdb=at.drain.may_override_pdbs))

    def _drive(self, record: JobRecord, move: JobMove) -> None:
        at, name = self._at, self._job.name
        if wait := self._sibling_wait() if self._running else None:
            self._wait(wait)
        if wait or not self._running:  # abandon the move, because a sibling must go first or the job has ended
            reconcile_job_restart(at.progress, at.fleet, record, JobOwnerState(suspend_states={}), at.timing)
            return
        ranks = [as_replacement(move.job, pod) for pod in ranks_of(at.fleet, move.job)]
        moving = [pod for pod in ranks if pod.node == at.drain.node or must_move(at.fleet, at.job_simulator, pod)]
        leaving = sorted({pod.node for pod in moving})
        if leaving != move.leaving:
            joined_at = at.now if set(leaving) - set(move.leaving) else move.joined_at
            update = {"leaving": leaving, "joined_at": joined_at}
            at.progress.actions.append(WriteJobMove(move.name, record, move.model_copy(update=update)))
            self.lacks_capacity = True
            return
        nodes = [node for node in map(at.fleet.nodes.get, leaving) if node]
        limits = PreStopLimits.for_nodes(nodes, ranks, at.drain.settings)
        failed = _failed_gpu_pods(nodes) & {pod.key for pod in ranks}
        if not failed and (finishing := wait_for_completion(name, ranks, move.since, at.now, limits)):
            self._wait(finishing)
            return
        destinations = self._reserve(move, moving, nodes)
        checkpoints = CheckpointStatus([pod for pod in ranks if pod.key not in failed], move.mark, at.now, limits)
        self._checkpoints, self._has_deadline, due = checkpoints, limits.due < float("inf"), at.now >= limits.due
        whole = all(pod.would_be_ready and pod.key not in failed for pod in ranks)
        if due or (not self.lacks_capacity and self._get_ready(move, ranks, destinations, whole=whole)):
            stopping = self._as_stopping(move, ranks, moving, destinations, checkpoints.warnings)
            placeholders = active_placeholders(at.fleet, move.mark)
            notices = [claim for claim in _claims(nodes) if claim.notice]
            self._stop = Stop(
                sorted(ranks, key=lambda pod: pod.node != at.drain.node),
                placeholders=[placeholders[uid] for uid in destinations],
                skips_checks=due,
                overrides_pdb=due and any(Allow.BUDGET_OVERRIDE in claim.allow for claim in notices),
                commit=WriteJobMove(move.name, record, stopping),
            )
            return
        if self._has_deadline:
            cut_over_before_deadline(at, ranks, move.mark)
        if at.now >= limits.due - limits.checkpoint_seconds(ranks):
            stop_when_prepared(at, checkpoints, None)

    def _reserve(self, move: JobMove, moving: list[Pod], nodes: list[Node]) -> dict[str, str]:
        """Reserve capacity for the ranks that move. Return, by UID, the nodes of the placeholders that are bound."""
        at = self._at
        moving_uids = {pod.uid for pod in moving}
        for uid, placeholder in all_placeholders(at.fleet, move.mark):
            if uid not in moving_uids and placeholder.stop_by is None:
                at.progress.actions.append(DeleteOwnPod(placeholder))
        if move.job.ends:
            return {}
        on_failed_gpu = any(pod.key in _failed_gpu_pods(nodes) for pod in moving)
        doomed = on_failed_gpu or any(planned.may_stop_unplaced for planned in self._moves)
        permitted = {node.name for node in nodes if node.record.claim and Allow.NO_ROOM in node.record.claim.allow}
        optional = {pod.uid for pod in moving if doomed or pod.node in permitted}
        reserver = CapacityReserver(at, move.mark, at.job_simulator, closed=at.draining_nodes, optional=optional)
        forecast = {planned.uid: planned.destination for planned in self._moves}
        bound = {pod.uid: reserver.reserve(pod, None, forecast.get(pod.uid)) for pod in moving}
        self.lacks_capacity = any(node is None for node in bound.values())
        return {uid: node for uid, node in bound.items() if node}

    def _get_ready(self, move: JobMove, ranks: list[Pod], destinations: dict[str, str], *, whole: bool) -> bool:
        """Pull images, and return whether the job may stop. One that is not `whole` does no work, so need not wait."""
        at = self._at
        pulls = at.pulls_for(move.mark)
        pulls.delete_pullers_on_draining_nodes(at.progress)
        moving = [pod for pod in ranks if pod.uid in destinations]
        sites = [PullTarget(pod, destinations[pod.uid]) for pod in moving]
        for pod in moving[:1]:
            spare = at.job_simulator.find_nodes(pod, surge=False).nodes
            sites += [PullTarget(pod, node) for node in spare if len(spare) <= MAX_SPARE_NODES]
        if not pulls.ensure_pulled(at.progress, sites) and whole and not self._has_deadline:
            return False
        if wait := self._wait_before_stop(move, ranks, destinations):
            self._wait(wait)
        return wait is None

    def _wait_before_stop(self, move: JobMove, ranks: list[Pod], destinations: dict[str, str]) -> Wait | None:
        at, staying = self._at, {pod.node for pod in ranks} - set(move.leaving)
        window = at.drain.settings.join_window.total_seconds() if staying else 0
        named = filter(None, map(at.fleet.nodes.get, at.drain.alongside))
        if any(not (node.cordoned or node.record.claim) for node in named):
            window = max(window, _NAMED_NODES_SECONDS)
        if at.now < move.joined_at + window:
            return Wait(f"{move.job.name} waits a moment, so that it restarts once if more of its nodes go")
        next_nodes = {*staying, *destinations.values()}
        for other in (record.move for record in at.fleet.job_records):
            if other and other.phase in _RESTARTING and next_nodes & {rank.destination for rank in other.ranks}:
                return Wait(f"{move.job.name} shares a node with {other.job.name}, which is restarting")
        return None

    def _as_stopping(
        self, move: JobMove, ranks: list[Pod], moving: list[Pod], destinations: dict[str, str], notes: list[str]
    ) -> JobMove:
        fleet, moving_uids = self._at.fleet, {pod.uid for pod in moving}
        shapes: dict[str, tuple[int, RankTemplate]] = {}
        listed = []
        for pod in ranks:
            template = RankTemplate(needs=pod.needs, labels=dict(pod.labels))
            shape, _ = shapes.setdefault(repr(pod.needs), (len(shapes), template))
            owner = fleet.workload_of(pod)
            rank = Rank(uid=pod.uid, name=pod.name, node=pod.node, shape=shape)
            rank.owner_uid = owner.uid if owner and owner.replicas is not None else ""
            rank.evicted = stops_by_eviction(fleet, move.job, pod)
            rank.destination = destinations.get(pod.uid, "") if pod.uid in moving_uids else pod.node
            listed.append(rank)
        if (unplaced := sum(not rank.destination for rank in listed)) and not move.job.ends:
            notes = [*notes, f"it was stopped without free capacity for {pluralise(unplaced, 'pod')}"]
        update = {
            "phase": JobMovePhase.STOPPING,
            "committed_at": self._at.now,
            "ranks": listed,
            "shapes": [shape for _, shape in shapes.values()],
            "ready": sum(pod.would_be_ready for pod in ranks),
            "gpus": sum(pod.gpus for pod in ranks),
            "notes": notes,
        }
        return move.model_copy(update=update)

    def _wait(self, wait: Wait) -> None:
        self._at.progress.waits.append(wait)


def _stops_a_job(action: object) -> bool:
    return isinstance(action, Stop) and action.commit is not None and not action.only_prepares


def _claims(nodes: list[Node]) -> list[Claim]:
    return [node.record.claim for node in nodes if node.record.claim]


def _failed_gpu_pods(nodes: list[Node]) -> set[str]:
    return {pod for claim in _claims(nodes) for pod in claim.stricken}
