"""I1 and I6, for a job that moves as one. It is judged as a whole, when its record says that it is to stop."""

import json
from collections.abc import Iterator

from drover.lab.invariants import group_rules, stop_rules
from drover.lab.invariants.capacity_rules import has_reserved_capacity
from drover.lab.invariants.cluster_state import ClusterState, claim_on, is_live, job_move_in, run_id
from drover.lab.invariants.evidence import ChangeStep, Violation
from drover.lab.invariants.failed_gpus import is_on_failed_gpu
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common.enums import Allow

_WITHOUT_ROOM = {Allow.NO_ROOM, Allow.LOCAL_DATA, Allow.BARE_PODS}


def check_job_move(world: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    move = job_move_in(step.after)
    if not (step.write and move.get("ranks") and not job_move_in(step.before).get("ranks")):
        return
    name, now = move["job"]["name"], step.write.done_at
    listed = {rank["uid"] for rank in move["ranks"]}
    ranks = [pod for pod in world.all("pods") if objects.uid(pod) in listed and is_live(pod)]
    nodes = {objects.node_of(pod): world.get("nodes", objects.node_of(pod)) for pod in ranks}
    driver = next((node for node in nodes.values() if run_id(claim_on(node)) == move["driver"]["run_id"]), None)
    if driver is None:
        yield Violation("I1", f"{name} was stopped by an operation that had claimed none of its nodes")
        return
    yield from group_rules.check_has_slot(world, driver, f"{name} was stopped")
    stricken = any(is_on_failed_gpu(world, pod) for pod in ranks)
    due = stop_rules.is_notice_due(world, ranks, now)
    if not (stricken or due or _WITHOUT_ROOM & {*claim_on(driver).get("allow", ())}):
        # A node that is claimed in the very instant of the stop gets its room before the job starts.
        for pod in (pod for pod in ranks if objects.node_of(pod) in move.get("leaving", ())):
            permitted = Allow.NO_ROOM in claim_on(nodes[objects.node_of(pod)]).get("allow", ())
            if not (permitted or has_reserved_capacity(world, pod, now)):
                yield Violation("I1", f"{name} was stopped with no room kept for {objects.full_name(pod)}")
    if objects.name(driver) not in move.get("leaving", ()):
        yield Violation("I1", f"{name} was stopped, but not to leave {objects.name(driver)}")
    if not any(Allow.BUDGET_OVERRIDE in claim_on(node).get("allow", ()) for node in nodes.values()):
        for budget in world.all("poddisruptionbudgets"):
            if stop_rules.pdb_would_refuse(budget, ranks) or move.get("overrides_budgets"):
                yield Violation("I1", f"stopping {name} went round budget {objects.name(budget)}")


def check_rank_stop(world: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    """By Drover or, at its word, by the job's controller."""
    if not (is_live(step.before) and (step.change.deleted or objects.terminating(step.after))):
        return
    move, node = world.job_move_of(step.before), world.get("nodes", objects.node_of(step.before))
    if move and node and objects.name(node) not in move["leaving"] and not move["job"].get("ends"):
        fences = (
            json.loads(text) for key, text in objects.annotations(node).items() if key.startswith(marks.FENCE_PREFIX)
        )
        if move["mark"]["run_id"] not in (fence["run_id"] for fence in fences) and move["phase"] == "stopping":
            yield Violation("I1", f"nothing kept the room of {objects.full_name(step.before)} as its job stopped")
