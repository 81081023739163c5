"""What stands in the way of moving a whole job, and what an operator should know of one that can move."""

from collections.abc import Callable, Iterator
from datetime import timedelta

from drover.model.cluster.objects import Pod
from drover.model.cluster.snapshot import Fleet
from drover.model.common.durations import format_duration
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code
from drover.model.common.text import count, some
from drover.model.drain.plan import Blocker
from drover.model.jobs.job import MOST_RANKS, Job, Stopping
from drover.model.jobs.moves import Phase
from drover.plan.budgets.slots import whose
from drover.plan.drain import blockers
from drover.plan.jobs.discovery import LET_IT_FINISH, ranks_of
from drover.plan.jobs.siblings import groups_beside
from drover.plan.nodes import local_data
from drover.plan.scheduling.device_capacity import device_cautions
from drover.plan.scheduling.predicates import budgets_of, ignores_drains
from drover.plan.scheduling.simulator import Fit, Room


def against(fleet: Fleet, job: Job, going: list[Pod], room: Room, find_room: Callable[[Pod], Fit]) -> Iterator[Blocker]:
    """Permitted or not. `find_room` takes the room that it finds."""
    ranks = ranks_of(fleet, job)
    if job.obstacle:
        yield Blocker(**dict(job.obstacle), workload=job.name)
    if len(ranks) > MOST_RANKS:
        cause = f"{job.name} has {len(ranks)} pods, and Drover moves jobs of at most {MOST_RANKS}."
        yield Blocker(code=Code.MULTI_NODE_JOB, workload=job.name, cause=cause, way_out=LET_IT_FINISH)
        return
    if watched := [name for name in job.nodes if _is_only_watched(fleet, name)]:
        cause = f"{job.name} also runs on {some(watched)}, which Drover only monitors."
        yield Blocker(code=Code.KIND_FORBIDS, workload=job.name, cause=cause, way_out=LET_IT_FINISH)
        return
    if going and (takers := room.unwanted_takers(going[0])):
        yield blockers.monitoring_only_room(going[0], takers)
    for found in (map(blockers.marked, ranks), map(blockers.bad_wishes, ranks)):
        yield from [each for each in found if each][:1]
    yield from blockers.of_ranks(job, ranks)
    yield from [blockers.returns(pod, fleet.workload_of(pod)) for pod in going if ignores_drains(pod)][:1]
    yield from (blocker for pod in (ranks if job.ends else going) for blocker in local_data.of_pod(fleet, pod))
    tied = {pod.key for pod in going if local_data.tying_claims(fleet, pod)}
    fits = [(pod, find_room(pod)) for pod in sorted(going, key=lambda pod: -pod.gpus) if pod.key not in tied]
    if homeless := [(pod, fit) for pod, fit in fits if not fit.nodes]:
        pod, fit = homeless[0]
        cause = f"{job.name} needs room for {count(len(going), 'pod')}, and {len(homeless)} fit nowhere"
        way_out = "Free or add room, or pass --allow no-room to stop it until its nodes return."
        cause += f", such as {pod.key} ({fit.why_not})."
        yield Blocker(code=Code.NO_ROOM, pod=pod.key, workload=job.name, cause=cause, way_out=way_out)
    yield from _of_budgets(fleet, job, ranks)


def promised_room(fleet: Fleet, room: Room, node: str) -> Iterator[Blocker]:
    """A job that is already stopping counts on the node, and has no pod there for a plan to find."""
    for move in (record.move for record in fleet.job_records):
        for rank in move.ranks if move and move.phase is Phase.STOPPING and not move.job.ends else ():
            if not move or rank.destination != node:
                continue
            if (fit := room.find(pod := move.pod_of(rank), surge=False)).nodes:
                room.take(pod, fit.nodes[0], surge=False)
                continue
            cause = f"{move.job.name} is restarting onto {node}, and no other node has room for it ({fit.why_not})."
            way_out = "Add room, or pass --allow no-room to leave it stopped until this node returns."
            yield Blocker(code=Code.NO_ROOM, workload=move.job.name, cause=cause, way_out=way_out)
            break


def too_few_slots(fleet: Fleet, job: Job, named: set[str], node: str, slots: int) -> Blocker | None:
    """`named` are the nodes of one command. With fewer slots, the job's nodes cannot all be emptied in one restart."""
    groups = {name: fleet.group_name(found) for name in job.nodes if (found := fleet.nodes.get(name))}
    together = sorted(name for name in named if name in groups and groups[name] == groups.get(node))
    if len(together) <= slots:
        return None
    cause = (
        f"{job.name} runs on {len(together)} of these nodes ({some(together)}), and the budget of "
        f"{whose(groups[node])} lets {count(slots, 'node')} be disrupted at once."
    )
    way_out = f"Raise `budget.maxDisrupted` to {len(together)}, or let the job finish."
    return Blocker(code=Code.BUDGET_TOO_SMALL, workload=job.name, cause=cause, way_out=way_out)


def job_cautions(fleet: Fleet, job: Job, *, roomless: bool, keep_room: timedelta) -> Iterator[str]:
    what = "ends for good" if job.ends else "restarts once, from the beginning or from its own checkpoint"
    where = f"{count(job.gpus, 'GPU')} on {count(len(job.nodes), 'node')} ({some(job.nodes, 16)})"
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
    if job.family and not groups_beside(fleet, job):
        yield "is the only group, so nothing serves until it is whole again"
    if other := next((pod.needs.scheduler for pod in ranks if pod.needs.scheduler != "default-scheduler"), None):
        yield f"is placed by {other}, whose rules the forecast does not know: its room is not assured"
    yield from dict.fromkeys(caution for pod in ranks for caution in device_cautions(fleet, pod, by_placeholder=True))


def _is_only_watched(fleet: Fleet, name: str) -> bool:
    return (node := fleet.nodes.get(name)) is not None and fleet.kind_of(node) is GroupKind.MONITORING_ONLY


def _of_budgets(fleet: Fleet, job: Job, ranks: list[Pod]) -> Iterator[Blocker]:
    covering = [(pod, budgets_of(fleet, pod)) for pod in ranks]
    yield from [blockers.budgets_overlap(pod, budgets) for pod, budgets in covering if len(budgets) > 1][:1]
    for budget in {budgets[0].key: budgets[0] for _, budgets in covering if len(budgets) == 1}.values():
        pods = sum(pod.ready and budget in budgets for pod, budgets in covering)
        if budget.slack is not None and budget.slack < pods:
            cause = f"PodDisruptionBudget {budget.key} lets {count(budget.slack, 'pod')} go at most"
            cause += f", and {job.name} stops {pods} together."
            way_out = "Relax the budget, or pass --allow budget-override to stop the job at the deadline."
            yield Blocker(code=Code.BUDGET_NEVER_ALLOWS, workload=job.name, cause=cause, way_out=way_out)
