"""The blockers that prevent a whole job from being moved, and the warnings for a job that can be."""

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
    fleet: Fleet, job: Job, moving: list[Pod], simulator: SchedulingSimulator, place: Callable[[Pod], FitResult]
) -> Iterator[Blocker]:
    """Yield every blocker, even one that `--allow` permits. `place` reserves the capacity that it finds for a pod."""
    ranks = ranks_of(fleet, job)
    if job.obstacle:
        yield Blocker(**dict(job.obstacle), workload=job.name)
    if len(ranks) > MAX_RANKS:
        cause = f"{job.name} has {len(ranks)} pods, and Drover moves jobs of at most {MAX_RANKS}."
        yield Blocker(code=Code.MULTI_NODE_JOB, workload=job.name, cause=cause, way_out=LET_JOB_FINISH)
        return
    if monitored := [name for name in job.nodes if _is_monitoring_only(fleet, name)]:
        cause = f"{job.name} also runs on {join_some(monitored)}, which Drover only monitors."
        yield Blocker(code=Code.KIND_FORBIDS, workload=job.name, cause=cause, way_out=LET_JOB_FINISH)
        return
    if moving and (candidates := simulator.monitoring_only_candidates(moving[0])):
        yield blockers.monitoring_only_capacity(moving[0], candidates)
    for found in (map(blockers.do_not_disrupt, ranks), map(blockers.invalid_preferences, ranks)):
        yield from [blocker for blocker in found if blocker][:1]
    yield from blockers.for_job_ranks(job, ranks)
    yield from [blockers.pod_returns(pod, fleet.workload_of(pod)) for pod in moving if tolerates_drain(pod)][:1]
    for pod in ranks if job.ends else moving:
        yield from local_data.pod_data_blockers(fleet, pod)
    movable = [pod for pod in moving if not local_data.node_local_claims(fleet, pod)]
    fits = [(pod, place(pod)) for pod in sorted(movable, key=lambda pod: -pod.gpus)]
    if unplaced := [(pod, fit) for pod, fit in fits if not fit.nodes]:
        pod, fit = unplaced[0]
        cause = f"{job.name} needs free capacity for {pluralise(len(moving), 'pod')}, and {len(unplaced)} fit nowhere"
        cause += f", such as {pod.key} ({fit.failure_reason})."
        way_out = "Free or add capacity, or pass --allow no-room to stop the job until its nodes return."
        yield Blocker(code=Code.NO_ROOM, pod=pod.key, workload=job.name, cause=cause, way_out=way_out)
    yield from _pdb_blockers(fleet, job, ranks)


def restarting_job_blockers(fleet: Fleet, simulator: SchedulingSimulator, node: str) -> Iterator[Blocker]:
    """Check the jobs that are about to restart on the node. They have no pod there yet for a plan to find."""
    for move in (record.move for record in fleet.job_records):
        if not move or move.phase is not JobMovePhase.STOPPING or move.job.ends:
            continue
        for pod in (move.replacement_pod(rank) for rank in move.ranks if rank.destination == node):
            if not (fit := simulator.find_nodes(pod, surge=False)).nodes:
                cause = f"{move.job.name} is restarting onto {node}, and fits on no other node ({fit.failure_reason})."
                way_out = "Add capacity, or pass --allow no-room to leave the job stopped until this node returns."
                yield Blocker(code=Code.NO_ROOM, workload=move.job.name, cause=cause, way_out=way_out)
                break
            simulator.place(pod, fit.nodes[0], surge=False)


def node_budget_blocker(fleet: Fleet, job: Job, named: set[str], node: str, slots: int) -> Blocker | None:
    """Refuse if the job needs more slots than exist to leave `named`, the nodes of one command, in one restart."""
    groups = {name: fleet.group_name(found) for name in job.nodes if (found := fleet.nodes.get(name))}
    together = sorted(name for name in named if name in groups and groups[name] == groups.get(node))
    if len(together) <= slots:
        return None
    cause = f"{job.name} runs on {len(together)} of these nodes ({join_some(together)}), and the node budget of "
    cause += f"{group_phrase(groups[node])} lets {pluralise(slots, 'node')} be disrupted at once."
    way_out = f"Raise `budget.maxDisrupted` to {len(together)}, or let the job finish."
    return Blocker(code=Code.BUDGET_TOO_SMALL, workload=job.name, cause=cause, way_out=way_out)


def job_warnings(fleet: Fleet, job: Job, *, lacks_capacity: bool, keep_nodes_for: timedelta) -> Iterator[str]:
    what = "ends for good" if job.ends else "restarts once, from the beginning or from its own checkpoint"
    where = f"{pluralise(job.gpus, 'GPU')} on {pluralise(len(job.nodes), 'node')} ({join_some(job.nodes, 16)})"
    yield f"{what}: {where} will pause"
    ranks = ranks_of(fleet, job)
    if lacks_capacity:
        limit = format_duration(keep_nodes_for)
        yield f"fits nowhere else: it stays stopped until its nodes return, and keeps its other nodes for up to {limit}"
    if job.stops_by is Stopping.REQUEUE:
        yield "gives up its Kueue quota when it stops, and can lose its admission to the next in line"
    if job.keeps_admission:
        yield "keeps its Kueue admission, as its pods are evicted"
    if job.back_off:
        pause = format_duration(timedelta(seconds=job.back_off))
        yield f"restarts after its Job's back-off of {pause} or more; a pod that exits 0 on SIGTERM counts as completed"
    if job.family and not sibling_readiness(fleet, job):
        yield "is the only group, so nothing serves until it is whole again"
    if other := next((pod.needs.scheduler for pod in ranks if pod.needs.scheduler != "default-scheduler"), None):
        yield f"is placed by {other}, whose rules Drover cannot simulate, so its capacity is not guaranteed"
    yield from dict.fromkeys(warning for pod in ranks for warning in device_warnings(fleet, pod, by_placeholder=True))


def _is_monitoring_only(fleet: Fleet, name: str) -> bool:
    return (node := fleet.nodes.get(name)) is not None and fleet.group_kind_of(node) is GroupKind.MONITORING_ONLY


def _pdb_blockers(fleet: Fleet, job: Job, ranks: list[Pod]) -> Iterator[Blocker]:
    covering = [(pod, pdbs_of(fleet, pod)) for pod in ranks]
    yield from [blockers.pdbs_overlap(pod, pdbs) for pod, pdbs in covering if len(pdbs) > 1][:1]
    for pdb in {pdbs[0].key: pdbs[0] for _, pdbs in covering if len(pdbs) == 1}.values():
        pods = sum(pod.ready and pdb in pdbs for pod, pdbs in covering)
        if pdb.max_disruptions is not None and pdb.max_disruptions < pods:
            cause = f"PodDisruptionBudget {pdb.key} lets {pluralise(pdb.max_disruptions, 'pod')} go at most"
            cause += f", and {job.name} stops {pods} together."
            way_out = "Relax the PDB, or pass --allow budget-override to stop the job at the deadline."
            yield Blocker(code=Code.BUDGET_NEVER_ALLOWS, workload=job.name, cause=cause, way_out=way_out)
