"""Which jobs a hibernation suspends, and what keeps it from suspending one."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Blocker
from drover.model.jobs.job import Job, Stopping
from drover.model.nodes.record import Operation
from drover.plan.drain import blockers
from drover.plan.drain.actions import Wait
from drover.plan.drain.checkpoints import PreStopLimits, wait_for_completion
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.jobs.discovery import job_for_batch_job, job_of, ranks_of, stops_by_eviction
from drover.plan.nodes import local_data
from drover.plan.scheduling.predicates import pdbs_of


@dataclass(frozen=True)
class JobSuspension:
    job: Job
    pods: list[Pod]  # that its suspension stops
    blockers: list[Blocker]


def plan_suspensions(fleet: Fleet, nodes: Collection[str], terms: PlanInputs) -> list[JobSuspension]:
    """For the jobs on those nodes. One that has no switch is left to its nodes' drains."""
    spent: Counter[str] = Counter()
    rests = []
    for job in _suspendable(fleet, nodes, terms):
        pods = [pod for pod in ranks_of(fleet, job) if not stops_by_eviction(fleet, job, pod)]
        # A pod that a volume ties to its node returns there on waking. Any other may start elsewhere, without its data.
        untied = (pod for pod in pods if not local_data.node_local_claims(fleet, pod))
        data = [
            blocker
            for pod in untied
            for blocker in local_data.pod_data_blockers(fleet, pod)
            if not terms.permits(blocker)
        ]
        against = [*_asking_to_stay(job, pods, terms), *data[:1]] or _over_budget(fleet, job, pods, terms, spent)
        rests.append(JobSuspension(job, pods, against))
    return rests


def finish_wait(fleet: Fleet, rest: JobSuspension, operation: Operation, terms: PlanInputs, now: float) -> Wait | None:
    """Its time runs from when the operation held its nodes, so every worker reaches the same answer."""
    pods = [pod for each in rest.pods if (pod := fleet.pods.get(each.uid)) and pod.live]
    nodes = [node for name in {pod.node for pod in pods} if (node := fleet.nodes.get(name))]
    holds = [hold for node in nodes for hold in node.record.holds if hold.operation.key == operation.key]
    if terms.policy is not Policy.GRACEFUL or not holds:
        return None
    since = min(hold.since for hold in holds).timestamp()
    return wait_for_completion(rest.job.name, pods, since, now, PreStopLimits.for_nodes(nodes, pods, terms.settings))


def jobs_on(fleet: Fleet, nodes: Collection[str]) -> dict[str, Job]:
    """By name, as far as their pods tell."""
    found: dict[str, Job] = {}
    known: set[str] = set()
    for pod in (pod for node in sorted(nodes) for pod in fleet.pods_to_drain(node) if pod.live):
        if pod.uid not in known and (job := job_of(fleet, pod)):
            found[job.name] = job
            known.update(rank.uid for rank in ranks_of(fleet, job))
    return found


def suspension_warnings(rests: list[JobSuspension], terms: PlanInputs) -> Iterator[str]:
    heeded = rests if terms.policy is Policy.GRACEFUL else []
    saving = [it.job.name for it in heeded if any(pod.preferences.checkpoint_seconds for pod in it.pods)]
    said = {
        "Left to finish first, for as long as it asks": [
            it.job.name for it in heeded if any(pod.preferences.finish_seconds for pod in it.pods)
        ],
        "Asked for a checkpoint first": saving,
        "Suspended with no checkpoint, so unsaved work is lost": [
            it.job.name for it in rests if it.job.name not in saving
        ],
        "Queued anew by Kueue on waking": [it.job.name for it in rests if it.job.stops_by is Stopping.REQUEUE],
    }
    yield from (f"{what}: {join_some(names)}." for what, names in said.items() if names)


def _suspendable(fleet: Fleet, nodes: Collection[str], terms: PlanInputs) -> Iterator[Job]:
    examined = (terms.jobs.get(name, job) for name, job in jobs_on(fleet, nodes).items())
    jobs = {job.name: job for job in examined if job}
    taken = {pod.uid for job in jobs.values() for pod in ranks_of(fleet, job)}
    others = (
        fleet.workload_of(pod)
        for node in nodes
        for pod in fleet.pods_to_drain(node)
        if pod.live and pod.uid not in taken
    )
    for workload in {each.uid: each for each in others if each and each.job}.values():
        # Its pods do not need each other, so those on nodes that stay can run on.
        job = job_for_batch_job(fleet, workload)
        if all(pod.node in nodes for pod in ranks_of(fleet, job)):
            jobs.setdefault(job.name, job)
    yield from (job for _, job in sorted(jobs.items()) if job.switches and not job.obstacle)


def _asking_to_stay(job: Job, pods: list[Pod], terms: PlanInputs) -> Iterator[Blocker]:
    if terms.policy is Policy.GRACEFUL and Allow.LOST_WORK not in terms.allow:
        yield from blockers.for_job_ranks(job, pods)
    if terms.policy is Policy.GRACEFUL and Allow.DO_NOT_DISRUPT not in terms.allow:
        for found in (map(blockers.do_not_disrupt, pods), map(blockers.invalid_preferences, pods)):
            yield from [each for each in found if each][:1]


def _over_budget(fleet: Fleet, job: Job, pods: list[Pod], terms: PlanInputs, spent: Counter[str]) -> list[Blocker]:
    """A suspension asks no PodDisruptionBudget, so this does. `spent` is what the jobs before it take of each."""
    if Allow.BUDGET_OVERRIDE in terms.allow:
        return []
    covering = [budget for pod in pods if pod.ready for budget in pdbs_of(fleet, pod)]
    needed = Counter(budget.key for budget in covering)
    for budget in covering:
        if spent[budget.key] + needed[budget.key] > budget.allowed:
            left = pluralise(max(budget.allowed - spent[budget.key], 0), "more pod")
            cause = f"PodDisruptionBudget {budget.key} lets {left} go, and {job.name} stops {needed[budget.key]}."
            way_out = "Relax the budget, or pass --allow budget-override."
            return [Blocker(code=Code.BUDGET_REFUSED, workload=job.name, cause=cause, way_out=way_out)]
    spent += needed
    return []
