"""Which machines a group gives up: broken ones first, then empty ones, then those that are cheapest to move.

One that holds local data comes after all that hold none, even where losing it is permitted. Before it comes the
last node in a zone where a pod has its disk.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from drover.model.clouds.pools import Machine, Pool
from drover.model.cluster.objects import Node
from drover.model.cluster.snapshot import Fleet
from drover.model.common.errors import Code
from drover.model.common.text import count
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group
from drover.model.nodes.record import HoldKind
from drover.model.scaling.results import Victim
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import Terms
from drover.plan.nodes import local_data, retained_marks
from drover.plan.nodes.data_loss import why_not_end, why_not_end_unjoined
from drover.plan.nodes.preconditions import under_repair
from drover.plan.scaling.scale_up import is_usable
from drover.plan.scaling.zones import last_for_a_disk


@dataclass(frozen=True)
class Candidate:
    machine: Machine
    node: Node | None
    rank: tuple[int, ...]
    why: str


def pick(fleet: Fleet, group: Group, pool: Pool, terms: Terms, skip: Collection[str]) -> Iterator[Victim | Blocker]:
    """Each machine that can go beside those before it, the best first; or why it must stay. `skip` is by id."""
    chosen: list[str] = []
    nodes = fleet.by_provider_id()
    candidates = [_candidate(fleet, group, each, nodes) for each in pool.live if each.id not in skip]
    doubt = _doubt(fleet, group, pool, nodes)
    anchors = last_for_a_disk(fleet, pool)

    def order(candidate: Candidate) -> tuple[object, ...]:
        machine = candidate.machine
        return _loses_data(fleet, group, candidate), machine.id in anchors, candidate.rank, machine.name

    for candidate in sorted(candidates, key=order):
        machine, node = candidate.machine, candidate.node
        if node is None:
            refusal = _unsure(machine, doubt) if doubt or not machine.surely_named else None
            refusal = refusal or why_not_end_unjoined(fleet, group, machine, terms.allow)
        else:
            refusal = must_stay(fleet, node, terms) or _blocker(fleet, node, terms, chosen)
        if refusal:
            yield refusal
            continue
        chosen += [node.name] if node else []
        why = f"{candidate.why}; its local data is lost" if _loses_data(fleet, group, candidate) else candidate.why
        yield Victim(machine=machine.id, node=node.ref if node else None, zone=machine.zone, why=why)


def _loses_data(fleet: Fleet, group: Group, candidate: Candidate) -> bool:
    if candidate.node is None:
        return why_not_end_unjoined(fleet, group, candidate.machine, ()) is not None
    return local_data.of_node(fleet, retained_marks.with_owed_marks(fleet, candidate.node), ()) is not None


def _candidate(fleet: Fleet, group: Group, machine: Machine, nodes: dict[str, Node]) -> Candidate:
    node = nodes.get(machine.provider_id.lower())
    if node is None:
        why = "its Node was deleted" if retained_marks.of_machine(group, machine) else "it has not joined"
        return Candidate(machine, None, (0,), why)
    work = fleet.work_on(node.name)
    gpus = sum(pod.gpus or pod.uses_gpu for pod in work)
    if not is_usable(node, pool.gpu if (pool := group.pool_with(node.labels)) else None):
        return Candidate(machine, node, (1, gpus), "it lacks GPUs" if node.ready else "it is not Ready")
    if node.record.hold(HoldKind.CHECKS):
        return Candidate(machine, node, (1, gpus), "it has not passed its checks")
    if not work:
        return Candidate(machine, node, (2, not node.cordoned), "it is empty")
    pausing = sum((owner := fleet.workload_of(pod)) is None or owner.kind != "Deployment" for pod in work)
    return Candidate(
        machine, node, (3, gpus, pausing, len(work)), f"{count(len(work), 'pod')} with {count(gpus, 'GPU')} to move"
    )


def must_stay(fleet: Fleet, node: Node, terms: Terms) -> Blocker | None:
    if refusal := why_not_end(fleet, node, terms.allow) or under_repair(node):
        return refusal
    claim = node.record.claim
    return Blocker(code=Code.NODE_BUSY, cause=f"{node.name} is in use by {claim.operation}.") if claim else None


def _blocker(fleet: Fleet, node: Node, terms: Terms, chosen: list[str]) -> Blocker | None:
    busy = [name for name in chosen if fleet.work_on(name)]
    if node.silent or not (busy or fleet.work_on(node.name)):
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
