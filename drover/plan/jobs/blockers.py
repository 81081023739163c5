"""What stands in the way of moving a whole job, and what an operator should know of one that can move."""

from collections.abc import Callable, Iterator
from datetime import timedelta

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common.durations import format_duration
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Blocker
from drover.model.jobs.job import MAX_RANKS, Job, Stopping
from drover.model.jobs.moves import JobMovePhase
from drover.plan.budgets.slots import group_phrase
from drover.plan.drain import blockers
from drover.plan.jobs.discovery import LET_JOB_FINISH, ranks_of
from drover.plan.jobs.siblings import sibling_readiness
from drover.plan.nodes import local_data
from drover.plan.scheduling.device_capacity import device_warnings
from drover.plan.scheduling.predicates import pdbs_of, tolerates_drain
from drover.plan.scheduling.simulator import FitResult, SchedulingSimulator


def job_blockers(
    fleet: Fleet, job: Job, going: list[Pod], room: SchedulingSimulator, find_room: Callable[[Pod], FitResult]
) -> Iterator[Blocker]:
    """Permitted or not. `find_room` takes the room that it finds."""
    ranks = ranks_of(fleet, job)
    if job.obstacle:
        yield Blocker(**dict(job.obstacle), workload=job.name)
    if len(ranks) > MAX_RANKS:
        cause = f"{job.name} has {len(ranks)} pods, and Drover moves jobs of at most {MAX_RANKS}."
        yield Blocker(code=Code.MULTI_NODE_JOB, workload=job.name, cause=cause, way_out=LET_JOB_FINISH)
        return
    if watched := [name for name in job.nodes if _is_only_watched(fleet, name)]:
        cause = f"{job.name} also runs on {join_some(watched)}, which Drover only monitors."
        yield Blocker(code=Code.KIND_FORBIDS, workload=job.name, cause=cause, way_out=LET_JOB_FINISH)
        return
    if going and (takers := room.monitoring_only_candidates(going[0])):
        yield blockers.monitoring_only_capacity(going[0], takers)
    for found in (map(blockers.do_not_disrupt, ranks), map(blockers.invalid_preferences, ranks)):
        yield from [each for each in found if each][:1]
    yield from blockers.for_job_ranks(job, ranks)
    yield from [blockers.pod_returns(pod, fleet.workload_of(pod)) for pod in going if tolerates_drain(pod)][:1]
    yield from (
        blocker for pod in (ranks if job.ends else going) for blocker in local_data.pod_data_blockers(fleet, pod)
    )
    tied = {pod.key for pod in going if local_data.node_local_claims(fleet, pod)}
    fits = [(pod, find_room(pod)) for pod in sorted(going, key=lambda pod: -pod.gpus) if pod.key not in tied]
    if homeless := [(pod, fit) for pod, fit in fits if not fit.nodes]:
        pod, fit = homeless[0]
        cause = f"{job.name} needs room for {pluralise(len(going), 'pod')}, and {len(homeless)} fit nowhere"
        way_out = "Free or add room, or pass --allow no-room to stop it until its nodes return."
        cause += f", such as {pod.key} ({fit.failure_reason})."
        yield Blocker(code=Code.NO_ROOM, pod=pod.key, workload=job.name, cause=cause, way_out=way_out)
    yield from _of_budgets(fleet, job, ranks)


def restarting_job_blockers(fleet: Fleet, room: SchedulingSimulator, node: str) -> Iterator[Blocker]:
    """A job that is already stopping counts on the node, and has no pod there for a plan to find."""
    for move in (record.move for record in fleet.job_records):
        for rank in move.ranks if move and move.phase is JobMovePhase.STOPPING and not move.job.ends else ():
            if not move or rank.destination != node:
                continue
            if (fit := room.find_nodes(pod := move.replacement_pod(rank), surge=False)).nodes:
                room.place(pod, fit.nodes[0], surge=False)
                continue
            cause = (
                f"{move.job.name} is restarting onto {node}, and no other node has room for it ({fit.failure_reason})."
            )
            way_out = "Add room, or pass --allow no-room to leave it stopped until this node returns."
            yield Blocker(code=Code.NO_ROOM, workload=move.job.name, cause=cause, way_out=way_out)
            break


def node_budget_blocker(fleet: Fleet, job: Job, named: set[str], node: str, slots: int) -> Blocker | None:
    """`named` are the nodes of one command. With fewer slots, the job's nodes cannot all be emptied in one restart."""
    groups = {name: fleet.group_name(found) for name in job.nodes if (found := fleet.nodes.get(name))}
    together = sorted(name for name in named if name in groups and groups[name] == groups.get(node))
    if len(together) <= slots:
        return None
    cause = (
        f"{job.name} runs on {len(together)} of these nodes ({join_some(together)}), and the budget of "
        f"{group_phrase(groups[node])} lets {pluralise(slots, 'node')} be disrupted at once."
    )
    way_out = f"Raise `budget.maxDisrupted` to {len(together)}, or let the job finish."
    return Blocker(code=Code.BUDGET_TOO_SMALL, workload=job.name, cause=cause, way_out=way_out)


def job_warnings(fleet: Fleet, job: Job, *, roomless: bool, keep_room: timedelta) -> Iterator[str]:
    what = "ends for good" if job.ends else "restarts once, from the beginning or from its own checkpoint"
    where = f"{pluralise(job.gpus, 'GPU')} on {pluralise(len(job.nodes), 'node')} ({join_some(job.nodes, 16)})"
    yield f"{what}: {where} will pause"
    ranks = ranks_of(fleet, job)
    if roomless:
        kept = format_duration(keep_room)
        yield f"has no room: it stays stopped until its nodes return, and keeps its other nodes for up to {kept}"
    if job.stops_by is Stopping.REQUEUE:
        yield "gives its Kueue quota back when it stops, and can lose its admission to the next in line"
    if job.keeps_admission:
        yield "keeps its Kueue admission, as its pods are evicted"
    if job.back_off:
        pause = format_duration(timedelta(seconds=job.back_off))
        yield f"restarts after its Job's back-off of {pause} or more; a pod that exits 0 on SIGTERM counts as completed"
    if job.family and not sibling_readiness(fleet, job):
        yield "is the only group, so nothing serves until it is whole again"
    if other := next((pod.needs.scheduler for pod in ranks if pod.needs.scheduler != "default-scheduler"), None):
        yield f"is placed by {other}, whose rules the forecast does not know: its room is not assured"
    yield from dict.fromkeys(caution for pod in ranks for caution in device_warnings(fleet, pod, by_placeholder=True))


def _is_only_watched(fleet: Fleet, name: str) -> bool:
    return (node := fleet.nodes.get(name)) is not None and fleet.group_kind_of(node) is GroupKind.MONITORING_ONLY


def _of_budgets(fleet: Fleet, job: Job, ranks: list[Pod]) -> Iterator[Blocker]:
    covering = [(pod, pdbs_of(fleet, pod)) for pod in ranks]
    yield from [blockers.pdbs_overlap(pod, budgets) for pod, budgets in covering if len(budgets) > 1][:1]
    for budget in {budgets[0].key: budgets[0] for _, budgets in covering if len(budgets) == 1}.values():
        pods = sum(pod.ready and budget in budgets for pod, budgets in covering)
        if budget.max_disruptions is not None and budget.max_disruptions < pods:
            cause = f"PodDisruptionBudget {budget.key} lets {pluralise(budget.max_disruptions, 'pod')} go at most"
            cause += f", and {job.name} stops {pods} together."
            way_out = "Relax the budget, or pass --allow budget-override to stop the job at the deadline."
            yield Blocker(code=Code.BUDGET_NEVER_ALLOWS, workload=job.name, cause=cause, way_out=way_out)
