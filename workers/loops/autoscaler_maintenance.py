"""What the autoscaler does besides buying. Each step is safe to do twice, and writes only what has changed."""

import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial

from activities.autoscaling.provision import close_provision_record
from activities.common.dependencies import Dependencies
from drover.kube.events import publish_pod_warning
from drover.kube.kinds import NODES
from drover.model.autoscaling.payloads import AUTOSCALER_ACTOR
from drover.model.autoscaling.status import NodeTemplate
from drover.model.cluster.objects import Node
from drover.model.common.durations import format_age
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.common.requests import OperationRequest
from drover.model.common.temporal_names import RELEASE_NODE, operation_id
from drover.model.common.text import fingerprint
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group, GroupStatus
from drover.model.nodes.record import Entry, NodeRecord
from drover.model.nodes.requests import ReleaseRequest
from drover.plan.autoscaling.gpu_pool_sync import child_group_operations, refresh_machine_types
from drover.plan.autoscaling.node_templates import missing_labels, observe_template
from drover.plan.autoscaling.scale_down import IdlePlanInputs, IdleRelease, plan_idle_nodes
from drover.plan.autoscaling.scale_up import ScaleUpDecision
from drover.plan.autoscaling.scopes import AutoscalingScope, autoscaling_scopes
from drover.temporal.starting import start_workflow

MaintenanceTask = Callable[[], Awaitable[object]]
_WRITES_A_LOOK = 50  # of each kind
_CLAIMS_WITHIN = 10  # seconds from a release's start
_EVENTS_LAST = 1800  # a pod is told again before Kubernetes, after an hour, drops the Event
_FUTILE_FOR = timedelta(hours=1)
_FUTILE_KEPT = 200


class AutoscalerMaintenance:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._seemed_idle: set[str] = set()
        self._releasing: dict[tuple[str, int], float] = {}  # when each was started, by UID and attempt
        self._told: set[tuple[str, str, int]] = set()
        self._tidied_at = 0.0
        self._loaded: set[str] = set()

    def due_tasks(self, decision: ScaleUpDecision) -> list[MaintenanceTask]:
        deps = self._deps
        estates = autoscaling_scopes(deps.fleet, deps.settings.autoscaling)
        chores = [*self._label_nodes(estates), *self._note_likenesses(estates), *self._tell_pods(decision)]
        chores += self._watch_idle_nodes(estates, decision)
        if time.monotonic() >= self._tidied_at + deps.settings.cleanup_interval.total_seconds():
            self._tidied_at = time.monotonic()
            chores += [partial(self._tidy_purchases, it) for it in deps.fleet.groups if it.status.autoscaler.purchases]
            chores += [partial(self._keep_gpu_pool, each) for each in estates if each.owner.status.menu]
        unloaded = {it.account for each in estates if (it := each.owner.status.pool or each.owner.status.menu)}
        chores += [partial(self._load_sdk, account) for account in unloaded - self._loaded]
        return chores

    async def _load_sdk(self, account: str) -> None:
        """Its import takes seconds, for which the first pod should not wait."""
        self._loaded.add(account)
        await self._deps.clouds.choose_account(account).traits()

    def _label_nodes(self, estates: list[AutoscalingScope]) -> Iterable[MaintenanceTask]:
        """Those of an adopted pool join without the labels that pods choose by."""
        lacking = [each for estate in estates for each in missing_labels(self._deps.fleet, estate)]
        for node, labels in lacking[:_WRITES_A_LOOK]:
            patch = {"metadata": {"uid": node.uid, "labels": labels}}
            yield partial(self._deps.cache.client.patch, NODES.path_of(node), patch)

    def _note_likenesses(self, estates: list[AutoscalingScope]) -> Iterable[MaintenanceTask]:
        def note(seen: dict[str, NodeTemplate], _: Group, status: GroupStatus) -> None:
            status.autoscaler.likenesses = seen

        for estate in estates:
            known = estate.status.likenesses
            seen = {name: observe_template(group, estate.nodes[name]) for name, group in estate.groups.items()}
            if (kept := {name: it for name, new in seen.items() if (it := new or known.get(name))}) != known:
                yield partial(self._deps.groups.edit, estate.owner.ref, partial(note, kept))

    def _tell_pods(self, decision: ScaleUpDecision) -> Iterable[MaintenanceTask]:
        period = int(time.time() // _EVENTS_LAST)
        due = {(pod.uid, why, period): pod for why, pods in decision.unschedulable for pod in pods}
        self._told &= due.keys()
        for key in [key for key in due if key not in self._told][:_WRITES_A_LOOK]:
            self._told.add(key)
            yield partial(publish_pod_warning, self._deps.cache.client, due[key], "NoGroupFits", key[1], str(period))

    def _watch_idle_nodes(
        self, estates: list[AutoscalingScope], decision: ScaleUpDecision
    ) -> Iterable[MaintenanceTask]:
        deps, now = self._deps, datetime.now(UTC)
        idle = {node.uid for node in deps.fleet.nodes if node.record.idle_since}
        self._releasing = {key: at for key, at in self._releasing.items() if key[0] in idle}
        starting = {uid for (uid, _), at in self._releasing.items() if time.monotonic() < at + _CLAIMS_WITHIN}
        terms = IdlePlanInputs(now, deps.settings.budget, decision.pending_by_node, starting, self._releasing)
        plan = plan_idle_nodes(deps.fleet, estates, terms)
        # A node between two pods is not worth two writes.
        still = [node for node in plan.newly_idle if node.uid in self._seemed_idle]
        self._seemed_idle = {node.uid for node in plan.newly_idle}
        yield from (partial(self._mark, node, now) for node in still[:_WRITES_A_LOOK])
        yield from (partial(self._mark, node, None) for node in plan.no_longer_idle)
        yield from (partial(self._release, each) for each in plan.releases)
        untold = [
            (idle, why) for idle, why in plan.kept_for_local_data if not idle.node.record.has_entry(_kept_key(why))
        ]
        yield from (partial(self._tell_of_data, idle, why) for idle, why in untold[:_WRITES_A_LOOK])
        for estate in estates:
            if origins := plan.futile.get(estate.owner.name):
                yield partial(deps.groups.edit, estate.owner.ref, partial(_note_futile, origins, now))

    async def _mark(self, node: Node, since: datetime | None) -> None:
        def write(_: Node, record: NodeRecord) -> None:
            record.idle_since = since and (record.idle_since or since)

        await self._deps.nodes.edit_unless_gone(node.ref, write)

    async def _release(self, release: IdleRelease) -> None:
        node = release.node
        assert node.record.idle_since
        if await self._deps.halt.read_cached():
            return
        request = ReleaseRequest(
            node=node.name,
            uid=node.uid,
            idle_only=True,
            automatic=True,
            surge=False,
            down_to=release.group.spec.min_nodes,
            reason=f"Idle for {format_age(release.idle_for)}",
        )
        key = f"{node.name}-{node.record.idle_since.timestamp():.0f}-{release.attempt}"
        await self._start(RELEASE_NODE, "release-idle", key, request)
        self._releasing[node.uid, release.attempt] = time.monotonic()

    async def _tell_of_data(self, idle: IdleRelease, why: Blocker) -> None:
        """Tell people, once, that an idle node is still paid for because only they may give its data up."""
        node, moment = idle.node, datetime.now(UTC)
        message = Message(
            key=f"{node.uid}-{_kept_key(why)}",
            topic=NotificationTopic.NEEDS_PERSON,
            at=moment,
            title=f"{node.name} is idle, and is kept for its local data",
            cause=why.cause,
            way_out=f"`drover release {node.name}` gives its machine up. {why.way_out}",
            node=node.name,
            group=idle.group.name,
        )
        await self._deps.notifier.notify(message)
        entry = Entry(key=_kept_key(why), at=moment, action="needs-person", detail=why.cause, by=AUTOSCALER_ACTOR)
        await self._deps.nodes.edit_unless_gone(node.ref, lambda _, record: record.add_entry(entry))

    async def _tidy_purchases(self, owner: Group) -> None:
        """Those whose workflow was terminated, or never started."""
        liveness = self._deps.liveness
        for purchase in owner.status.autoscaler.purchases:
            if await liveness.is_closed(purchase.decided_by) and not await liveness.is_running(purchase.id):
                await close_provision_record(self._deps, owner.ref, purchase.id)

    async def _keep_gpu_pool(self, estate: AutoscalingScope) -> None:
        deps, owner, menu = self._deps, estate.owner, estate.owner.status.menu
        assert menu
        hour = int(time.time() // 3600)  # what fails is tried again in the next
        for runbook, verb, key, request in [] if await deps.halt.read_cached() else child_group_operations(estate):
            await self._start(runbook, verb, f"{key}-{hour}", request)
        if datetime.now(UTC) >= menu.read_at + deps.settings.catalog_max_age and not owner.status.deletion:
            catalog = await deps.clouds.choose_account(menu.account).catalog(menu.region)

            def renew(group: Group, status: GroupStatus) -> None:
                if status.menu and status.applied and status.menu.read_at < catalog.read_at:
                    status.menu = refresh_machine_types(status.menu, status.applied, catalog)

            await deps.groups.edit(owner.ref, renew)

    async def _start(self, runbook: str, verb: str, key: str, request: OperationRequest) -> None:
        queue, request.by = self._deps.settings.task_queue, AUTOSCALER_ACTOR
        summary = f"{request.subject}: {request.reason}"
        await start_workflow(self._deps.temporal, queue, runbook, operation_id(queue, verb, key), request, summary)


def _kept_key(why: Blocker) -> str:
    return f"kept-{fingerprint(why.cause)}"


def _note_futile(origins: set[str], now: datetime, _: Group, status: GroupStatus) -> None:
    running = {origin: until for origin, until in status.autoscaler.futile.items() if until > now}
    added = dict.fromkeys(sorted(origins - running.keys()), now + _FUTILE_FOR)
    status.autoscaler.futile = dict([*running.items(), *added.items()][-_FUTILE_KEPT:])
