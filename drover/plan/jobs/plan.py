"""Plans the part of a drain that moves whole jobs: which jobs pause, and where their ranks go."""

from collections.abc import Iterator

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

# These do not block a job that is going to lose a rank whatever Drover does.
_WAIVED_IF_DOOMED = (*blockers.OPT_OUT_CODES, Code.NO_ROOM, Code.JOB_WOULD_RETRY)


class JobPlanner:
    def __init__(
        self, fleet: Fleet, inputs: PlanInputs, simulator: SchedulingSimulator, placed: dict[str, str], plan: Plan
    ) -> None:
        """The planner adds to `plan`, reserves capacity in `simulator`, and puts each rank's node in `placed`."""
        self._fleet, self._inputs, self._simulator, self._placed, self._plan = fleet, inputs, simulator, placed, plan

    def plan_moves(self, pods: list[Pod]) -> dict[str, Move | None]:
        """Return each rank's move by UID. None means that the rank must go, but its job cannot be stopped as one."""
        fleet, inputs = self._fleet, self._inputs
        moves: dict[str, Move | None] = {}
        if inputs.policy is not Policy.GRACEFUL:
            return moves
        if not inputs.planned:
            found = restarting_job_blockers(fleet, self._simulator, inputs.node)
            self._plan.blockers += [blocker for blocker in found if not inputs.permits(blocker)]
        by_job: dict[str, Move | None] = {}
        for pod in pods:
            seen = None if pod.uid in moves else job_of(fleet, pod)
            if not (seen and (job := inputs.jobs.get(seen.name, seen))) or job.ended:
                continue
            here = [pod, *(rank for rank in ranks_of(fleet, job) if rank.node == inputs.node)]
            if job.name not in by_job:
                on_failed_gpu = any(rank.key in inputs.failed_gpu_pods for rank in here)
                by_job[job.name] = self._plan_job(job, on_failed_gpu=on_failed_gpu)
            moves |= {rank.uid: (move := by_job[job.name]) and self._for_rank(move, rank) for rank in here}
        return moves

    def _for_rank(self, move: Move, rank: Pod) -> Move:
        own = {"pod": rank.key, "uid": rank.uid, "gpus": rank.gpus, "destination": self._placed.get(rank.uid)}
        return move.model_copy(update={**own, "stricken": rank.key in self._inputs.failed_gpu_pods})

    def _plan_job(self, job: Job, *, on_failed_gpu: bool) -> Move | None:
        fleet, inputs, plan = self._fleet, self._inputs, self._plan
        if inputs.failed_gpu_only and not on_failed_gpu:
            return None
        job, moving = self._locate(job)
        doomed = on_failed_gpu or inputs.notice
        found = [*job_blockers(fleet, job, moving, self._simulator, self._place), *self._refused_creates(moving)]
        if not doomed and inputs.slots is not None:
            found += filter(None, [node_budget_blocker(fleet, job, {*inputs.alongside}, inputs.node, inputs.slots)])
        # A failed GPU leaves the node's disks as they were, but a cloud's notice takes them whatever Drover does.
        waived = (*_WAIVED_IF_DOOMED, Code.LOCAL_DATA) if inputs.notice else _WAIVED_IF_DOOMED if doomed else ()
        blocking = [blocker for blocker in found if not inputs.permits(blocker) and blocker.code not in waived]
        tied = any(local_data.node_local_claims(fleet, pod) for pod in moving)
        move = Move(pod="", uid="", workload=job.name, method=Method.JOB, why=f"its job stops by {job.stops_by}")
        move.allowed = sorted({blockers.PERMISSION_FOR_CODE[blocker.code] for blocker in filter(inputs.permits, found)})
        move.leaves_host_paths = Allow.LOCAL_DATA in move.allowed and not tied
        if blocking and doomed:
            plan.warnings += [Caution(message=f"{job.name} is not moved as one. {why.cause}") for why in blocking]
            return None
        plan.jobs.append(job)
        if blocking:
            plan.blockers += blocking
            return move.model_copy(update={"method": Method.BLOCKED, "why": blocking[0].code})
        lacks_capacity = tied or any(blocker.code is Code.NO_ROOM for blocker in found)
        warnings = job_warnings(fleet, job, lacks_capacity=lacks_capacity, keep_nodes_for=inputs.settings.keep_room)
        plan.warnings += [Caution(message=f"{job.name} {text}") for text in warnings]
        add_pre_stop_waits(plan, inputs, job.name, ranks_of(fleet, job))
        return move

    def _locate(self, job: Job) -> tuple[Job, list[Pod]]:
        """Return the job with its nodes and size filled in, and the ranks that need another node."""
        ranks = [as_replacement(job, pod) for pod in ranks_of(self._fleet, job)]
        moving = [pod for pod in ranks if must_move(self._fleet, self._simulator, pod)]
        found = {
            "nodes": sorted({pod.node for pod in ranks}),
            "leaves": sorted({pod.node for pod in moving}),
            "pods": len(ranks),
            "gpus": sum(pod.gpus for pod in ranks),
        }
        record = find_job_record(self._fleet, job_record_name(job))
        move = record.move if record else None
        decided = move and move.job.name == job.name and move.phase is JobMovePhase.STOPPING
        return job.model_copy(update=found), [] if decided or job.ends else moving

    def _refused_creates(self, moving: list[Pod]) -> Iterator[Blocker]:
        for pod in moving:
            owner = self._fleet.workload_of(pod) if pod.node == self._inputs.node else None
            refusal = self._inputs.refused_creates.get(owner.uid) if owner else None
            if refusal and not refusal.only_beside_the_old_pod:
                yield blockers.create_refused(pod, refusal.message)

    def _place(self, pod: Pod) -> FitResult:
        if pod.uid not in self._placed:
            if not (fit := self._simulator.find_nodes(pod, surge=False)).nodes:
                return fit
            self._simulator.place(pod, fit.nodes[0], surge=False)
            self._placed[pod.uid] = fit.nodes[0]
        return FitResult([self._placed[pod.uid]])
