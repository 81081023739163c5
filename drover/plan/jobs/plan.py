"""The part of a drain's plan that is about whole jobs: who pauses, and where the ranks go."""

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code
from drover.model.drain.plan import Blocker, Caution, Method, Move, Plan
from drover.model.jobs.job import Job
from drover.model.jobs.moves import JobMovePhase, job_record_name
from drover.plan.drain import blockers
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.drain.warnings import add_pre_stop_waits
from drover.plan.jobs.blockers import job_blockers, job_warnings, node_budget_blocker, restarting_job_blockers
from drover.plan.jobs.discovery import job_of, ranks_of
from drover.plan.jobs.placement import as_replacement, find_job_record, must_move
from drover.plan.nodes import local_data
from drover.plan.scheduling.simulator import FitResult, SchedulingSimulator

_BEARABLE = (*blockers.OPT_OUT_CODES, Code.NO_ROOM, Code.JOB_WOULD_RETRY)  # to a job that loses a rank either way


class JobPlanner:
    def __init__(
        self, fleet: Fleet, terms: PlanInputs, room: SchedulingSimulator, placed: dict[str, str], plan: Plan
    ) -> None:
        """Adds to `plan`, takes from `room`, and notes in `placed`, by UID, where each rank is to go."""
        self._fleet, self._terms, self._room, self._placed, self._plan = fleet, terms, room, placed, plan

    def plan_moves(self, pods: list[Pod]) -> dict[str, Move | None]:
        """By UID, for the ranks among them. None for one that is doomed, and whose job cannot stop as one."""
        fleet, terms = self._fleet, self._terms
        moves: dict[str, Move | None] = {}
        if terms.policy is not Policy.GRACEFUL:
            return moves
        if not terms.planned:
            self._plan.blockers += [
                it for it in restarting_job_blockers(fleet, self._room, terms.node) if not terms.permits(it)
            ]
        by_job: dict[str, Move | None] = {}
        for pod in pods:
            if pod.uid in moves or not ((seen := job_of(fleet, pod)) and (job := terms.jobs.get(seen.name, seen))):
                continue
            if job.ended:
                continue
            here = [pod, *(rank for rank in ranks_of(fleet, job) if rank.node == terms.node)]
            if job.name not in by_job:
                by_job[job.name] = self._move_of_job(
                    job, stricken=any(rank.key in terms.failed_gpu_pods for rank in here)
                )
            moves |= {rank.uid: (move := by_job[job.name]) and self._for_rank(move, rank) for rank in here}
        return moves

    def _for_rank(self, move: Move, rank: Pod) -> Move:
        own = {"pod": rank.key, "uid": rank.uid, "gpus": rank.gpus, "destination": self._placed.get(rank.uid)}
        return move.model_copy(update={**own, "stricken": rank.key in self._terms.failed_gpu_pods})

    def _move_of_job(self, job: Job, *, stricken: bool) -> Move | None:
        fleet, terms, plan = self._fleet, self._terms, self._plan
        if terms.failed_gpu_only and not stricken:
            return None
        job, going = self._as_found(job)
        doomed = stricken or terms.notice
        found = [*job_blockers(fleet, job, going, self._room, self._room_for), *self._refused_creates(going)]
        if not doomed and terms.slots is not None:
            found += filter(None, [node_budget_blocker(fleet, job, {*terms.alongside}, terms.node, terms.slots)])
        # A failed GPU leaves the node's disks as they were, but a cloud's notice takes them whatever Drover does.
        bearable = (*_BEARABLE, Code.LOCAL_DATA) if terms.notice else _BEARABLE if stricken else ()
        standing = [blocker for blocker in found if not terms.permits(blocker) and blocker.code not in bearable]
        tied = any(local_data.node_local_claims(fleet, pod) for pod in going)
        move = Move(pod="", uid="", workload=job.name, method=Method.JOB, why=f"its job stops by {job.stops_by}")
        move.allowed = sorted({blockers.PERMISSION_FOR_CODE[each.code] for each in found if terms.permits(each)})
        move.leaves_host_paths = Allow.LOCAL_DATA in move.allowed and not tied
        if standing and doomed:
            plan.warnings += [Caution(message=f"{job.name} is not moved as one. {each.cause}") for each in standing]
            return None
        plan.jobs.append(job)
        if standing:
            plan.blockers += standing
            return move.model_copy(update={"method": Method.BLOCKED, "why": standing[0].code})
        roomless = tied or any(blocker.code is Code.NO_ROOM for blocker in found)
        said = job_warnings(fleet, job, roomless=roomless, keep_room=terms.settings.keep_room)
        plan.warnings += [Caution(message=f"{job.name} {text}") for text in said]
        add_pre_stop_waits(plan, terms, job.name, ranks_of(fleet, job))
        return move

    def _as_found(self, job: Job) -> tuple[Job, list[Pod]]:
        """Also gives the ranks that need other room."""
        ranks = [as_replacement(job, pod) for pod in ranks_of(self._fleet, job)]
        going = [pod for pod in ranks if must_move(self._fleet, self._room, pod)]
        found = {
            "nodes": sorted({pod.node for pod in ranks}),
            "leaves": sorted({pod.node for pod in going}),
            "pods": len(ranks),
            "gpus": sum(pod.gpus for pod in ranks),
        }
        record = find_job_record(self._fleet, job_record_name(job))
        move = record.move if record else None
        decided = move and move.job.name == job.name and move.phase is JobMovePhase.STOPPING
        return job.model_copy(update=found), [] if decided or job.ends else going

    def _refused_creates(self, going: list[Pod]) -> list[Blocker]:
        here = ((pod, self._fleet.workload_of(pod)) for pod in going if pod.node == self._terms.node)
        refusals = ((pod, self._terms.refused_creates.get(owner.uid)) for pod, owner in here if owner)
        return [
            blockers.create_refused(pod, it.message) for pod, it in refusals if it and not it.only_beside_the_old_pod
        ]

    def _room_for(self, pod: Pod) -> FitResult:
        if pod.uid not in self._placed:
            if not (fit := self._room.find_nodes(pod, surge=False)).nodes:
                return fit
            self._room.place(pod, fit.nodes[0], surge=False)
            self._placed[pod.uid] = fit.nodes[0]
        return FitResult([self._placed[pod.uid]])
