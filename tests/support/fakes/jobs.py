"""In-memory Indexed Jobs, with a controller and a scheduler that act at once. The real planners move the jobs."""

from dataclasses import replace
from datetime import UTC, datetime

from drover.model.cluster.objects import JobFacts, OwnerRef
from drover.model.common import marks
from drover.model.common.enums import Policy
from drover.model.jobs.moves import JobOwnerState, JobRecord, SuspendState
from drover.model.nodes.record import Claim, Operation
from drover.plan.drain import actions
from drover.plan.drain.context import RunningDrain
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.drain.reconcile import reconcile_drain
from drover.plan.jobs.restart import JobMoveTiming, reconcile_job_restart
from tests.support.fakes.fleet import GPU, NOW, Fleet, node, pod, workload_with_pods


class FakeJobs:
    """A cluster whose nodes are n0, n1 and so on. Each job is given as the nodes of its ranks."""

    def __init__(self, nodes, gpus, pod_fields=None, **jobs):
        self.fleet, self.now = Fleet(node(f"n{number}") for number in range(nodes)), NOW
        self.drains, self.done, self.suspended = [], [], set()
        self.pods_linger = False
        self._jobs, self._gpus, self._made = jobs, gpus, 0
        for name, on in jobs.items():
            shape = {"gpus": gpus, "running": True, **_membership(name), **(pod_fields or {})}
            job, *pods = workload_with_pods("Job", name, on, {"job": JobFacts(indexed=True)}, **shape)
            self.fleet.workloads.put(job)
            for rank in pods:
                self.fleet.pods.put(rank)

    def drain(self, name, failed_gpu_pods=(), **options):
        """Return the drain's plan, and start the drain if the plan has no blocker."""
        plan = plan_drain(self.fleet, PlanInputs(node=name, now=self.now, failed_gpu_pods=failed_gpu_pods, **options))
        if not plan.blockers:
            operation = Operation(type="DrainNode", workflow_id=name, run_id=name)
            self.change(
                name,
                True,
                claim=Claim(
                    operation=operation,
                    since=datetime.now(UTC),
                    policy=Policy.GRACEFUL,
                    stricken=failed_gpu_pods,
                    **options,
                ),
            )
            self.drains.append(
                RunningDrain(operation=operation, node=name, moves=plan.moves, jobs=plan.jobs, started=self.now)
            )
        return plan

    def change(self, name, cordoned=None, **record):
        found = self.fleet.nodes.get(name)
        cordoned = found.cordoned if cordoned is None else cordoned
        self.fleet.nodes.put(replace(found, cordoned=cordoned, record=found.record.model_copy(update=record)))

    def run(self, seconds, step=1):
        for _ in range(0, seconds, step):
            for drain in list(self.drains):
                owners = {record.move.mark.key: self._state(record.move) for record in self.fleet.job_records}
                progress = reconcile_drain(self.fleet, drain, {}, self.now, owners)
                self._apply_all(progress)
                if progress.is_idle and not progress.unplanned_pods:
                    self.drains.remove(drain)
                    self.change(drain.node, claim=None)
                elif progress.unplanned_pods:
                    late = plan_drain(
                        self.fleet, PlanInputs(node=drain.node, planned={move.uid for move in drain.moves})
                    )
                    more = {"moves": [*drain.moves, *late.moves], "jobs": [*drain.jobs, *late.jobs]}
                    self.drains[self.drains.index(drain)] = replace(drain, **more)
            for record in [stored for stored in self.fleet.job_records if not stored.move.driver]:
                reconcile_job_restart(
                    planned := actions.NextActions(),
                    self.fleet,
                    record,
                    self._state(record.move),
                    JobMoveTiming(self.now, 120, 7200),
                )
                self._apply_all(planned)
            self._schedule()
            self.now += step

    def nodes_of(self, job):
        return sorted(rank.node for rank in self.fleet.pods_of(job))

    def times(self, kind, test=bool):
        """Return when actions of this kind were carried out, in seconds from the start."""
        return [at for at, action in self.done if isinstance(action, kind) and test(action)]

    def stops(self, job):
        return self.times(actions.SetSuspended, lambda action: action.mark and action.suspend_field.uid == job)

    def _state(self, move):
        stopped = {switch.uid: switch.uid in self.suspended for switch in move.job.switches}
        return JobOwnerState(
            suspend_states={uid: SuspendState(1, is_stopped, is_stopped) for uid, is_stopped in stopped.items()}
        )

    def _apply_all(self, planned):
        for action in planned.actions:
            self.done.append((self.now - NOW, action))
            self._apply(action)

    def _apply(self, action):
        pods = self.fleet.pods
        match action:
            case actions.WriteJobMove(_, _, move) | actions.FinishJobMove(_, _, move) if move:
                self.fleet.job_records.put(JobRecord(name=move.name, uid=move.name, move=move))
            case actions.FinishJobMove(record):
                self.fleet.job_records.remove(record.key)
            case actions.CreatePlaceholder(rank, mark):
                pods.put(pod(f"room-{rank.uid}", mark.node, rank.gpus, reservation=mark, admitted=True))
            case actions.DeleteOwnPod(placeholder):
                pods.remove(placeholder.uid)
            case actions.PullImages(rank, name):
                self.fleet.nodes.put(replace(self.fleet.nodes.get(name), images=frozenset(rank.images)))
            case actions.Stop(checkpoint_requests=asks, commit=commit):
                for ask in asks:
                    pods.put(replace(ask.pod, checkpoint_request=ask.request, checkpoint_confirmed=ask.request.id))
                if not asks:
                    self._apply(commit)
            case actions.SetFence(name, mark, up):
                others = [fence for fence in self.fleet.nodes.get(name).record.fences if fence != mark]
                self.change(name, fences=[*others, mark] if up else others)
            case actions.AddTolerations(replacement, taints):
                tolerations = [*replacement.needs.tolerations, *({**taint, "operator": "Exists"} for taint in taints)]
                pods.put(replace(replacement, needs=replace(replacement.needs, tolerations=tolerations)))
            case actions.SetSuspended(switch, _, mark) if mark:
                self.suspended.add(switch.uid)
            case actions.SetSuspended(switch):
                self.suspended.remove(switch.uid)
                for _ in self._jobs[switch.uid]:
                    self._made += 1
                    owner = OwnerRef("Job", switch.name, switch.uid, "batch")
                    shape = {"owner": owner, "ready_since": None, "created": self.now, **_membership(switch.uid)}
                    pods.put(pod(f"new-{self._made}", "", self._gpus, **shape))

    def _schedule(self):
        for current in list(self.fleet.pods):
            if current.owner and current.owner.uid in self.suspended:
                self.fleet.pods.put(replace(current, stop_by=current.stop_by or self.now + 30))
                if not self.pods_linger:
                    self.fleet.pods.remove(current.uid)
            elif not current.node and (
                name := next(
                    (candidate.name for candidate in self.fleet.nodes if self._can_place(candidate, current)), None
                )
            ):
                self.fleet.pods.put(replace(current, node=name, ready_since=self.now))

    def _can_place(self, candidate, waiting):
        tolerated = {toleration["key"] for toleration in waiting.needs.tolerations}
        fenced = any(marks.FENCE_PREFIX + fence.key not in tolerated for fence in candidate.record.fences)
        return not (candidate.cordoned or fenced) and self.fleet.requested_on(candidate.name)[GPU] + waiting.gpus <= 8


def _membership(job):
    """Return the fields that keep the pods one job, even if all its ranks come to share a node."""
    return {"labels": {marks.JOB: job}, "gang": job}
