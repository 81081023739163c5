"""A defragmentation's plan: the moves, what they achieve, and what no move can help."""

from collections.abc import Iterable
from enum import StrEnum
from itertools import groupby
from typing import Final, Literal

from pydantic import BaseModel

from drover.model.common.enums import Allow
from drover.model.drain.plan import Blocker, Method

# The permission to move a pod that is down while it restarts. A drain needs none for that, so it is not an `Allow`,
# and is never stored on a Node, where a worker of an older release would refuse it.
DOWNTIME: Final = "downtime"
Permission = Allow | Literal["downtime"]

# These limits keep a plan well inside a Temporal payload.
MAX_MOVES = 1000
MAX_PLACEMENTS = 1000
MAX_UNMET = 20
MAX_NODES_SHOWN = 48
MAX_PODS_SHOWN = 16  # for each node


def drain_permissions(permissions: Iterable[Permission]) -> list[Allow]:
    """Return the permissions that a drain understands."""
    return [Allow(permission) for permission in permissions if permission != DOWNTIME]


class Goal(StrEnum):
    PENDING = "pending"  # The Pending GPU pods fit.
    FREE = "free"  # A number of GPU nodes have no GPU pod.
    EMPTY = "empty"  # As many of the given nodes as possible have no pod that a drain would move.


class DefragMove(BaseModel):
    pod: str  # namespace/name
    uid: str
    workload: str = ""
    gpus: int = 0
    source: str
    destination: str = ""  # This is empty for a pod that is only evicted.
    method: Method
    why: str = ""  # why the method is not `label`
    allowed: list[Permission] = []  # the permissions that this move uses


class DefragStep(BaseModel):
    """The moves of one drain. They can run at once, when the earlier steps have finished."""

    node: str
    moves: list[DefragMove]


class Placement(BaseModel):
    """A Pending pod, and the node on which it fits after the moves."""

    pod: str  # namespace/name
    uid: str
    workload: str = ""
    gpus: int = 0
    node: str
    job: str = ""  # its multi-node job


class PodRole(StrEnum):
    STAYS = "stays"
    MOVES = "moves"  # It leaves the node in `before`, and has arrived in `after`.
    PENDING = "pending"  # It is Pending now, and so appears only in `after`.


class PackedPod(BaseModel):
    pod: str  # namespace/name, or a count such as "9 more pods"
    gpus: int
    role: PodRole = PodRole.STAYS


class NodePacking(BaseModel):
    """The GPU pods of a node that the plan affects."""

    node: str
    gpus: int
    before: list[PackedPod] = []
    after: list[PackedPod] = []


class DefragPlan(BaseModel):
    goal: Goal
    moves: list[DefragMove] = []  # in an order that can be carried out
    placements: list[Placement] = []  # the Pending pods that the moves make room for
    free_nodes: list[str] = []  # the nodes that end free or empty, including those that already are
    freed_nodes: list[str] = []  # those of `free_nodes` that the moves free
    wanted: int = 0  # how many Pending pods or nodes the goal is about
    achieved: int = 0  # how many of those fit, or are free, after the moves
    not_helped: int = 0  # the Pending GPU pods that get no room, including those that no node could ever run
    unmet: list[Blocker] = []  # what cannot be helped; only the first `MAX_UNMET` causes are listed
    packing: list[NodePacking] = []  # only the first `MAX_NODES_SHOWN` are listed
    nodes_affected: int = 0

    @property
    def is_complete(self) -> bool:
        return self.achieved >= self.wanted

    @property
    def is_worthwhile(self) -> bool:
        """Each pod that gets room and each released node is a gain, but fewer free nodes than were asked for is not."""
        if self.is_complete or self.goal is Goal.FREE:
            return self.is_complete
        return bool(self.moves or self.free_nodes)

    @property
    def steps(self) -> list[DefragStep]:
        by_source = groupby(self.moves, key=lambda move: move.source)
        return [DefragStep(node=node, moves=list(moves)) for node, moves in by_source]

    @property
    def target_nodes(self) -> list[str]:
        """Return the nodes on which the plan makes room. Other pods should be kept off them until it is done."""
        return sorted({*self.freed_nodes, *(placement.node for placement in self.placements)})
