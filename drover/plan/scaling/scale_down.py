"""Chooses the machines that a scale-down releases: broken ones, then idle ones, then those cheapest to drain.

The last node in a zone where a pod has its disk comes after those. A node with local data comes last of all, even if
the request permits losing that data.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from drover.model.clouds.pools import Machine, Pool, PoolState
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
class _RankedMachine:
    machine: Machine
    node: Node | None
    rank: tuple[int, ...]
    why: str


def scale_down_candidates(
    fleet: Fleet, group: Group, pool: Pool, inputs: PlanInputs, skip: Collection[str]
) -> Iterator[Victim | Blocker]:
    """Yield, best first, each machine that can go together with those before it, or why not. `skip` holds ids."""
    chosen: list[str] = []
    nodes = fleet.nodes_by_provider_id()
    ranked = [_rank(fleet, group, machine, nodes) for machine in pool.live if machine.id not in skip]
    doubt = _why_node_may_exist(fleet, group, pool, nodes)
    last_in_zone = last_machines_for_disks(fleet, pool)

    def sort_key(candidate: _RankedMachine) -> tuple[object, ...]:
        machine = candidate.machine
        return _loses_data(fleet, group, candidate), machine.id in last_in_zone, candidate.rank, machine.name

    for candidate in sorted(ranked, key=sort_key):
        machine, node = candidate.machine, candidate.node
        if node is None:
            refusal = _doubt_blocker(machine, doubt) or unjoined_release_blocker(fleet, group, machine, inputs.allow)
        else:
            refusal = why_not_scale_down(fleet, node, inputs) or _drain_blocker(fleet, node, inputs, chosen)
        if refusal:
            yield refusal
            continue
        chosen += [node.name] if node else []
        why = f"{candidate.why}; its local data is lost" if _loses_data(fleet, group, candidate) else candidate.why
        yield Victim(machine=machine.id, node=node.ref if node else None, zone=machine.zone, why=why)


def unjoined_candidates(
    fleet: Fleet, group: Group, machines: list[Machine], unjoined: set[str], inputs: PlanInputs
) -> tuple[list[Victim], list[Blocker]]:
    """Return which of the `unjoined` ids can be released, and why the rest cannot. `machines` are all the group's."""
    pool = Pool(name=group.name, state=PoolState.READY, size=len(machines), machines=machines)
    skip = {machine.id for machine in machines} - unjoined
    found = list(scale_down_candidates(fleet, group, pool, inputs, skip)) if unjoined else []
    return [item for item in found if isinstance(item, Victim)], [item for item in found if isinstance(item, Blocker)]


def _loses_data(fleet: Fleet, group: Group, candidate: _RankedMachine) -> bool:
    if candidate.node is None:
        return unjoined_release_blocker(fleet, group, candidate.machine, ()) is not None
    return bool(local_data.node_data_blocker(fleet, retained_marks.with_retained_marks(fleet, candidate.node), ()))


def _rank(fleet: Fleet, group: Group, machine: Machine, nodes: dict[str, Node]) -> _RankedMachine:
    node = nodes.get(machine.provider_id.lower())
    if node is None:
        why = "its Node was deleted" if retained_marks.marks_for_machine(group, machine) else "it has not joined"
        return _RankedMachine(machine, None, (0,), why)
    pods = fleet.pods_to_drain(node.name)
    gpus = sum(pod.gpus or pod.uses_gpu for pod in pods)
    if not is_usable(node, pool.gpu if (pool := group.pool_for_labels(node.labels)) else None):
        return _RankedMachine(machine, node, (1, gpus), "it lacks GPUs" if node.ready else "it is not Ready")
    if node.record.hold(HoldKind.CHECKS):
        return _RankedMachine(machine, node, (1, gpus), "it has not passed its checks")
    if not pods:
        return _RankedMachine(machine, node, (2, not node.cordoned), "it is empty")
    interrupted = sum((owner := fleet.workload_of(pod)) is None or owner.kind != "Deployment" for pod in pods)
    why = f"{pluralise(len(pods), 'pod')} with {pluralise(gpus, 'GPU')} to move"
    return _RankedMachine(machine, node, (3, gpus, interrupted, len(pods)), why)


def why_not_scale_down(fleet: Fleet, node: Node, inputs: PlanInputs) -> Blocker | None:
    if refusal := release_blocker(fleet, node, inputs.allow) or under_repair_blocker(node):
        return refusal
    claim = node.record.claim
    return Blocker(code=Code.NODE_BUSY, cause=f"{node.name} is in use by {claim.operation}.") if claim else None


def _drain_blocker(fleet: Fleet, node: Node, inputs: PlanInputs, chosen: list[str]) -> Blocker | None:
    busy = [name for name in chosen if fleet.pods_to_drain(name)]
    if node.silent or not (busy or fleet.pods_to_drain(node.name)):
        return None
    plan = plan_drain(fleet, replace(inputs, node=node.name, alongside=chosen, ahead=[*inputs.ahead, *busy]))
    first = min(plan.blockers, key=lambda blocker: blocker.code is not Code.WORKER_STRANDED, default=None)
    return first and first.model_copy(update={"cause": f"{node.name}: {first.cause}"})


def _why_node_may_exist(fleet: Fleet, group: Group, pool: Pool, nodes: dict[str, Node]) -> str:
    """Return why a machine that matches no Node might still have one, with pods on it."""
    ids = {machine.provider_id.lower() for machine in pool.machines}
    unmatched = (node for node in fleet.nodes if not node.silent and node.provider_id.lower() not in ids)
    if suspect := next((node for node in unmatched if group.selects(node.labels)), None):
        return f"it may be {suspect.name}, whose provider id matches no machine"
    if group.spec.adopt and not ids & nodes.keys():
        return "none of this adopted pool's machines is in the cluster, so they may serve another"
    return ""


def _doubt_blocker(machine: Machine, doubt: str) -> Blocker | None:
    if machine.has_reliable_provider_id and not doubt:
        return None
    cause = f"Machine {machine.id} has no Node, but {doubt or 'Drover did not launch it and cannot be sure of that'}."
    return Blocker(code=Code.NO_MACHINE, cause=cause, way_out="Look at it in the cloud's console, and end it there.")
