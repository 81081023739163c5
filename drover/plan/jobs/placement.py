"""Decides where each rank of a job will run after the job restarts."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common import marks
from drover.model.jobs.job import Job
from drover.model.jobs.moves import JobMove, JobRecord, Rank
from drover.plan.jobs.discovery import pods_of_job
from drover.plan.scheduling.preemption import competing_pods, preemption_victim
from drover.plan.scheduling.simulator import SchedulingSimulator


def find_job_record(fleet: Fleet, name: str) -> JobRecord | None:
    return next((record for record in fleet.job_records if record.name == name), None)


def as_replacement(job: Job, pod: Pod) -> Pod:
    if not job.pinned_by_queue:
        return pod
    selector = {key: value for key, value in pod.needs.node_selector.items() if key != marks.HOSTNAME}
    return replace(pod, needs=replace(pod.needs, node_selector=selector))


def must_move(fleet: Fleet, simulator: SchedulingSimulator, pod: Pod) -> bool:
    """Return whether the pod's replacement could not return to its node, which is being drained or is cordoned."""
    node = fleet.nodes.get(pod.node)
    return node is None or simulator.is_closed_to(pod, node)


def place_ranks(fleet: Fleet, move: JobMove, new_pods: Collection[Pod]) -> tuple[list[Rank], SchedulingSimulator]:
    """Place the ranks once the old pods are gone. Each keeps its destination if it fits there; "" means nowhere."""
    simulator = SchedulingSimulator(fleet, closed=(), job=move.mark)
    bound = Counter(_size(pod) for pod in new_pods if pod.node)
    unplaced: list[Rank] = []
    ranks = [rank.model_copy() for rank in move.ranks]
    bound_on = Counter((pod.node, _size(pod)) for pod in new_pods if pod.node)
    arrived = set()
    for rank in sorted(ranks, key=lambda rank: not bound_on[rank.destination, _size(move.replacement_pod(rank))]):
        if bound[size := _size(move.replacement_pod(rank))] > 0:
            bound[size] -= 1
            arrived.add(rank.uid)
    for rank in (rank for rank in ranks if rank.uid not in arrived):
        pod = move.replacement_pod(rank)
        if rank.destination and simulator.find_nodes(pod, surge=False, only=rank.destination).nodes:
            simulator.place(pod, rank.destination, surge=False)
        else:
            unplaced.append(rank)
    for rank in sorted(unplaced, key=lambda rank: -move.replacement_pod(rank).gpus):
        nodes = simulator.find_nodes(pod := move.replacement_pod(rank), surge=False).nodes
        rank.destination = rank.node if rank.node in nodes else next(iter(nodes), "")
        if nodes:
            simulator.place(pod, rank.destination, surge=False)
    for rank in ranks:
        rank.destination = rank.destination or (rank.node if rank.uid in arrived else "")
    return ranks, simulator


def should_restart_unfenced(fleet: Fleet, move: JobMove, simulator: SchedulingSimulator) -> bool:
    """Return whether to lift the fences before the job restarts. `simulator` must have every rank placed.

    A new pod gets its toleration only after the scheduler's first attempt, when the fences still repel it. It could
    then land on a node that lacks its image, or preempt an unrelated pod.
    """
    if move.job.pinned_by_queue:
        return True
    own = {pod.uid for pod in pods_of_job(fleet, move.job)}
    for rank in move.ranks:
        rivals = competing_pods(fleet, simulator, move.replacement_pod(rank), rank.destination)
        if any(rival.uid not in own for rival in rivals):
            return False
    largest = max(map(move.replacement_pod, move.ranks), key=lambda pod: pod.gpus)
    elsewhere = set(simulator.find_nodes(largest, surge=False).nodes) - {rank.destination for rank in move.ranks}
    return bool(elsewhere or preemption_victim(fleet, simulator, largest))


def _size(pod: Pod) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(pod.needs.requests.items()))
