"""Reads and changes Drover's record on a Node. Every write is a compare-and-set on the Node's UID and version."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from weakref import WeakValueDictionary

from pydantic_core import to_json

from drover.kube.cache import ClusterCache
from drover.kube.client import Json, PatchType, ignore_status
from drover.kube.cluster_api import sync_remediation_veto
from drover.kube.decode.nodes import RECORD_ANNOTATIONS
from drover.kube.events import publish_events
from drover.kube.kinds import NODES
from drover.kube.snapshot import select_nodes, unknown_node_error
from drover.model.cluster.objects import Labels, Node, Term
from drover.model.common import marks
from drover.model.common.enums import Stage
from drover.model.common.errors import Code, DroverError
from drover.model.nodes.record import Entry, NodeRecord, NodeRef
from drover.plan.nodes import start_up_taint
from drover.plan.nodes.cordon import conditions_are_stale, resumable_holds, veto_annotation_changes, wanted_conditions
from drover.plan.nodes.fences import fence_taint
from drover.plan.recovery.removed_marks import restore_removed_marks

RecordChange = Callable[[Node, NodeRecord], None]

_CONDITION_REASONS = {
    (marks.DRAIN_IN_PROGRESS, True): "MovingPods",
    (marks.DRAIN_IN_PROGRESS, False): "NoDrainRunning",
    (marks.DRAINED, True): "PodsGoneAndVolumesDetached",
    (marks.DRAINED, False): "NotDrained",
}


def require_same_node(node: Node | None, ref: NodeRef) -> Node:
    if node is None:
        raise DroverError(Code.NODE_GONE, f"{ref.name} has left the cluster.")
    if not node.matches_ref(ref):
        raise DroverError(Code.NODE_GONE, f"{ref.name} is now another machine, which was left untouched.")
    if node.unreadable:
        cause = f"The annotation {node.unreadable} on {node.name} is damaged, or a newer Drover wrote it."
        way_out = f"If it is damaged, correct it or remove it: `kubectl annotate node {node.name} {node.unreadable}-`."
        raise DroverError(Code.RECORD_UNREADABLE, cause, way_out)
    return node


class NodeStore:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._client = cache.client
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, node: Node) -> asyncio.Lock:
        """Return a lock for the node, for tasks of this worker that would otherwise send the same write at once."""
        return self._locks.setdefault(node.uid, asyncio.Lock())

    async def read_by_name(self, name: str) -> Node:
        if node := await self._cache.read(NODES, "", name):
            return require_same_node(node, node.ref)
        raise unknown_node_error(name, [node.name for node in self._cache.fleet.nodes])

    async def read_by_selector(self, selector: str) -> list[Node]:
        return [self._cache.update_from(NODES, item) for item in await select_nodes(self._client, selector)]

    async def read(self, ref: NodeRef) -> Node:
        return require_same_node(await self._cache.read(NODES, "", ref.name), ref)

    async def edit(self, ref: NodeRef, change: RecordChange, *, seen: Node | None = None) -> Node:
        """Apply `change` to a copy of the record and store it. The cordon, taints, conditions and Events follow.

        Passing `seen` saves the first read. It may be stale, so pass it only with a `change` that never raises.
        """
        while True:
            unconfirmed, seen = seen, None
            node = require_same_node(unconfirmed, ref) if unconfirmed else await self.read(ref)
            record = _changed(node, change)
            patch = _patch_for(node, record)
            edited = None
            with ignore_status(404, 409):
                edited = await self._cache.patch(NODES, node, patch) if patch else node
            if edited is None:
                await asyncio.sleep(random.uniform(0, 0.05))
                continue
            if edited is unconfirmed:  # Nothing was written, so nothing has shown that `seen` is current.
                continue
            new_entries = [entry for entry in record.history if not node.record.has_entry(entry.key)]
            await asyncio.gather(self._publish_conditions(edited), publish_events(self._client, edited, new_entries))
            if edited.cluster_api_machine and edited.record.vetoes_autoscalers != node.record.vetoes_autoscalers:
                with suppress(DroverError):  # The periodic clean-up tries again, and logs any failure.
                    await sync_remediation_veto(self._client, edited)
            return edited

    async def edit_unless_gone(self, ref: NodeRef, change: RecordChange) -> Node | None:
        try:
            return await self.edit(ref, change)
        except DroverError as error:
            if error.code is not Code.NODE_GONE:
                raise
            return None

    async def edit_or_preview(self, ref: NodeRef, change: RecordChange, *, dry_run: bool) -> tuple[Node, NodeRecord]:
        """Return the current node and its record after `change`. A dry run stores nothing."""
        if dry_run:
            node = await self.read(ref)
            return node, _changed(node, change)
        node = await self.edit(ref, change)
        return node, node.record

    async def set_labels_and_taints(self, seen: Node, desired: Callable[[Node], tuple[Labels, list[Term]]]) -> None:
        """Give the node the labels and taints that `desired` returns for it, unless the node has gone."""
        while (node := await self._cache.read(NODES, "", seen.name)) and node.uid == seen.uid:
            labels, taints = desired(node)
            changed = dict.fromkeys(node.labels.keys() - labels.keys()) | dict(labels.items() - node.labels.items())
            spec = {} if taints == list(node.taints) else {"taints": taints}
            meta = {**_preconditions(node), "labels": changed}
            with ignore_status(404, 409):
                if changed or spec:
                    await self._cache.patch(NODES, node, {"metadata": meta, "spec": spec})
                return

    async def _publish_conditions(self, node: Node) -> None:
        while conditions_are_stale(node):
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            message = f"By {node.record.claim.operation}" if node.record.claim else ""
            conditions = [
                {"type": name, "status": str(value), "reason": _CONDITION_REASONS[name, value], "message": message}
                | {"lastTransitionTime": now, "lastHeartbeatTime": now}
                for name, value in wanted_conditions(node.record).items()
                if node.conditions.get(name) != value
            ]
            body = {"metadata": _preconditions(node), "status": {"conditions": conditions}}
            with ignore_status(404, 409):
                written = await self._client.patch(f"{NODES.path_of(node)}/status", body, PatchType.STRATEGIC)
                self._cache.update_from(NODES, written)
                return
            node = await self.read(node.ref)


def _preconditions(node: Node) -> Json:
    return {"uid": node.uid, "resourceVersion": str(node.version)}


def _patch_for(node: Node, record: NodeRecord) -> Json | None:
    """Return the patch that stores the record and the cordon, taints and labels that follow from it, if any differ."""
    before, after = _annotations(node.record), _annotations(record)
    annotations: Json = {key: after.get(key) for key in {*before, *after} if before.get(key) != after.get(key)}
    annotations |= veto_annotation_changes(node, record)
    spec: Json = {}
    if record.holds and not node.cordoned:
        spec["unschedulable"], annotations[marks.OUR_CORDON] = True, "true"
    elif not record.holds and (node.record.holds or node.cordon_is_ours):
        annotations[marks.OUR_CORDON] = None
        if node.cordoned and node.cordon_is_ours:
            spec["unschedulable"] = None
    ours = [fence_taint(fence, node.name) for fence in record.fences]
    if record.claim:
        ours.append({"key": marks.DRAINING_TAINT, "effect": "NoSchedule"})
    if record.claim and record.claim.out_of_service:
        ours.append(marks.OUT_OF_SERVICE_TAINT)
    if spec.get("unschedulable"):  # Otherwise the node controller adds it, in a write that conflicts with our next.
        ours.append({"key": marks.CORDON_TAINT, "effect": "NoSchedule"})
    if {taint["key"] for taint in ours} != {taint["key"] for taint in node.taints if _is_ours(taint)}:
        others = [taint for taint in node.taints if not _is_ours(taint)]
        taken = {(taint["key"], taint["effect"]) for taint in others}
        spec["taints"] = others + [taint for taint in ours if (taint["key"], taint["effect"]) not in taken]
    stage = node.labels.get(marks.STAGE, Stage.PRODUCTION)
    labels: dict[str, str] = {marks.STAGE: record.stage} if stage != record.stage else {}
    if (taints := start_up_taint.desired_taints(node, record, spec.get("taints", node.taints))) is not None:
        spec["taints"], labels[marks.ARRIVED] = taints, "true"
    if not (annotations or spec or labels):
        return None
    return {"metadata": {**_preconditions(node), "labels": labels, "annotations": annotations}, "spec": spec}


def _changed(node: Node, change: RecordChange) -> NodeRecord:
    record = node.record.model_copy(deep=True)
    restore_removed_marks(node, record, datetime.now(UTC))
    _honour_uncordon(node, record)
    change(node, record)
    if record.claim and record.intent != node.record.intent:
        record.claim.intent = record.intent
    return record


def _honour_uncordon(node: Node, record: NodeRecord) -> None:
    """Treat `kubectl uncordon` of Drover's cordon as `resume`. It does not end a recall, so that cordon returns."""
    if node.cordon_is_ours and not node.cordoned and (lifted := resumable_holds(record)):
        record.holds = [hold for hold in record.holds if hold not in lifted]
        detail = f"Someone uncordoned the node, which ends its {' and '.join(hold.kind for hold in lifted)}"
        record.add_entry(Entry(key=f"uncordoned-{node.version}", at=datetime.now(UTC), action="resumed", detail=detail))


def _annotations(record: NodeRecord) -> dict[str, str]:
    values = {name: getattr(record, field) for field, name in RECORD_ANNOTATIONS.items()}
    values |= {marks.FENCE_PREFIX + fence.key: fence for fence in record.fences}
    values[marks.PROTECTION] = record.protected
    return {name: to_json(value).decode() for name, value in values.items() if value}


def _is_ours(taint: Term) -> bool:
    key = taint["key"]
    out_of_service = all(taint.get(name) == value for name, value in marks.OUT_OF_SERVICE_TAINT.items())
    return out_of_service or key == marks.DRAINING_TAINT or key.startswith(marks.FENCE_PREFIX)
