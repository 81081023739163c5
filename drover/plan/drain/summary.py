"""Builds what a finished drain reports: where each pod went, and how its cutover ended."""

from collections import Counter
from collections.abc import Mapping, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.common.text import join_some, pluralise
from drover.model.cutover.results import CutoverOutcome, CutoverResult, describe_cut_requests
from drover.model.drain.plan import Headcount, Move
from drover.model.jobs.job import Job
from drover.model.nodes.record import Claim, Operation
from drover.plan.drain.handover import is_pod_stopped
from drover.plan.drain.replica_counts import ReplicaCount
from drover.plan.jobs.discovery import pods_of_job, ranks_of


def with_actual_destinations(fleet: Fleet, moves: Sequence[Move], jobs: Sequence[Job] = ()) -> list[Move]:
    """Replace each forecast with the node of one of the workload's newest pods, or note that there is no such node."""
    jobs_by_name = {job.name: job for job in jobs}
    earlier: Counter[Headcount] = Counter()
    moved = []
    for move in moves:
        nodes, pending = [], False
        if job := jobs_by_name.get(move.workload):
            nodes = [pod.node for pod in ranks_of(fleet, job)]
            pending = not job.ends and len(nodes) + sum(pod.succeeded for pod in pods_of_job(fleet, job)) < job.pods
            nodes.sort(key=lambda node: (node in job.nodes, node != move.destination))
        elif move.migrates and move.headcount:
            count, position = ReplicaCount.from_fleet(fleet, move.headcount, 0), earlier[move.headcount]
            newest = sorted(count.members, key=lambda pod: (pod.created, pod.ready_since or 0), reverse=True)
            # Another drain's detached pod still runs, so it is no sign that this drain's replacement is missing.
            missing = max(0, count.short_of_bound - sum(pod.outside_replica_set for pod in count.pods))
            pending = position < missing
            nodes = [pod.node for pod in newest if pod.node][position - missing :]
            earlier[move.headcount] += 1
        outcome = {"destination": nodes[0] if nodes and not pending else None, "replacement_pending": pending}
        moved.append(move.model_copy(update={**outcome, "headcount": None, "spare": []}))
    return moved


def update_stopped_pods(fleet: Fleet, claim: Claim, moves: Sequence[Move], seen: Sequence[str]) -> list[str]:
    """Return the UIDs of the pods that Drover has stopped. Any other pod that has gone was stopped by someone else."""
    ranks = (rank.uid for record in fleet.job_records if record.move for rank in record.move.ranks)
    own = {*seen, *claim.stopping, *ranks}
    # A job's record is deleted when its move ends, which may be before this drain has seen it.
    unseen_jobs = {outage.workload for outage in claim.outages} - {move.workload for move in moves if move.uid in own}
    chosen = (move for move in moves if move.uid in own or move.workload in unseen_jobs)
    return sorted({*seen, *(move.uid for move in chosen if is_pod_stopped(fleet, move.uid))})


def update_cutover_results(
    fleet: Fleet, drain: Operation, node: str, seen: Mapping[str, CutoverResult]
) -> dict[str, CutoverResult]:
    """Bring the results, by pod UID, up to date from the marks. A pod that serves again no longer has one."""
    moves = (record.move for record in fleet.job_records)
    operations = {drain.key, *(move.mark.key for move in moves if move and node in move.leaving)}
    results = {uid: result for uid, result in seen.items() if not ((pod := fleet.pods.get(uid)) and pod.ready)}
    for pod in fleet.marked_pods:
        if pod.cutover and pod.cutover.result and pod.cutover.operation.key in operations:
            results[pod.uid] = pod.cutover.result
    return results


def cutover_results(moved: Sequence[Move], seen: Mapping[str, CutoverResult]) -> list[CutoverResult]:
    """Return the results that were seen, by pod UID, and a `not-observed` result for any other pod of a Service."""
    results = dict(seen)
    for move in moved:
        if (plan := move.cutover) and move.uid not in results:
            note = "no result of its cutover was recorded" if plan.cuts_over else plan.description
            results[move.uid] = CutoverResult(pod=move.pod, outcome=CutoverOutcome.NOT_OBSERVED, note=note)
    return sorted(results.values(), key=lambda result: result.pod)


def summarise_drain(moved: Sequence[Move], cutovers: Sequence[CutoverResult] = ()) -> str:
    """Say what happened to the pods. A pod counts as moved only if its replacement has a node."""
    placed = sum(move.migrates and move.destination is not None for move in moved)
    pending = sum(move.replacement_pending for move in moved)
    counts = {"moved": placed, "stopped and not yet rescheduled": pending, "stopped": len(moved) - placed - pending}
    parts = [f"{pluralise(count, 'pod')} {outcome}" for outcome, count in counts.items() if count]
    allowed = [f"{move.pod} ({', '.join(move.allowed)})" for move in moved if move.allowed]
    clauses = [", ".join(parts) or "no pod had to leave"]
    if allowed:
        clauses.append(f"by permission: {join_some(allowed)}")
    if cut := [result.pod for result in cutovers if result.outcome is CutoverOutcome.CUT]:
        clauses.append(describe_cut_requests(cut))
    return "; ".join(clauses)
