"""Where each rank of a job is to run after its restart."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from drover.model.cluster.objects import Pod
from drover.model.cluster.snapshot import Fleet
from drover.model.common import marks
from drover.model.jobs.job import Job
from drover.model.jobs.moves import JobMove, JobRecord, Rank
from drover.plan.jobs.discovery import members
from drover.plan.scheduling.preemption import prey, rivals
from drover.plan.scheduling.simulator import Room


def record_of(fleet: Fleet, name: str) -> JobRecord | None:
    return next((record for record in fleet.job_records if record.name == name), None)


def as_its_successor(job: Job, pod: Pod) -> Pod:
    if not job.pinned_by_queue:
        return pod
    selector = {key: value for key, value in pod.needs.node_selector.items() if key != marks.HOSTNAME}
    return replace(pod, needs=replace(pod.needs, node_selector=selector))


def must_move(fleet: Fleet, room: Room, pod: Pod) -> bool:
    """Whether its successor could not come back to its node: that is being emptied, or anyone has cordoned it."""
    node = fleet.nodes.get(pod.node)
    return node is None or room.is_closed_to(pod, node)


def place_ranks(fleet: Fleet, move: JobMove, successors: Collection[Pod]) -> tuple[list[Rank], Room]:
    """Once the old pods are gone. Each keeps its destination if that still has room; one with none has no room."""
    room = Room(fleet, closed=(), job=move.mark)
    bound = Counter(_size(pod) for pod in successors if pod.node)
    homeless: list[Rank] = []
    ranks = [rank.model_copy() for rank in move.ranks]
    there = Counter((pod.node, _size(pod)) for pod in successors if pod.node)
    arrived = set()
    for rank in sorted(ranks, key=lambda rank: not there[rank.destination, _size(move.pod_of(rank))]):
        if bound[size := _size(move.pod_of(rank))] > 0:
            bound[size] -= 1
            arrived.add(rank.uid)
    for rank in (rank for rank in ranks if rank.uid not in arrived):
        pod = move.pod_of(rank)
        if rank.destination and room.find(pod, surge=False, only=rank.destination).nodes:
            room.take(pod, rank.destination, surge=False)
        else:
            homeless.append(rank)
    for rank in sorted(homeless, key=lambda rank: -move.pod_of(rank).gpus):
        nodes = room.find(pod := move.pod_of(rank), surge=False).nodes
        rank.destination = rank.node if rank.node in nodes else next(iter(nodes), "")
        if nodes:
            room.take(pod, rank.destination, surge=False)
    for rank in ranks:
        rank.destination = rank.destination or (rank.node if rank.uid in arrived else "")
    return ranks, room


def is_safer_unfenced(fleet: Fleet, move: JobMove, room: Room) -> bool:
    """A pod gets its toleration only after the scheduler's first try, at which the fences still repel it.

    It would then take other room, which lacks its image, or preempt a stranger. `room` has every rank placed.
    """
    if move.job.pinned_by_queue:
        return True
    own = {pod.uid for pod in members(fleet, move.job)}
    waiting = (rival for rank in move.ranks for rival in rivals(fleet, room, move.pod_of(rank), rank.destination))
    if any(rival.uid not in own for rival in waiting):
        return False
    largest = max(map(move.pod_of, move.ranks), key=lambda pod: pod.gpus)
    fenced = {rank.destination for rank in move.ranks}
    return bool(set(room.find(largest, surge=False).nodes) - fenced) or bool(prey(fleet, room, largest))


def _size(pod: Pod) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(pod.needs.requests.items()))
