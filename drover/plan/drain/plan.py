"""Plans a drain: how each pod leaves, where it is likely to go, and all that stands in the way."""

from collections import Counter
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
from drover.plan.drain.pdbs import add_pdb_descriptions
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
    """Plans that are given one `room` each take from what those before them left."""
    return _Planner(fleet, inputs, simulator).plan()


class _Planner:
    def __init__(self, fleet: Fleet, inputs: PlanInputs, simulator: SchedulingSimulator | None) -> None:
        self._fleet = fleet
        self._inputs = inputs
        self._plan = Plan(node=inputs.node, policy=inputs.policy)
        self._closed = {inputs.node, *inputs.alongside, *inputs.ahead}
        self._simulator = simulator or SchedulingSimulator(fleet, self._closed)
        self._choices: dict[str, list[str]] = {}
        self._placed: dict[str, str] = {}  # by UID, the pods whose room has been counted
        self._ranks: dict[str, Move | None] = {}

    def plan(self) -> Plan:
        fleet, inputs, plan = self._fleet, self._inputs, self._plan
        self._count_drains_ahead()
        pods = _hardest_first([pod for pod in fleet.pods.where(node=inputs.node) if pod.uid not in inputs.planned])
        running = [
            pod for pod in pods if not (self._why_staying(pod) or self._why_leaving(pod, fleet.workload_of(pod)))
        ]
        self._ranks = JobPlanner(fleet, inputs, self._simulator, self._placed, plan).plan_moves(running)
        moves = [self._move(pod) for pod in pods]
        if inputs.notice or inputs.failed_gpu_only:
            plan.blockers.clear()
        else:
            self._order_waves(pods, moves)
        if (node := fleet.nodes.get(inputs.node)) and not node.ready and fleet.pods_to_drain(node.name):
            plan.warnings.append(Caution(message=f"{node.name} is not Ready: its pods may never finish stopping"))
        for pod, move in sorted(zip(pods, moves, strict=True), key=lambda pair: pair[0].key):
            plan.pods.append(move)
            move.cutover = (
                None if inputs.brief else plan_cutover(fleet, inputs, pod, move, self._stopping_with(pod, move))
            )
            said = () if inputs.brief else move_warnings(fleet, self._simulator, inputs, pod, move)
            plan.warnings += [Caution(pod=pod.key, message=text) for text in said]
        for pod, move in zip(pods, moves, strict=True):
            if move.method in (Method.LABEL, Method.PLACEHOLDER, Method.EVICT) and not move.stricken:
                add_pre_stop_waits(plan, inputs, pod.key, [pod])
            if move.method in (Method.LABEL, Method.PLACEHOLDER, Method.EVICT) and may_serve_its_node(pod):
                move.last = move.outlives = True
        if not inputs.brief:
            add_pdb_descriptions(fleet, plan, zip(pods, moves, strict=True))
        plan.blockers.sort(key=lambda blocker: blocker.pod)
        return plan

    def _move(self, pod: Pod) -> Move:
        workload = self._fleet.workload_of(pod)
        move = Move(pod=pod.key, uid=pod.uid, workload=str(workload or ""), gpus=pod.gpus, method=Method.EVICT)
        move.was_ready, move.may_return = pod.would_be_ready, bool(workload) and tolerates_drain(pod)
        if why := self._why_staying(pod):
            move.method, move.why = Method.STAYS, why
        elif with_its_job := self._ranks.get(pod.uid):
            return with_its_job
        elif why := self._why_leaving(pod, workload):
            move.method, move.why = Method.LEAVING, why
        elif pod.key in self._inputs.failed_gpu_pods and (eviction := self._eviction_of_stricken(pod, workload, move)):
            return eviction
        elif self._inputs.failed_gpu_only:
            move.method, move.why = Method.STAYS, "its drain is blocked"
        elif self._inputs.notice:
            self._choose_under_notice(pod, workload, move)
        else:
            found = self._choose_method(pod, workload, move)
            if all(self._inputs.permits(blocker) for blocker in found):
                together = len(self._pods_of_job(pod, workload)) if move.suspend else 1
                found += blockers.for_pdbs(self._fleet, pod, move, together)
            move.allowed = sorted(
                {blockers.PERMISSION_FOR_CODE[each.code] for each in found if self._inputs.permits(each)}
            )
            move.leaves_host_paths = Allow.LOCAL_DATA in move.allowed and not local_data.node_local_claims(
                self._fleet, pod
            )
            move.last = bool(set(move.allowed) - {Allow.BUDGET_OVERRIDE}) or runs_drover(pod, self._inputs.own_pod)
            if standing := [blocker for blocker in found if not self._inputs.permits(blocker)]:
                move.method, move.why, move.destination = Method.BLOCKED, standing[0].code, None
                self._plan.blockers += standing
        return move

    def _eviction_of_stricken(self, pod: Pod, workload: Workload | None, move: Move) -> Move | None:
        """None where it would leave data behind, or its budget would never let it go without a replacement."""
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
            if eviction.suspend and any(
                each.key not in self._inputs.failed_gpu_pods for each in self._pods_of_job(pod, workload)
            ):
                return None
        return None if any(blockers.for_pdbs(self._fleet, pod, eviction, 1)) else eviction

    def _choose_under_notice(self, pod: Pod, workload: Workload | None, move: Move) -> None:
        """A pod with no room waits for some. Any other that cannot move runs for as long as it may."""
        found = self._choose_method(pod, workload, move)
        if pod.uid in self._ranks:
            move.method, move.why, move.destination = Method.EVICT, Code.MULTI_NODE_JOB, None
        elif workload and [each.code for each in found] == [Code.NO_ROOM]:
            why = self._why_no_surge(pod, workload)
            move.method, move.why = Method.PLACEHOLDER if why else Method.LABEL, why
        elif found:
            move.method, move.why, move.destination = Method.EVICT, found[0].code, None
        self._plan.warnings += [Caution(pod=pod.key, message=f"stops at the deadline: {each.cause}") for each in found]
        move.last = runs_drover(pod, self._inputs.own_pod)

    def _why_staying(self, pod: Pod) -> str:
        if pod.is_per_node and not pod.stay_reason:
            return f"{pod.owner_kind}, one for each node"
        return self._fleet.why_pod_stays(pod)

    def _why_no_surge(self, pod: Pod, workload: Workload) -> str:
        return why_no_surge(self._fleet, pod, workload) or self._inputs.no_surge.get(workload.uid, "")

    def _why_no_successor(self, pod: Pod) -> str:
        """Say why nothing needs to run in the pod's place, or nothing."""
        if pod.is_helper:
            return "it tests this node" if pod.validation else f"{pod.owner_kind}, which serves this node's pods"
        seen = job_of(self._fleet, pod) if self._inputs.jobs else None
        job = self._inputs.jobs.get(seen.name) if seen else None
        return f"{job.name} has ended" if job and job.ended else ""

    def _why_leaving(self, pod: Pod, workload: Workload | None) -> str:
        namespace = self._fleet.namespaces.get(pod.namespace)
        if not pod.live or pod.uid in self._inputs.gone:
            return "terminating"
        if namespace and namespace.terminating:
            return "its namespace is terminating"
        if pod.reservation or pod.pull:
            return "another drain's own pod, which that drain will remove"
        unwanted = workload and workload.replicas == 0 and not pod.detached
        return "its owner would not replace it" if unwanted and self._inputs.policy is Policy.GRACEFUL else ""

    def _choose_method(self, pod: Pod, workload: Workload | None, move: Move) -> list[Blocker]:
        """Fills in the move, and returns what is against it, permitted or not."""
        fleet, inputs = self._fleet, self._inputs
        graceful, essential = inputs.policy is Policy.GRACEFUL, runs_drover(pod, inputs.own_pod)
        if why := self._why_no_successor(pod):
            move.why, move.was_ready = why, False
            return [] if pod.is_helper else list(blockers.for_any_pod(fleet, pod))
        found = list(
            blockers.for_single_pod(fleet, pod, workload) if graceful else local_data.pod_data_blockers(fleet, pod)
        )
        if workload:
            move.headcount = replica_baseline(fleet, pod, workload)
            move.suspend = graceful and stops_by_suspending(fleet, pod, workload)
            if workload.pinned_to == pod.node or (workload.uid in inputs.returning and tolerates_drain(pod)):
                return [*found, blockers.pod_returns(pod, workload)]
        tied = bool(local_data.node_local_claims(fleet, pod))
        lets_it_move = (*blockers.OPT_OUT_CODES, Code.LOCAL_DATA)
        if not workload or tied or any(blocker.code not in lets_it_move for blocker in found):
            return [*found, blockers.worker_stranded(pod, "it cannot be moved")] if essential else found
        if not graceful and not essential:
            return found
        if is_expendable(fleet, pod):
            move.why = f"its priority of {pod.needs.priority} makes it expendable"
            return found
        refusal = inputs.refused_creates.get(workload.uid)
        if refusal and not (refusal.only_beside_the_old_pod and self._why_no_surge(pod, workload)):
            return [*found, (blockers.worker_stranded if essential else blockers.create_refused)(pod, refusal.message)]
        if not pod.detached and (over := why_claims_exceed_quota(fleet, pod)) and not self._why_no_surge(pod, workload):
            return [*found, (blockers.worker_stranded if essential else blockers.create_refused)(pod, over)]
        if pod.placed_by_kueue and workload.selected_host:  # then its host was not Kueue's choice
            selector = {**pod.needs.node_selector, HOSTNAME: workload.selected_host}
            pod = replace(pod, needs=replace(pod.needs, node_selector=selector))
        fit, why = self._find_room(pod, workload)
        if not fit.nodes:
            return [*found, (blockers.worker_stranded if essential else blockers.no_capacity)(pod, fit.failure_reason)]
        if graceful and (takers := self._simulator.monitoring_only_candidates(pod)):
            return [*found, blockers.monitoring_only_capacity(pod, takers)]
        if graceful:
            move.method, move.why = Method.PLACEHOLDER if why else Method.LABEL, why
            move.destination, self._choices[pod.uid] = fit.nodes[0], fit.nodes
            move.spare = fit.nodes[1 : MAX_SPARE_NODES + 2] if why else []
        return found

    def _find_room(self, pod: Pod, workload: Workload) -> tuple[FitResult, str]:
        """Takes room for the pod. Also says why its replacement cannot start beside it, if it cannot."""
        why = self._why_no_surge(pod, workload)
        fit = self._simulator.find_nodes(pod, surge=not why)
        if not fit.nodes and not why and not has_unknown_claims(self._fleet, pod) and not pod.detached:
            why, fit = (
                f"its replacement fits only once it is gone ({fit.failure_reason})",
                self._simulator.find_nodes(pod, surge=False),
            )
        if fit.nodes:
            self._simulator.place(pod, fit.nodes[0], surge=not why)
            self._placed[pod.uid] = fit.nodes[0]
        return fit, why

    def _stopping_with(self, pod: Pod, move: Move) -> list[Pod]:
        if move.method is Method.JOB:
            return [rank for job in self._plan.jobs if job.name == move.workload for rank in ranks_of(self._fleet, job)]
        return self._pods_of_job(pod, self._fleet.workload_of(pod)) if move.suspend else [pod]

    def _pods_of_job(self, pod: Pod, job: Workload | None) -> list[Pod]:
        return [peer for peer in self._fleet.pods_of(job.uid) if peer.ready] if job else [pod]

    def _count_drains_ahead(self) -> None:
        """Their pods are placed first, so that no free GPU is counted twice."""
        homeless = self._place_others()
        if homeless and self._inputs.node not in self._inputs.alongside and Allow.NO_ROOM not in self._inputs.allow:
            without_this_node, self._simulator = (
                self._simulator,
                SchedulingSimulator(self._fleet, self._closed - {self._inputs.node}),
            )
            placed = self._placed
            if len(self._place_others()) < len(homeless):
                cause = f"The drain of {homeless[0].node} counts on this node's room for {homeless[0].key}."
                way_out = "Wait for that drain, add room, or pass --allow no-room."
                self._plan.blockers.append(Blocker(code=Code.NO_ROOM, cause=cause, way_out=way_out))
            self._simulator, self._placed = without_this_node, placed

    def _place_others(self) -> list[Pod]:
        """Returns those that fit nowhere."""
        fleet, inputs = self._fleet, self._inputs
        reservations = [pod.reservation for pod in fleet.marked_pods if pod.reservation and pod.live]
        reserved = {each.uid: each.node for each in reservations if each.node not in self._closed}
        self._placed = dict(reserved)
        others = [pod for node in inputs.ahead if node != inputs.node for pod in fleet.pods_to_drain(node)]
        others += [pod for pod in fleet.pods_to_drain(inputs.node) if pod.uid in inputs.planned]
        replacements_counted: Counter[str] = Counter()
        homeless = []
        for pod in _hardest_first(others):
            workload = fleet.workload_of(pod)
            # Their successors are made only once they have stopped, and may have no placeholder by then.
            awaits_room = pod.live or (workload and workload.kind in ("StatefulSet", "Job"))
            if not workload or not awaits_room or pod.uid in reserved or pod.uid in inputs.gone:
                continue
            if pod.is_helper or pod.is_per_node or is_expendable(fleet, pod):
                continue
            if pod.detached:
                replacements_counted[workload.uid] += 1
                unplaced = ReplicaCount.from_fleet(fleet, pod.detached.headcount, inputs.now).short_of_bound
                if replacements_counted[workload.uid] > unplaced:
                    continue
            if not self._find_room(pod, workload)[0].nodes:
                homeless.append(pod)
        return homeless

    def _order_waves(self, pods: list[Pod], moves: list[Move]) -> None:
        """The scheduler, not we, places a Deployment's replacement, and a small one can spoil a large one's only room.

        So a pod whose room is at risk goes in an early wave, with those of its shape; the rest go together, last.
        """
        surging = [(pod, move) for pod, move in zip(pods, moves, strict=True) if move.method is Method.LABEL]
        demand: Counter[str] = Counter()
        arriving: dict[str, Counter[str]] = {}
        for pod, move in surging:
            demand.update(pod.needs.requests)
            arriving.setdefault(move.destination or "", Counter()).update(pod.needs.requests)

        by_requests_alone = not any(needs_devices(self._fleet, pod) for pod, _ in surging)

        def could_hold_all(node: str) -> bool:
            return by_requests_alone and not insufficient_resource(
                demand, self._simulator.free_capacity(node) + arriving.get(node, Counter())
            )

        shapes: dict[object, int] = {}
        for pod, move in surging:
            if any(could_hold_all(node) for node in self._choices[pod.uid]):
                move.wave = len(surging)
            else:
                move.wave = shapes.setdefault((_size(pod), _pickiness(pod)), len(shapes))


def _hardest_first(pods: list[Pod]) -> list[Pod]:
    """Pods that follow another's place come after it."""
    ranked = sorted(pods, key=lambda pod: pod.key)
    return sorted(ranked, key=lambda pod: (not pod.needs.affinity, _pickiness(pod), _size(pod)), reverse=True)


def _size(pod: Pod) -> tuple[int, int, int]:
    return pod.gpus, pod.needs.requests.get("memory", 0), pod.needs.requests.get("cpu", 0)


def _pickiness(pod: Pod) -> int:
    return len(pod.needs.node_selector) + bool(pod.needs.node_affinity) + bool(pod.needs.volume_claims)
