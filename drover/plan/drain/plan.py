"""Plans a drain: how each pod leaves, where it is likely to go, and what blocks the drain."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod, Workload
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code
from drover.model.common.marks import HOSTNAME
from drover.model.drain.plan import Blocker, Caution, Method, Move, Plan
from drover.plan.cutover.plan import plan_cutover
from drover.plan.drain import blockers
from drover.plan.drain.expendable import is_expendable
from drover.plan.drain.image_prepull import MAX_SPARE_NODES
from drover.plan.drain.methods import may_serve_its_node, runs_drover, stops_by_suspending, why_no_surge
from drover.plan.drain.pdbs import add_pdb_descriptions, pdb_blockers
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.drain.replica_counts import ReplicaCount, replica_baseline
from drover.plan.drain.warnings import add_pre_stop_waits, move_warnings
from drover.plan.jobs.discovery import job_of, ranks_of
from drover.plan.jobs.plan import JobPlanner
from drover.plan.nodes import local_data
from drover.plan.scheduling.device_capacity import has_unknown_claims, needs_devices, why_claims_exceed_quota
from drover.plan.scheduling.predicates import tolerates_drain
from drover.plan.scheduling.simulator import FitResult, SchedulingSimulator, insufficient_resource


def plan_drain(fleet: Fleet, inputs: PlanInputs, simulator: SchedulingSimulator | None = None) -> Plan:
    """Plan one node's drain. Plans that share a `simulator` each use the capacity that the earlier ones left."""
    return _Planner(fleet, inputs, simulator).plan()


def book_drains_ahead(fleet: Fleet, inputs: PlanInputs, simulator: SchedulingSimulator) -> None:
    """Take from the simulator the capacity that the drains of `inputs.ahead` need."""
    _Planner(fleet, inputs, simulator).place_others()


class _Planner:
    def __init__(self, fleet: Fleet, inputs: PlanInputs, simulator: SchedulingSimulator | None) -> None:
        self._fleet = fleet
        self._inputs = inputs
        self._plan = Plan(node=inputs.node, policy=inputs.policy)
        self._closed = {inputs.node, *inputs.alongside, *inputs.ahead}
        self._simulator = simulator or SchedulingSimulator(fleet, self._closed)
        self._chosen = None if inputs.only is None else _with_their_jobs(fleet, inputs.only)
        self._candidate_nodes: dict[str, list[str]] = {}  # by pod UID
        self._placed: dict[str, str] = {}  # by pod UID, the node whose capacity the simulator has taken for the pod
        self._rank_moves: dict[str, Move | None] = {}  # by pod UID, for the pods of multi-node jobs

    def plan(self) -> Plan:
        fleet, inputs, plan = self._fleet, self._inputs, self._plan
        self._count_drains_ahead()
        pods = _hardest_first([pod for pod in fleet.pods.where(node=inputs.node) if pod.uid not in inputs.planned])
        staying_or_leaving = {pod.uid for pod in pods if self._why_staying(pod) or self._why_leaving(pod)}
        running = [pod for pod in pods if pod.uid not in staying_or_leaving]
        self._rank_moves = JobPlanner(fleet, inputs, self._simulator, self._placed, plan).plan_moves(running)
        moves = [(pod, self._plan_move(pod)) for pod in pods]
        if inputs.notice or inputs.failed_gpu_only:
            plan.blockers.clear()
        else:
            self._order_waves(moves)
        if (node := fleet.nodes.get(inputs.node)) and not node.ready and fleet.pods_to_drain(node.name):
            plan.warnings.append(Caution(message=f"{node.name} is not Ready: its pods may never finish stopping"))
        for pod, move in sorted(moves, key=lambda pair: pair[0].key):
            plan.pods.append(move)
            if not inputs.brief and (self._chosen is None or pod.uid in self._chosen):
                move.cutover = plan_cutover(fleet, inputs, pod, move, self._stopping_with(pod, move))
                warnings = move_warnings(fleet, self._simulator, inputs, pod, move)
                plan.warnings += [Caution(pod=pod.key, message=text) for text in warnings]
        for pod, move in moves:
            if move.will_stop and move.method is not Method.JOB:
                if not move.stricken:
                    add_pre_stop_waits(plan, inputs, pod.key, [pod])
                if may_serve_its_node(pod):
                    move.last = move.outlives = True
        if not inputs.brief:
            add_pdb_descriptions(fleet, plan, moves)
        plan.blockers.sort(key=lambda blocker: blocker.pod)
        return plan

    def _plan_move(self, pod: Pod) -> Move:
        workload = self._fleet.workload_of(pod)
        move = Move(pod=pod.key, uid=pod.uid, workload=str(workload or ""), gpus=pod.gpus, method=Method.EVICT)
        move.was_ready, move.may_return = pod.would_be_ready, bool(workload) and tolerates_drain(pod)
        if why := self._why_staying(pod):
            move.method, move.why = Method.STAYS, why
        elif rank_move := self._rank_moves.get(pod.uid):
            return rank_move
        elif why := self._why_leaving(pod):
            move.method, move.why = Method.LEAVING, why
        elif pod.key in self._inputs.failed_gpu_pods and (eviction := self._failed_gpu_eviction(pod, workload, move)):
            return eviction
        elif self._inputs.failed_gpu_only:
            move.method, move.why = Method.STAYS, "its drain is blocked"
        elif self._inputs.notice:
            self._choose_under_notice(pod, workload, move)
        else:
            self._apply_permissions(pod, workload, move, self._choose_method(pod, workload, move))
        return move

    def _apply_permissions(self, pod: Pod, workload: Workload | None, move: Move, found: list[Blocker]) -> None:
        """Check the pod's PDBs, record the permissions that the move uses, and block it if any blocker remains."""
        fleet, permits = self._fleet, self._inputs.permits
        if all(map(permits, found)):
            found += pdb_blockers(fleet, pod, move, len(self._stopping_with(pod, move)))
        move.allowed = sorted({blockers.PERMISSION_FOR_CODE[blocker.code] for blocker in found if permits(blocker)})
        move.leaves_host_paths = Allow.LOCAL_DATA in move.allowed and not local_data.node_local_claims(fleet, pod)
        move.last = bool(set(move.allowed) - {Allow.BUDGET_OVERRIDE}) or self._is_essential(pod)
        if remaining := [blocker for blocker in found if not permits(blocker)]:
            move.method, move.why, move.destination = Method.BLOCKED, remaining[0].code, None
            self._plan.blockers += remaining

    def _failed_gpu_eviction(self, pod: Pod, workload: Workload | None, move: Move) -> Move | None:
        """Plan to evict a pod whose GPU has failed. Return None if that would lose data, or its PDB never allows it."""
        if pod.is_helper:  # pods on a healthy GPU may depend on it
            return None
        if pod.busy or pod.owner_kind.stop_loses:  # it has work that the failure of one GPU has not ended
            return None
        eviction = move.model_copy(update={"why": "its GPU has failed", "stricken": True})
        if data := next(local_data.pod_data_blockers(self._fleet, pod), None):
            if not self._inputs.permits(data):
                return None
            eviction.allowed = [Allow.LOCAL_DATA]
        if workload:
            eviction.headcount = replica_baseline(self._fleet, pod, workload)
            eviction.suspend = stops_by_suspending(self._fleet, pod, workload)
            suspended = self._stopping_with(pod, eviction)
            if any(peer.key not in self._inputs.failed_gpu_pods for peer in suspended):
                return None
        return None if any(pdb_blockers(self._fleet, pod, eviction, 1)) else eviction

    def _choose_under_notice(self, pod: Pod, workload: Workload | None, move: Move) -> None:
        """Let a pod that fits nowhere wait for capacity. Any other blocked pod runs until the cloud's deadline."""
        found = self._choose_method(pod, workload, move)
        if pod.uid in self._rank_moves:
            move.method, move.why, move.destination = Method.EVICT, Code.MULTI_NODE_JOB, None
        elif workload and [blocker.code for blocker in found] == [Code.NO_ROOM]:
            why = self._why_no_surge(pod, workload)
            move.method, move.why = Method.PLACEHOLDER if why else Method.LABEL, why
        elif found:
            move.method, move.why, move.destination = Method.EVICT, found[0].code, None
        for blocker in found:
            self._plan.warnings.append(Caution(pod=pod.key, message=f"stops at the deadline: {blocker.cause}"))
        move.last = self._is_essential(pod)

    def _choose_method(self, pod: Pod, workload: Workload | None, move: Move) -> list[Blocker]:
        """Fill in the move, which starts as an eviction. Return the pod's blockers, including the permitted ones."""
        fleet, graceful = self._fleet, self._inputs.policy is Policy.GRACEFUL
        if why := self._why_no_replacement(pod):
            move.why, move.was_ready = why, False
            return [] if pod.is_helper else list(blockers.for_any_pod(fleet, pod))
        checks = blockers.for_single_pod(fleet, pod, workload) if graceful else local_data.pod_data_blockers(fleet, pod)
        found = list(checks)
        if workload:
            move.headcount = replica_baseline(fleet, pod, workload) if self._inputs.counts_replicas else None
            move.suspend = graceful and stops_by_suspending(fleet, pod, workload)
            if workload.pinned_to == pod.node or (workload.uid in self._inputs.returning and tolerates_drain(pod)):
                return [*found, blockers.pod_returns(pod, workload)]
        could_run_elsewhere = all(blocker.code in (*blockers.OPT_OUT_CODES, Code.LOCAL_DATA) for blocker in found)
        if not (workload and could_run_elsewhere) or local_data.node_local_claims(fleet, pod):
            return [*found, blockers.worker_stranded(pod, "it cannot be moved")] if self._is_essential(pod) else found
        if not graceful and not self._is_essential(pod):
            return found
        if is_expendable(fleet, pod):
            move.why = f"its priority of {pod.needs.priority} makes it expendable"
        elif blocker := self._place_replacement(pod, workload, move):
            found.append(blocker)
        return found

    def _place_replacement(self, pod: Pod, workload: Workload, move: Move) -> Blocker | None:
        """Choose the replacement's node and the method, or return the reason why no replacement could start."""
        essential = self._is_essential(pod)
        if refusal := self._why_create_fails(pod, workload):
            return blockers.worker_stranded(pod, refusal) if essential else blockers.create_refused(pod, refusal)
        if pod.placed_by_kueue and workload.selected_host:  # the workload chose this host, and Kueue did not
            selector = {**pod.needs.node_selector, HOSTNAME: workload.selected_host}
            pod = replace(pod, needs=replace(pod.needs, node_selector=selector))
        fit, why_no_surge = self._take_capacity(pod, workload)
        if not fit.nodes:
            return (blockers.worker_stranded if essential else blockers.no_capacity)(pod, fit.failure_reason)
        if self._inputs.policy is not Policy.GRACEFUL:  # an eviction only checks that an essential pod fits
            return None
        if monitored := self._simulator.monitoring_only_candidates(pod):
            return blockers.monitoring_only_capacity(pod, monitored)
        move.method, move.why = Method.PLACEHOLDER if why_no_surge else Method.LABEL, why_no_surge
        move.destination, self._candidate_nodes[pod.uid] = fit.nodes[0], fit.nodes
        move.spare = fit.nodes[1 : MAX_SPARE_NODES + 2] if why_no_surge else []
        return None

    def _take_capacity(self, pod: Pod, workload: Workload) -> tuple[FitResult, str]:
        """Place the replacement in the simulator. Also return why it cannot start beside the old pod, if it cannot."""
        why = self._why_no_surge(pod, workload)
        fit = self._simulator.find_nodes(pod, surge=not why)
        if not fit.nodes and not why and not has_unknown_claims(self._fleet, pod) and not pod.detached:
            why = f"its replacement fits only once it is gone ({fit.failure_reason})"
            fit = self._simulator.find_nodes(pod, surge=False)
        if fit.nodes:
            self._simulator.place(pod, fit.nodes[0], surge=not why)
            self._placed[pod.uid] = fit.nodes[0]
        return fit, why

    def _is_essential(self, pod: Pod) -> bool:
        return runs_drover(pod, self._inputs.own_pod)

    def _why_staying(self, pod: Pod) -> str:
        if self._chosen is not None and pod.uid not in self._chosen:
            return "it was not chosen to move"
        if pod.is_per_node and not pod.stay_reason:
            return f"{pod.owner_kind}, one for each node"
        return self._fleet.why_pod_stays(pod)

    def _why_leaving(self, pod: Pod) -> str:
        namespace, workload = self._fleet.namespaces.get(pod.namespace), self._fleet.workload_of(pod)
        if not pod.live or pod.uid in self._inputs.gone:
            return "terminating"
        if namespace and namespace.terminating:
            return "its namespace is terminating"
        if pod.reservation or pod.pull:
            return "another drain's own pod, which that drain will remove"
        unwanted = workload and workload.replicas == 0 and not pod.detached
        return "its owner would not replace it" if unwanted and self._inputs.policy is Policy.GRACEFUL else ""

    def _why_no_surge(self, pod: Pod, workload: Workload) -> str:
        return why_no_surge(self._fleet, pod, workload) or self._inputs.no_surge.get(workload.uid, "")

    def _why_no_replacement(self, pod: Pod) -> str:
        if pod.is_helper:
            return "it tests this node" if pod.validation else f"{pod.owner_kind}, which serves this node's pods"
        return f"{job.name} has ended" if (job := self._inputs.ended_job_of(self._fleet, pod)) else ""

    def _why_create_fails(self, pod: Pod, workload: Workload) -> str:
        """Say why admission would refuse the replacement. A full quota matters only if both pods run at once."""
        refusal, runs_twice = self._inputs.refused_creates.get(workload.uid), not self._why_no_surge(pod, workload)
        if refusal and (runs_twice or not refusal.only_beside_the_old_pod):
            return refusal.message
        return why_claims_exceed_quota(self._fleet, pod) if runs_twice and not pod.detached else ""

    def _stopping_with(self, pod: Pod, move: Move) -> list[Pod]:
        if move.method is Method.JOB:
            return [rank for job in self._plan.jobs if job.name == move.workload for rank in ranks_of(self._fleet, job)]
        job = self._fleet.workload_of(pod) if move.suspend else None
        return [peer for peer in self._fleet.pods_of(job.uid) if peer.ready] if job else [pod]

    def _count_drains_ahead(self) -> None:
        """Place the pods of earlier drains first, so that no free GPU is counted twice."""
        unplaced, inputs = self.place_others(), self._inputs
        if not unplaced or inputs.node in inputs.alongside or Allow.NO_ROOM in inputs.allow:
            return
        without_this_node = self._simulator, self._placed
        self._simulator = SchedulingSimulator(self._fleet, self._closed - {inputs.node})
        if len(self.place_others()) < len(unplaced):
            cause = f"The drain of {unplaced[0].node} counts on this node's free capacity for {unplaced[0].key}."
            way_out = "Wait for that drain, add capacity, or pass --allow no-room."
            self._plan.blockers.append(Blocker(code=Code.NO_ROOM, cause=cause, way_out=way_out))
        self._simulator, self._placed = without_this_node

    def place_others(self) -> list[Pod]:
        """Place the pods that are already being moved, and return the ones that fit nowhere."""
        fleet, inputs = self._fleet, self._inputs
        reservations = [pod.reservation for pod in fleet.marked_pods if pod.reservation and pod.live]
        reserved = {mark.uid: mark.node for mark in reservations if mark.node not in self._closed}
        self._placed = dict(reserved)
        others = [pod for node in inputs.ahead if node != inputs.node for pod in _pods_leaving(fleet, inputs, node)]
        others += [pod for pod in fleet.pods_to_drain(inputs.node) if pod.uid in inputs.planned]
        replacements_counted: Counter[str] = Counter()
        unplaced = []
        for pod in _hardest_first(others):
            workload = fleet.workload_of(pod)
            # A StatefulSet or Job creates a replacement only after the pod has stopped, perhaps with no placeholder.
            needs_capacity = pod.live or (workload and workload.kind in ("StatefulSet", "Job"))
            if not workload or not needs_capacity or pod.uid in reserved or pod.uid in inputs.gone:
                continue
            if pod.is_helper or pod.is_per_node or is_expendable(fleet, pod):
                continue
            if pod.detached:
                replacements_counted[workload.uid] += 1
                unbound = ReplicaCount.from_fleet(fleet, pod.detached.headcount, inputs.now).short_of_bound
                if replacements_counted[workload.uid] > unbound:
                    continue
            if not self._take_capacity(pod, workload)[0].nodes:
                unplaced.append(pod)
        return unplaced

    def _order_waves(self, moves: list[tuple[Pod, Move]]) -> None:
        """Order the `label` moves, because the scheduler could put a small pod in the only place for a large one.

        A pod whose capacity is at risk goes in an early wave, with the pods of its shape. The rest go together, last.
        """
        surging = [(pod, move) for pod, move in moves if move.method is Method.LABEL]
        demand: Counter[str] = Counter()
        arriving: dict[str, Counter[str]] = {}
        for pod, move in surging:
            demand.update(pod.needs.requests)
            arriving.setdefault(move.destination or "", Counter()).update(pod.needs.requests)
        by_requests_alone = not any(needs_devices(self._fleet, pod) for pod, _ in surging)

        def could_hold_all(node: str) -> bool:
            free = self._simulator.free_capacity(node) + arriving.get(node, Counter())
            return by_requests_alone and not insufficient_resource(demand, free)

        shapes: dict[object, int] = {}
        for pod, move in surging:
            if any(could_hold_all(node) for node in self._candidate_nodes[pod.uid]):
                move.wave = len(surging)
            else:
                move.wave = shapes.setdefault((_size(pod), _constraint_count(pod)), len(shapes))


def _with_their_jobs(fleet: Fleet, uids: Collection[str]) -> set[str]:
    """Add the other ranks of each pod's multi-node job, because they all stop together."""
    jobs = {job.name: job for uid in uids if (pod := fleet.pods.get(uid)) and (job := job_of(fleet, pod))}
    return {*uids, *(rank.uid for job in jobs.values() for rank in ranks_of(fleet, job))}


def _pods_leaving(fleet: Fleet, inputs: PlanInputs, name: str) -> list[Pod]:
    """Return the pods that the node's drain moves, which may be only some of them."""
    claim = node.record.claim if (node := fleet.nodes.get(name)) else None
    only = claim.only if claim else inputs.only_ahead.get(name)  # A drain books before it claims.
    return [pod for pod in fleet.pods_to_drain(name) if only is None or pod.uid in only]


def _hardest_first(pods: list[Pod]) -> list[Pod]:
    """Sort the most constrained and largest pods first. Pods with pod affinity go after the pods they may follow."""
    ranked = sorted(pods, key=lambda pod: pod.key)
    return sorted(ranked, key=lambda pod: (not pod.needs.affinity, _constraint_count(pod), _size(pod)), reverse=True)


def _size(pod: Pod) -> tuple[int, int, int]:
    return pod.gpus, pod.needs.requests.get("memory", 0), pod.needs.requests.get("cpu", 0)


def _constraint_count(pod: Pod) -> int:
    return len(pod.needs.node_selector) + bool(pod.needs.node_affinity) + bool(pod.needs.volume_claims)
