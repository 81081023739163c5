"""Which machines a group gives up: broken ones first, then empty ones, then those that are cheapest to move.

One that holds local data comes after all that hold none, even where losing it is permitted. Before it comes the
last node in a zone where a pod has its disk.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from drover.model.clouds.pools import Machine, Pool
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code
from drover.model.common.text import pluralise
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group
from drover.model.nodes.record import HoldKind
from drover.model.scaling.results import Victim
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.nodes import local_data, retained_marks
from drover.plan.nodes.preconditions import under_repair_blocker
from drover.plan.nodes.release_blockers import release_blocker, unjoined_release_blocker
from drover.plan.scaling.scale_up import is_usable
from drover.plan.scaling.zones import last_machines_for_disks


@dataclass(frozen=True)
class RankedMachine:
    machine: Machine
    node: Node | None
    rank: tuple[int, ...]
    why: str


def scale_down_candidates(
    fleet: Fleet, group: Group, pool: Pool, terms: PlanInputs, skip: Collection[str]
) -> Iterator[Victim | Blocker]:
    """Each machine that can go beside those before it, the best first; or why it must stay. `skip` is by id."""
    chosen: list[str] = []
    nodes = fleet.nodes_by_provider_id()
    candidates = [_candidate(fleet, group, each, nodes) for each in pool.live if each.id not in skip]
    doubt = _doubt(fleet, group, pool, nodes)
    anchors = last_machines_for_disks(fleet, pool)

    def order(candidate: RankedMachine) -> tuple[object, ...]:
        machine = candidate.machine
        return _loses_data(fleet, group, candidate), machine.id in anchors, candidate.rank, machine.name

    for candidate in sorted(candidates, key=order):
        machine, node = candidate.machine, candidate.node
        if node is None:
            refusal = _unsure(machine, doubt) if doubt or not machine.has_reliable_provider_id else None
            refusal = refusal or unjoined_release_blocker(fleet, group, machine, terms.allow)
        else:
            refusal = why_not_scale_down(fleet, node, terms) or _blocker(fleet, node, terms, chosen)
        if refusal:
            yield refusal
            continue
        chosen += [node.name] if node else []
        why = f"{candidate.why}; its local data is lost" if _loses_data(fleet, group, candidate) else candidate.why
        yield Victim(machine=machine.id, node=node.ref if node else None, zone=machine.zone, why=why)


def _loses_data(fleet: Fleet, group: Group, candidate: RankedMachine) -> bool:
    if candidate.node is None:
        return unjoined_release_blocker(fleet, group, candidate.machine, ()) is not None
    return (
        local_data.node_data_blocker(fleet, retained_marks.with_retained_marks(fleet, candidate.node), ()) is not None
    )


def _candidate(fleet: Fleet, group: Group, machine: Machine, nodes: dict[str, Node]) -> RankedMachine:
    node = nodes.get(machine.provider_id.lower())
    if node is None:
        why = "its Node was deleted" if retained_marks.marks_for_machine(group, machine) else "it has not joined"
        return RankedMachine(machine, None, (0,), why)
    work = fleet.pods_to_drain(node.name)
    gpus = sum(pod.gpus or pod.uses_gpu for pod in work)
    if not is_usable(node, pool.gpu if (pool := group.pool_for_labels(node.labels)) else None):
        return RankedMachine(machine, node, (1, gpus), "it lacks GPUs" if node.ready else "it is not Ready")
    if node.record.hold(HoldKind.CHECKS):
        return RankedMachine(machine, node, (1, gpus), "it has not passed its checks")
    if not work:
        return RankedMachine(machine, node, (2, not node.cordoned), "it is empty")
    pausing = sum((owner := fleet.workload_of(pod)) is None or owner.kind != "Deployment" for pod in work)
    return RankedMachine(
        machine,
        node,
        (3, gpus, pausing, len(work)),
        f"{pluralise(len(work), 'pod')} with {pluralise(gpus, 'GPU')} to move",
    )


def why_not_scale_down(fleet: Fleet, node: Node, terms: PlanInputs) -> Blocker | None:
    if refusal := release_blocker(fleet, node, terms.allow) or under_repair_blocker(node):
        return refusal
    claim = node.record.claim
    return Blocker(code=Code.NODE_BUSY, cause=f"{node.name} is in use by {claim.operation}.") if claim else None


def _blocker(fleet: Fleet, node: Node, terms: PlanInputs, chosen: list[str]) -> Blocker | None:
    busy = [name for name in chosen if fleet.pods_to_drain(name)]
    if node.silent or not (busy or fleet.pods_to_drain(node.name)):
        return None
    plan = plan_drain(fleet, replace(terms, node=node.name, alongside=chosen, ahead=[*terms.ahead, *busy]))
    first = min(plan.blockers, key=lambda each: each.code is not Code.WORKER_STRANDED, default=None)
    return first and first.model_copy(update={"cause": f"{node.name}: {first.cause}"})


def _doubt(fleet: Fleet, group: Group, pool: Pool, nodes: dict[str, Node]) -> str:
    """Why a machine for which no Node is found may have one all the same, and work on it."""
    ids = {machine.provider_id.lower() for machine in pool.machines}
    unmatched = (node for node in fleet.nodes if not node.silent and node.provider_id.lower() not in ids)
    if stranger := next((node for node in unmatched if group.selects(node.labels)), None):
        return f"it may be {stranger.name}, whose provider id matches no machine"
    if group.spec.adopt and not ids & nodes.keys():
        return "none of this adopted pool's machines is in the cluster, so they may serve another"
    return ""


def _unsure(machine: Machine, doubt: str) -> Blocker:
    cause = f"Machine {machine.id} has no Node, but {doubt or 'Drover did not launch it and cannot be sure of that'}."
    return Blocker(code=Code.NO_MACHINE, cause=cause, way_out="Look at it in the cloud's console, and end it there.")
