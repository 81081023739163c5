"""Makes the nodes on which a replacement may land pull its images while the old pod still runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common.text import fingerprint, join_some
from drover.model.nodes.record import Operation
from drover.plan.drain.actions import DeleteOwnPod, NextActions, PullImages

MAX_SPARE_NODES = 3  # besides the reserved node, because the scheduler may prefer any node on which the pod fits


@dataclass(frozen=True)
class PullTarget:
    pod: Pod
    node: str

    @property
    def key(self) -> str:
        return fingerprint(repr((self.node, self.pod.namespace, self.pod.images)))


@dataclass(frozen=True)
class PullTiming:
    now: float
    limit: float  # of one pull, in seconds
    deadline: float  # the drain's

    def waits_for(self, puller: Pod) -> bool:
        """Tell whether to go on waiting. A pull gets at most half of the time that the drain had left."""
        return puller.pulling and self.now < min(puller.created + self.limit, (puller.created + self.deadline) / 2)


def pullers_of(fleet: Fleet, operation: Operation) -> dict[str, Pod]:
    marked = (pod for pod in fleet.marked_pods if pod.stop_by is None)
    return {pod.pull.site: pod for pod in marked if pod.pull and pod.pull.belongs_to(operation)}


class ImagePulls:
    def __init__(self, fleet: Fleet, operation: Operation, refused: Iterable[str], timing: PullTiming) -> None:
        """`refused` has the keys of targets whose puller could not be created. They are not tried again."""
        self._fleet = fleet
        self._operation = operation
        self._pullers = pullers_of(fleet, operation)
        self._settled = set(refused)
        self._timing = timing

    def has_puller(self, target: PullTarget) -> bool:
        return target.key in self._pullers

    def ensure_pulled(self, todo: NextActions, targets: Sequence[PullTarget]) -> bool:
        """Start the missing pulls, and return True once none is awaited. A failed pull does not block the move."""
        busy = []
        for target in targets if self._timing.limit else ():
            node, puller = self._fleet.nodes.get(target.node), self._pullers.get(target.key)
            if node is None or node.record.claim or node.images.issuperset(target.pod.images):
                continue
            if puller is None and target.key not in self._settled:
                todo.actions.append(PullImages(target.pod, target.node, target.key, self._operation))
                self._settled.add(target.key)
                busy.append(target)
            elif (puller and self._timing.waits_for(puller)) or any(_pulls(action, target) for action in todo.actions):
                busy.append(target)
        if busy:
            images = join_some(sorted({image for target in busy for image in target.pod.images}), 3)
            todo.wait(f"{join_some(sorted({target.node for target in busy}))} must pull {images}")
        return not busy

    def delete_all_pullers(self, todo: NextActions) -> None:
        todo.actions += map(DeleteOwnPod, self._pullers.values())

    def delete_pullers_on_draining_nodes(self, todo: NextActions) -> None:
        for puller in self._pullers.values():
            if not (node := self._fleet.nodes.get(puller.node)) or node.record.claim:
                todo.actions.append(DeleteOwnPod(puller))


def _pulls(action: object, target: PullTarget) -> bool:
    return isinstance(action, PullImages) and action.site == target.key
