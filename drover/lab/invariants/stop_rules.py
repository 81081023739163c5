"""Invariant I1: which pods Drover may stop, and by what means."""

from collections.abc import Iterator

from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.invariants import exempt_pods
from drover.lab.invariants.capacity_rules import why_stop_is_premature
from drover.lab.invariants.cluster_state import ClusterState, claim_on, is_drover_pod, is_placeholder, read_mark, run_id
from drover.lab.invariants.evidence import AuditedWrite, ChangeStep, Violation
from drover.lab.invariants.failed_gpus import is_on_failed_gpu
from drover.lab.invariants.notices import is_notice_due, is_under_notice
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common.enums import Allow, Policy


def check_pod_stop(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    pod, write = step.before, step.write
    if not (write and write.removes):
        return
    if is_placeholder(pod):
        state.released[objects.labels(pod)[marks.PLACEHOLDER]] = pod, write.done_at
    if is_drover_pod(pod):
        return
    yield from _check_stop(state, pod, write)
    with_its_job = (state.job_move_of(pod) or {}).get("overrides_budgets")
    if not write.evicts and not (with_its_job or _may_override_pdbs(state, pod, write.done_at)):
        yield Violation("I1", f"{objects.full_name(pod)} was deleted, not evicted, without budget-override")


def check_job_suspension(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    if not step.write or step.before["spec"].get("suspend") or not step.after["spec"].get("suspend"):
        return
    pods = [pod for pod in state.live_pods_of(step.before) if objects.node_of(pod) and not state.job_move_of(pod)]
    job, now = objects.full_name(step.before), step.write.done_at
    hibernated = read_mark(step.after, marks.HIBERNATED) or {}
    nodes = filter(None, (state.node_of(pod) for pod in pods))
    holds = (hold for node in nodes for hold in read_mark(node, marks.HOLDS) or ())
    if hibernated and pods and run_id(hibernated) not in map(run_id, holds):
        yield Violation("I1", f"Job {job} was hibernated, though none of its nodes was to go")
    for pod in () if hibernated else pods:
        yield from _check_stop(state, pod, step.write)
    if not (hibernated.get("overrides_budgets") or any(_may_override_pdbs(state, pod, now) for pod in pods)):
        for pdb in state.all("poddisruptionbudgets"):
            if pdb_would_refuse(pdb, pods):
                yield Violation("I1", f"suspending Job {job} bypassed PDB {objects.name(pdb)}")


def check_preemption(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    def preempted(pod: Json) -> bool:
        return objects.condition(pod, "DisruptionTarget").get("reason") == "PreemptionByScheduler"

    if is_placeholder(step.after) or exempt_pods.is_expendable(state, step.after):
        return
    if preempted(step.after) and not preempted(step.before):
        graceful = (node for node in state.all("nodes") if claim_on(node).get("policy") == Policy.GRACEFUL)
        if nodes := ", ".join(map(objects.name, graceful)):
            yield Violation("I1", f"{objects.full_name(step.after)} was preempted during the graceful drain of {nodes}")


def _check_stop(state: ClusterState, pod: Json, write: AuditedWrite) -> Iterator[Violation]:
    if not state.job_move_of(pod) and (why := _why_wrong(state, pod, write.done_at)):
        yield Violation("I1", f"{objects.full_name(pod)} was stopped ({write}), but {why}")


def _why_wrong(state: ClusterState, pod: Json, now: float) -> str | None:
    node = objects.node_of(pod)
    if exempt_pods.yields_to_placeholder(state, pod) or _is_paused_for_a_reset(state, pod):
        return None
    if not (claim := claim_on(state.get("nodes", node))):
        return f"no operation had claimed {node}" if node else "it was on no node"
    if (objects.controller(pod) or {}).get("kind") == "DaemonSet":
        return "it is a DaemonSet's"
    if "kubernetes.io/config.mirror" in objects.annotations(pod):
        return "it is a mirror pod"
    if objects.finished(pod):
        # A pod that finishes during the drain may do so between Drover's last read and its request.
        earlier = state.at_claim[node][0].get("pods", objects.full_name(pod))
        return "it had finished" if earlier and objects.finished(earlier) else None
    if exempt_pods.is_node_helper(pod):
        return exempt_pods.why_still_needed(state, pod)
    if is_on_failed_gpu(state, pod) or is_notice_due(state, [pod], now):
        return None
    is_exempt = lab_marks.is_on(pod, lab_marks.JOB_ENDED) or exempt_pods.is_expendable(state, pod)
    if is_exempt or claim.get("policy") != Policy.GRACEFUL:
        return None
    return why_stop_is_premature(state, pod, claim.get("allow", []), now)


def _is_paused_for_a_reset(state: ClusterState, pod: Json) -> bool:
    """Return whether the node's recall has paused this DaemonSet pod, with a blocker that keeps its replacement away.

    A replacement that is still unbound may be deleted too.
    """
    owner, node = objects.controller(pod) or {}, objects.node_of(pod)
    if owner.get("kind") != "DaemonSet":
        return False
    if not node:
        return True
    found = state.get("nodes", node)
    recall = run_id(read_mark(found, marks.RECALL)) if found else None
    blockers = (other for other in state.pods_on(node) if objects.labels(other).get(marks.RESET_PAUSE) == owner["uid"])
    return bool(recall) and any(run_id(read_mark(blocker, marks.RESET_PAUSE)) == recall for blocker in blockers)


def _may_override_pdbs(state: ClusterState, pod: Json, now: float) -> bool:
    node = state.node_of(pod)
    allowed = Allow.BUDGET_OVERRIDE in claim_on(node).get("allow", [])
    return allowed and (not is_under_notice(node) or is_notice_due(state, [pod], now))


def pdb_would_refuse(pdb: Json, pods: list[Json]) -> bool:
    """Return whether the Eviction API would refuse to evict all the pods together."""
    covered = [pod for pod in pods if objects.pdb_covers(pdb, pod) and pod["status"].get("phase") != "Pending"]
    status = pdb.get("status", {})
    healthy = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    unready_go_free = healthy or pdb["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
    counted = sum(objects.is_ready(pod) or not unready_go_free for pod in covered)
    return bool(counted > status.get("disruptionsAllowed", 0))
