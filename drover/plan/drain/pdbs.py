"""Finds the PodDisruptionBudgets (PDBs) that would block or delay a drain. `activities.drain.evictions` obeys them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pdb, Pod
from drover.model.common.errors import Code
from drover.model.common.text import as_sentence, join_some, pluralise
from drover.model.drain.plan import Blocker, Caution, Method, Move, Plan
from drover.plan.drain.blockers import pdbs_overlap, pod_blocker
from drover.plan.scheduling.predicates import pdbs_of


def pdb_blockers(fleet: Fleet, pod: Pod, move: Move, stopped_together: int) -> Iterator[Blocker]:
    """Yield a blocker if the pod's PDBs would refuse its eviction however long the drain waited."""
    pdbs = pdbs_of(fleet, pod)
    if len(pdbs) > 1:
        yield pdbs_overlap(pod, pdbs)
    if len(pdbs) != 1 or not pod.ready:
        return
    pdb, never = pdbs[0], f"PodDisruptionBudget {pdbs[0].key} can never let {pod.key} go"
    if "scale subresource" in pdb.sync_error:
        way_out = "Give the PDB a whole number as `minAvailable`, or pass --allow budget-override."
        yield pod_blocker(Code.BUDGET_NEVER_ALLOWS, pod, f"{never}: {as_sentence(pdb.sync_error)}", way_out)
    elif pdb.max_disruptions is not None and not _operator_may_relax_pdb(fleet, pod):
        surge = 1 if move.method is Method.LABEL and not pod.outside_replica_set else 0
        sharing = sum(other.ready and pdb in pdbs_of(fleet, other) for other in fleet.dra.pods_sharing_claims(pod))
        if pdb.max_disruptions + surge < max(stopped_together, 1 + sharing):
            why = f" ({move.why})" if move.method is Method.PLACEHOLDER else ""
            way_out = "Add a replica, relax the PDB, or pass --allow budget-override to delete the pod at the deadline."
            yield pod_blocker(Code.BUDGET_NEVER_ALLOWS, pod, f"{never}, even with every pod healthy{why}.", way_out)


def add_pdb_descriptions(fleet: Fleet, plan: Plan, moves: Iterable[tuple[Pod, Move]]) -> None:
    """Add a line to the plan for each PDB, or a warning if the PDB will make the drain wait."""
    covering: dict[str, Pdb] = {}
    covered: dict[str, list[tuple[Pod, Move]]] = defaultdict(list)
    for pod, move in moves:
        for pdb in pdbs_of(fleet, pod) if move.will_stop else ():
            if _guards(pdb, pod):
                covering[pdb.key] = pdb
                covered[pdb.key].append((pod, move))
    for key, stopping in sorted(covered.items()):
        pdb = covering[key]
        if pace := _describe_pace(pdb, [move for _, move in stopping]):
            plan.budgets.append(f"{_status(pdb)}, {pace}.")
        else:
            pods = [pod for pod, _ in stopping]
            message = f"{_status(pdb)}, so it refuses to let {join_some([pod.key for pod in pods], 3)} go"
            plan.warnings.append(Caution(message=f"{message}. {_describe_wait(fleet, pdb, pods[0])}"))


def _operator_may_relax_pdb(fleet: Fleet, pod: Pod) -> bool:
    """Tell whether the pod's operator may relax its own PDB when it sees the cordon."""
    if (workload := fleet.workload_of(pod)) is None:
        return False
    if pod.owner_kind.pdb_needs_peer:
        return sum(peer.live for peer in fleet.pods_of(workload.uid)) > 1
    return pod.owner_kind.relaxes_pdb or workload.replicas is None


def _guards(pdb: Pdb, pod: Pod) -> bool:
    """Tell whether the PDB can refuse. It lets an unready pod go, unless it is short of healthy pods."""
    is_whole = pdb.healthy >= pdb.desired_healthy > 0
    return pod.would_be_ready or (pod.running and not pdb.evicts_unready and not is_whole)


def _status(pdb: Pdb) -> str:
    if pdb.sync_error:
        return f"PodDisruptionBudget {pdb.key} cannot count its pods ({pdb.sync_error})"
    if pdb.max_disruptions is None:
        return f"PodDisruptionBudget {pdb.key} has not counted its pods yet"
    state = f"it needs {pluralise(pdb.desired_healthy, 'healthy pod')} and has {pdb.healthy}"
    return f"PodDisruptionBudget {pdb.key} allows {pluralise(pdb.allowed, 'disruption')} now ({state})"


def _describe_pace(pdb: Pdb, moves: list[Move]) -> str:
    """Say how the PDB lets the pods go, or return "" if it will refuse."""
    if pdb.allowed >= len(moves):
        return "which is enough"
    if pdb.sync_error or pdb.max_disruptions is None or pdb.healthy < pdb.desired_healthy:
        return ""
    if all(move.method is Method.LABEL for move in moves):
        return "and lets a pod go once its replacement is Ready"
    stop_together = any(move.method is Method.JOB or move.suspend for move in moves)
    return f"so its {len(moves)} pods here stop one after another" if pdb.allowed and not stop_together else ""


def _describe_wait(fleet: Fleet, pdb: Pdb, pod: Pod) -> str:
    if pdb.max_disruptions is None or pdb.sync_error:
        awaited = "it has counted them"
    elif pdb.max_disruptions > 0:
        awaited = "more of its pods are healthy"
    elif _operator_may_relax_pdb(fleet, pod):
        awaited = "the pod's operator relaxes it, as some do once the node is cordoned"
    else:
        awaited = "it is relaxed"
    return f"The drain waits until {awaited}, or until its timeout"
