"""What a finished drain reports."""

from collections import Counter
from collections.abc import Mapping, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.common.text import join_some, pluralise
from drover.model.cutover.results import CutoverOutcome, CutoverResult, describe_cut_requests
from drover.model.drain.plan import Move
from drover.model.jobs.job import Job
from drover.model.nodes.record import Operation
from drover.plan.drain.replica_counts import ReplicaCount
from drover.plan.jobs.discovery import ranks_of


def with_actual_destinations(fleet: Fleet, moves: Sequence[Move], jobs: Sequence[Job] = ()) -> list[Move]:
    """Replaces each forecast with the node of one of the workload's newest pods."""
    taken: Counter[object] = Counter()
    moved = []
    new_nodes = {job.name: [pod.node for pod in ranks_of(fleet, job) if pod.node not in job.nodes] for job in jobs}
    for move in moves:
        destination = None
        if nodes := new_nodes.get(move.workload):
            destination = move.destination if move.destination in nodes else nodes[0]
        if move.migrates and move.headcount:
            pods = [pod for pod in ReplicaCount.from_fleet(fleet, move.headcount, 0).members if pod.node]
            newest = sorted(pods, key=lambda pod: (pod.created, pod.ready_since or 0), reverse=True)[
                taken[move.headcount] :
            ]
            destination = newest[0].node if newest else None
            taken[move.headcount] += 1
        moved.append(move.model_copy(update={"destination": destination, "headcount": None, "spare": []}))
    return moved


def update_cutover_results(
    fleet: Fleet, drain: Operation, node: str, seen: Mapping[str, CutoverResult]
) -> dict[str, CutoverResult]:
    """Bring the results, by pod UID, up to date from the marks. A pod that serves again no longer has one."""
    moves = (record.move for record in fleet.job_records)
    ours = {drain.key, *(move.mark.key for move in moves if move and node in move.leaving)}
    results = {uid: result for uid, result in seen.items() if not ((pod := fleet.pods.get(uid)) and pod.ready)}
    for pod in fleet.marked_pods:
        if pod.cutover and pod.cutover.result and pod.cutover.operation.key in ours:
            results[pod.uid] = pod.cutover.result
    return results


def cutover_results(moved: Sequence[Move], seen: Mapping[str, CutoverResult]) -> list[CutoverResult]:
    """Return what was seen, by pod UID, and say of each other pod behind a Service that nothing was."""
    results = dict(seen)
    for move in moved:
        if (plan := move.cutover) and move.uid not in results:
            note = "no result of its cutover was recorded" if plan.cuts_over else plan.description
            results[move.uid] = CutoverResult(pod=move.pod, outcome=CutoverOutcome.NOT_OBSERVED, note=note)
    return sorted(results.values(), key=lambda result: result.pod)


def summarise_drain(moved: Sequence[Move], cutovers: Sequence[CutoverResult] = ()) -> str:
    migrated = sum(move.migrates for move in moved)
    parts = [f"{pluralise(migrated, 'pod')} moved"] if migrated else []
    parts += [f"{pluralise(len(moved) - migrated, 'pod')} stopped"] if len(moved) > migrated else []
    allowed = [f"{move.pod} ({', '.join(move.allowed)})" for move in moved if move.allowed]
    clauses = [", ".join(parts) or "no pod had to leave"]
    if allowed:
        clauses.append(f"by permission: {join_some(allowed)}")
    if cut := [result.pod for result in cutovers if result.outcome is CutoverOutcome.CUT]:
        clauses.append(describe_cut_requests(cut))
    return "; ".join(clauses)
