"""Where each rank of a job is to run after its restart."""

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


def must_move(fleet: Fleet, room: SchedulingSimulator, pod: Pod) -> bool:
    """Whether its successor could not come back to its node: that is being emptied, or anyone has cordoned it."""
    node = fleet.nodes.get(pod.node)
    return node is None or room.is_closed_to(pod, node)


def place_ranks(fleet: Fleet, move: JobMove, successors: Collection[Pod]) -> tuple[list[Rank], SchedulingSimulator]:
    """Once the old pods are gone. Each keeps its destination if that still has room; one with none has no room."""
    room = SchedulingSimulator(fleet, closed=(), job=move.mark)
    bound = Counter(_size(pod) for pod in successors if pod.node)
    homeless: list[Rank] = []
    ranks = [rank.model_copy() for rank in move.ranks]
    there = Counter((pod.node, _size(pod)) for pod in successors if pod.node)
    arrived = set()
    for rank in sorted(ranks, key=lambda rank: not there[rank.destination, _size(move.replacement_pod(rank))]):
        if bound[size := _size(move.replacement_pod(rank))] > 0:
            bound[size] -= 1
            arrived.add(rank.uid)
    for rank in (rank for rank in ranks if rank.uid not in arrived):
        pod = move.replacement_pod(rank)
        if rank.destination and room.find_nodes(pod, surge=False, only=rank.destination).nodes:
            room.place(pod, rank.destination, surge=False)
        else:
            homeless.append(rank)
    for rank in sorted(homeless, key=lambda rank: -move.replacement_pod(rank).gpus):
        nodes = room.find_nodes(pod := move.replacement_pod(rank), surge=False).nodes
        rank.destination = rank.node if rank.node in nodes else next(iter(nodes), "")
        if nodes:
            room.place(pod, rank.destination, surge=False)
    for rank in ranks:
        rank.destination = rank.destination or (rank.node if rank.uid in arrived else "")
    return ranks, room


def should_restart_unfenced(fleet: Fleet, move: JobMove, room: SchedulingSimulator) -> bool:
    """A pod gets its toleration only after the scheduler's first try, at which the fences still repel it.

    It would then take other room, which lacks its image, or preempt a stranger. `room` has every rank placed.
    """
    if move.job.pinned_by_queue:
        return True
    own = {pod.uid for pod in pods_of_job(fleet, move.job)}
    waiting = (
        rival
        for rank in move.ranks
        for rival in competing_pods(fleet, room, move.replacement_pod(rank), rank.destination)
    )
    if any(rival.uid not in own for rival in waiting):
        return False
    largest = max(map(move.replacement_pod, move.ranks), key=lambda pod: pod.gpus)
    fenced = {rank.destination for rank in move.ranks}
    return bool(set(room.find_nodes(largest, surge=False).nodes) - fenced) or bool(
        preemption_victim(fleet, room, largest)
    )


def _size(pod: Pod) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(pod.needs.requests.items()))
