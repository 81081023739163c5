"""Invariants I1 and I6 for a job whose pods move together. It is checked as a whole, when its move is committed."""

import json
from collections.abc import Iterator

from drover.lab.invariants import group_rules, stop_rules
from drover.lab.invariants.capacity_rules import has_reserved_capacity
from drover.lab.invariants.cluster_state import (
    ClusterState,
    claim_on,
    is_assisting,
    is_live,
    newly_committed_move,
    run_id,
)
from drover.lab.invariants.evidence import ChangeStep, Violation
from drover.lab.invariants.failed_gpus import is_on_failed_gpu
from drover.lab.invariants.notices import is_notice_due
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common.enums import Allow

_WAIVERS = {Allow.NO_ROOM, Allow.LOCAL_DATA, Allow.BARE_PODS}  # Each lets a job stop without reserved capacity.


def check_job_move(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    if not (step.write and (move := newly_committed_move(step))):
        return
    name, now = move["job"]["name"], step.write.done_at
    ranks = list(filter(is_live, state.ranks_of(move)))
    nodes = {objects.node_of(pod): state.node_of(pod) for pod in ranks}
    driver = next((node for node in nodes.values() if run_id(claim_on(node)) == move["driver"]["run_id"]), None)
    if driver is None:
        yield Violation("I1", f"{name} was stopped by an operation that had claimed none of its nodes")
        return
    if not is_assisting(claim_on(driver)):  # `chosen_pods` judges that.
        yield from group_rules.check_has_slot(state, driver, f"{name} was stopped")
    is_urgent = any(is_on_failed_gpu(state, pod) for pod in ranks) or is_notice_due(state, ranks, now)
    if not (is_urgent or _WAIVERS.intersection(claim_on(driver).get("allow", ()))):
        # A node that is claimed at the very moment of the stop has its capacity reserved before the job restarts.
        for pod in (pod for pod in ranks if objects.node_of(pod) in move.get("leaving", ())):
            if not (Allow.NO_ROOM in state.node_claim(pod).get("allow", ()) or has_reserved_capacity(state, pod, now)):
                yield Violation("I1", f"{name} was stopped with no capacity reserved for {objects.full_name(pod)}")
    if objects.name(driver) not in move.get("leaving", ()):
        yield Violation("I1", f"{name} was stopped, but not to leave {objects.name(driver)}")
    if not any(Allow.BUDGET_OVERRIDE in claim_on(node).get("allow", ()) for node in nodes.values()):
        for pdb in state.all("poddisruptionbudgets"):
            if stop_rules.pdb_would_refuse(pdb, ranks) or move.get("overrides_budgets"):
                yield Violation("I1", f"stopping {name} bypassed PDB {objects.name(pdb)}")


def check_rank_stop(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    """Check that a rank's node is fenced when Drover, or the job's controller at Drover's request, stops the rank."""
    if not (is_live(step.before) and (step.change.deleted or objects.terminating(step.after))):
        return
    move, node = state.job_move_of(step.before), state.node_of(step.before)
    if move and node and objects.name(node) not in move["leaving"] and not move["job"].get("ends"):
        annotations = objects.annotations(node)
        fences = (json.loads(text) for key, text in annotations.items() if key.startswith(marks.FENCE_PREFIX))
        if move["mark"]["run_id"] not in (fence["run_id"] for fence in fences) and move["phase"] == "stopping":
            yield Violation("I1", f"no fence kept the capacity of {objects.full_name(step.before)} as its job stopped")
