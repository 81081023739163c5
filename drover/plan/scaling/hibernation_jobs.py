"""Decides which jobs a hibernation suspends, and what blocks a suspension."""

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
    pods: list[Pod]  # the pods that the suspension stops
    blockers: list[Blocker]


def plan_suspensions(fleet: Fleet, nodes: Collection[str], inputs: PlanInputs) -> list[JobSuspension]:
    """Plan to suspend the jobs on the nodes. A job without a suspend field is left to its nodes' drains."""
    pdb_used: Counter[str] = Counter()
    plans = []
    for job in _suspendable_jobs(fleet, nodes, inputs):
        pods = [pod for pod in ranks_of(fleet, job) if not stops_by_eviction(fleet, job, pod)]
        # A pod that a volume ties to its node returns there on waking. Any other may start elsewhere, without its data.
        untied = (pod for pod in pods if not local_data.node_local_claims(fleet, pod))
        data_blockers = (blocker for pod in untied for blocker in local_data.pod_data_blockers(fleet, pod))
        data_loss = [blocker for blocker in data_blockers if not inputs.permits(blocker)][:1]
        found = [*_preference_blockers(job, pods, inputs), *data_loss]
        plans.append(JobSuspension(job, pods, found or _charge_pdbs(fleet, job, pods, inputs, pdb_used)))
    return plans


def finish_wait(fleet: Fleet, plan: JobSuspension, operation: Operation, inputs: PlanInputs, now: float) -> Wait | None:
    """Return the wait for a job left to finish. It is timed from the nodes' holds, so that all workers agree."""
    pods = [pod for seen in plan.pods if (pod := fleet.pods.get(seen.uid)) and pod.live]
    nodes = [node for name in {pod.node for pod in pods} if (node := fleet.nodes.get(name))]
    holds = [hold for node in nodes for hold in node.record.holds if hold.operation.key == operation.key]
    if inputs.policy is not Policy.GRACEFUL or not holds:
        return None
    since = min(hold.since for hold in holds).timestamp()
    return wait_for_completion(plan.job.name, pods, since, now, PreStopLimits.for_nodes(nodes, pods, inputs.settings))


def jobs_on(fleet: Fleet, nodes: Collection[str]) -> dict[str, Job]:
    """Return the jobs on the nodes by name, as far as their pods describe them."""
    found: dict[str, Job] = {}
    known: set[str] = set()
    for pod in (pod for node in sorted(nodes) for pod in fleet.pods_to_drain(node) if pod.live):
        if pod.uid not in known and (job := job_of(fleet, pod)):
            found[job.name] = job
            known.update(rank.uid for rank in ranks_of(fleet, job))
    return found


def suspension_warnings(plans: list[JobSuspension], inputs: PlanInputs) -> Iterator[str]:
    graceful = plans if inputs.policy is Policy.GRACEFUL else []
    finishing = [plan.job.name for plan in graceful if any(pod.preferences.finish_seconds for pod in plan.pods)]
    saving = [plan.job.name for plan in graceful if any(pod.preferences.checkpoint_seconds for pod in plan.pods)]
    unsaved = [plan.job.name for plan in plans if plan.job.name not in saving]
    jobs_by_warning = {
        "Left to finish first, for as long as it asks": finishing,
        "Asked for a checkpoint first": saving,
        "Suspended with no checkpoint, so unsaved work is lost": unsaved,
        "Queued anew by Kueue on waking": [plan.job.name for plan in plans if plan.job.stops_by is Stopping.REQUEUE],
    }
    yield from (f"{warning}: {join_some(names)}." for warning, names in jobs_by_warning.items() if names)


def _suspendable_jobs(fleet: Fleet, nodes: Collection[str], inputs: PlanInputs) -> Iterator[Job]:
    inspected = (inputs.jobs.get(name, job) for name, job in jobs_on(fleet, nodes).items())
    jobs = {job.name: job for job in inspected if job}
    ranks = {pod.uid for job in jobs.values() for pod in ranks_of(fleet, job)}
    other_pods = (pod for node in nodes for pod in fleet.pods_to_drain(node) if pod.live and pod.uid not in ranks)
    for workload in {owner.uid: owner for owner in map(fleet.workload_of, other_pods) if owner and owner.job}.values():
        # A plain Job's pods do not need each other, so the Job keeps running if it has a pod on a node that stays.
        job = job_for_batch_job(fleet, workload)
        if all(pod.node in nodes for pod in ranks_of(fleet, job)):
            jobs.setdefault(job.name, job)
    yield from (job for _, job in sorted(jobs.items()) if job.switches and not job.obstacle)


def _preference_blockers(job: Job, pods: list[Pod], inputs: PlanInputs) -> Iterator[Blocker]:
    if inputs.policy is Policy.GRACEFUL and Allow.LOST_WORK not in inputs.allow:
        yield from blockers.for_job_ranks(job, pods)
    if inputs.policy is Policy.GRACEFUL and Allow.DO_NOT_DISRUPT not in inputs.allow:
        for check in (blockers.do_not_disrupt, blockers.invalid_preferences):
            yield from [blocker for pod in pods if (blocker := check(pod))][:1]


def _charge_pdbs(fleet: Fleet, job: Job, pods: list[Pod], inputs: PlanInputs, used: Counter[str]) -> list[Blocker]:
    """Add the job's pods to `used`, or return the PDB that refuses. Kubernetes checks no PDB for a suspension."""
    if Allow.BUDGET_OVERRIDE in inputs.allow:
        return []
    pdbs = [pdb for pod in pods if pod.ready for pdb in pdbs_of(fleet, pod)]
    needed = Counter(pdb.key for pdb in pdbs)
    for pdb in pdbs:
        if used[pdb.key] + needed[pdb.key] > pdb.allowed:
            left = pluralise(max(pdb.allowed - used[pdb.key], 0), "more pod")
            cause = f"PodDisruptionBudget {pdb.key} lets {left} go, and {job.name} stops {needed[pdb.key]}."
            way_out = "Relax the PodDisruptionBudget, or pass --allow budget-override."
            return [Blocker(code=Code.BUDGET_REFUSED, workload=job.name, cause=cause, way_out=way_out)]
    used += needed
    return []
