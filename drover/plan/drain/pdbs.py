"""Says, from its status, what each PodDisruptionBudget will do to the pods that a drain stops."""

from collections import defaultdict
from collections.abc import Iterable

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pdb, Pod
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Caution, Method, Move, Plan
from drover.plan.drain.blockers import operator_may_relax_pdb
from drover.plan.scheduling.predicates import pdbs_of


def add_pdb_descriptions(fleet: Fleet, plan: Plan, moves: Iterable[tuple[Pod, Move]]) -> None:
    """Add a line to the plan for each budget, or a warning for one that will make the drain wait."""
    covering: dict[str, Pdb] = {}
    covered: dict[str, list[tuple[Pod, Move]]] = defaultdict(list)
    for pod, move in moves:
        if move.method not in (Method.STAYS, Method.LEAVING, Method.BLOCKED):
            for pdb in pdbs_of(fleet, pod):
                if _has_a_say(pdb, pod):
                    covering[pdb.key] = pdb
                    covered[pdb.key].append((pod, move))
    for key, stopping in sorted(covered.items()):
        pdb = covering[key]
        if goes := _how_they_go(pdb, [move for _, move in stopping]):
            plan.budgets.append(f"{_status(pdb)}, {goes}.")
        else:
            pods = [pod for pod, _ in stopping]
            message = f"{_status(pdb)}, so it refuses to let {join_some([pod.key for pod in pods], 3)} go"
            plan.warnings.append(Caution(message=f"{message}. {_until(fleet, pdb, pods[0])}"))


def _has_a_say(pdb: Pdb, pod: Pod) -> bool:
    """Kubernetes evicts a pod that is not Ready freely, unless its budget is short of healthy pods."""
    is_whole = pdb.healthy >= pdb.desired_healthy > 0
    return pod.would_be_ready or (pod.running and not pdb.evicts_unready and not is_whole)


def _status(pdb: Pdb) -> str:
    if pdb.sync_error:
        return f"PodDisruptionBudget {pdb.key} cannot count its pods ({pdb.sync_error})"
    if pdb.max_disruptions is None:
        return f"PodDisruptionBudget {pdb.key} has not counted its pods yet"
    state = f"it needs {pluralise(pdb.desired_healthy, 'healthy pod')} and has {pdb.healthy}"
    return f"PodDisruptionBudget {pdb.key} allows {pluralise(pdb.allowed, 'disruption')} now ({state})"


def _how_they_go(pdb: Pdb, moves: list[Move]) -> str:
    """Return nothing if the budget will refuse."""
    if pdb.allowed >= len(moves):
        return "which is enough"
    if pdb.sync_error or pdb.max_disruptions is None or pdb.healthy < pdb.desired_healthy:
        return ""
    if all(move.method is Method.LABEL for move in moves):
        return "and lets a pod go once its replacement is Ready"
    stop_together = any(move.method is Method.JOB or move.suspend for move in moves)
    return f"so its {len(moves)} pods here stop in turn" if pdb.allowed and not stop_together else ""


def _until(fleet: Fleet, pdb: Pdb, pod: Pod) -> str:
    if pdb.max_disruptions is None or pdb.sync_error:
        awaited = "it has counted them"
    elif pdb.max_disruptions > 0:
        awaited = "more of its pods are healthy"
    elif operator_may_relax_pdb(fleet, pod):
        awaited = "the pod's operator relaxes it, as some do once the node is cordoned"
    else:
        awaited = "it is relaxed"
    return f"The drain waits until {awaited}, or until its timeout"
