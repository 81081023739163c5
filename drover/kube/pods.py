"""The writes that move pods. Each identifies its pod by UID, and is safe to repeat."""

import asyncio
import time
from collections.abc import Sequence
from typing import cast

from drover.kube.cache import ClusterCache
from drover.kube.client import ApiError, Json, PatchType, ignore_status
from drover.kube.drain.image_pullers import puller_manifest
from drover.kube.drain.placeholder_claims import placeholder_claim_manifests, with_placeholder_owner
from drover.kube.drain.placeholders import MANAGED_BY_LABELS, placeholder_manifest
from drover.kube.jobs.suspend import JobSuspender
from drover.kube.kinds import JOBS, NAMESPACES, PODS, RESOURCE_CLAIMS, Item, ResourceKind
from drover.model.cluster.objects import OwnerRef, Pod, Term, Workload
from drover.model.common import marks
from drover.model.common.temporal_names import ASSIST_DRAIN
from drover.model.drain.pod_marks import (
    DetachedMark,
    HandoverMark,
    OperationMark,
    PullMark,
    ReservationMark,
    SurplusMark,
)
from drover.model.nodes.record import Operation
from drover.plan.jobs.discovery import suspend_field_of

_DELETE_ME_FIRST = "-1000"


class PodOperations:
    def __init__(self, cache: ClusterCache, namespace: str, placeholder_image: str) -> None:
        self._cache = cache
        self._client = cache.client
        self._namespace = namespace
        self._image = placeholder_image
        self._suspender = JobSuspender(cache.client)

    async def reread(self, pod: Pod) -> Pod | None:
        """Read the pod from the server. Return None if it is gone, or another pod has taken its name."""
        found = await self._cache.read(PODS, pod.namespace, pod.name)
        if found is None or found.uid != pod.uid:
            self._cache.forget(PODS, pod)
            return None
        return found

    async def read_workload_pods(self, workload: Workload, hash_label: str) -> list[Pod]:
        """Return at least the workload's pods, and those that have been detached from it."""
        wanted = (workload.selector or {}).get("matchLabels") or {}
        selector = {"matchLabels": {key: value for key, value in wanted.items() if key != hash_label}}
        return await self._cache.read_pods(workload.namespace, labelSelector=_selector_text(selector))

    async def read_matching(self, namespace: str, selectors: Sequence[Term]) -> list[Pod]:
        """Return at least the pods that any of the selectors match."""
        texts = set(map(_selector_text, selectors))
        lists = await asyncio.gather(*(self._cache.read_pods(namespace, labelSelector=text) for text in texts))
        return [pod for pods in lists for pod in pods]

    async def read_placeholders(self) -> None:
        await self._cache.read_pods(self._namespace, labelSelector=_selector_text({"matchLabels": MANAGED_BY_LABELS}))

    async def detach(self, pod: Pod, mark: DetachedMark, deployment: Workload) -> None:
        """Take the pod out of its ReplicaSet. Its Deployment or Rollout owns it, so deleting that still deletes it."""
        owner = deployment.owner if mark.owner_uid else None
        owner = owner or OwnerRef("Deployment", deployment.name, deployment.uid, "apps", "v1")
        ref = {"apiVersion": f"{owner.group}/{owner.version}", "kind": owner.kind, "name": owner.name, "uid": owner.uid}
        refs: list[Json] = [ref]
        # A second `kubectl drain` would refuse a pod that has no controller. A PDB would count a Rollout's twice.
        if mark.operation.type == ASSIST_DRAIN and not mark.owner_uid:
            refs = [{"$patch": "delete", "uid": mark.replica_set_uid}, {**ref, "controller": True}]
        annotations = {marks.DETACHED: mark.model_dump_json()}
        await self._patch(pod, labels={mark.label: None}, annotations=annotations, ownerReferences=refs)

    async def reattach(self, pod: Pod) -> None:
        """Let the ReplicaSet adopt the pod, which it does only if the pod has no controller."""
        mark = cast(DetachedMark, pod.detached)
        ref = {"uid": mark.owner_uid or mark.headcount.workload_uid, "controller": None}
        await self._patch(pod, labels={pod.hash_label: mark.template_hash}, ownerReferences=[ref])

    async def mark_surplus(self, pod: Pod, operation: Operation) -> None:
        mark = SurplusMark(operation=operation, deletion_cost=pod.deletion_cost).model_dump_json()
        await self._patch(pod, annotations={marks.SURPLUS: mark, marks.DELETION_COST: _DELETE_ME_FIRST})

    async def unmark(self, pod: Pod, mark: str) -> None:
        meta: Json = {"annotations": {mark: None}}
        if mark == marks.SURPLUS and pod.surplus:
            meta["annotations"][marks.DELETION_COST] = pod.surplus.deletion_cost
        if mark == marks.CHECKPOINT_REQUESTED:
            meta["annotations"][marks.CHECKPOINT_CONFIRMED] = None
        if mark == marks.DETACHED and pod.detached and pod.owner:
            owner_uid = pod.detached.owner_uid or pod.detached.headcount.workload_uid
            meta["ownerReferences"] = [{"$patch": "delete", "uid": owner_uid}]
        await self._patch(pod, **meta)

    async def create_placeholder(self, pod: Pod, reservation: ReservationMark, attempt: int) -> None:
        claims = placeholder_claim_manifests(self._cache.fleet, pod, reservation, attempt)
        manifest = placeholder_manifest(pod, reservation, attempt, self._image, claims)
        if placeholder := await self._create_pod(self._namespace, manifest):
            for claim in claims.values():
                await self._create(RESOURCE_CLAIMS, self._namespace, with_placeholder_owner(placeholder, claim))

    async def create_image_puller(self, pod: Pod, node: str, mark: PullMark) -> None:
        manifest = puller_manifest(pod, node, mark, self._namespace)
        await self._create_pod(manifest["metadata"]["namespace"], manifest)

    async def annotate(self, pod: Pod, key: str, value: str, *, this_version: bool = False) -> bool:
        """Set an annotation. With `this_version`, return False instead if the pod has changed since it was read."""
        precondition = {"resourceVersion": str(pod.version)} if this_version else {}
        with ignore_status(409):
            await self._patch(pod, annotations={key: value}, **precondition)
            return True
        return False

    async def _create_pod(self, namespace: str, manifest: Json) -> Pod | None:
        """Name the namespace as the controller, because `kubectl drain` refuses a node with a pod that has none."""
        if found := self._cache.fleet.namespaces.get(namespace) or await self._cache.read(NAMESPACES, "", namespace):
            owner = {"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": found.uid, "controller": True}
            manifest["metadata"]["ownerReferences"] = [owner]
        return await self._create(PODS, namespace, manifest)

    async def _create(self, kind: ResourceKind[Item], namespace: str, manifest: Json) -> Item | None:
        with ignore_status(409):
            return self._cache.update_from(kind, await self._client.create(kind.path(namespace), manifest))
        return await self._cache.read(kind, namespace, manifest["metadata"]["name"])

    async def delete_placeholder(self, placeholder: Pod) -> None:
        await self._client.delete(PODS.path_of(placeholder), uid=placeholder.uid, grace=0)
        self._cache.forget(PODS, placeholder)

    async def add_tolerations(
        self, pending: Pod, taints: Sequence[Term], handover: HandoverMark | None = None, *, bound: bool = False
    ) -> bool:
        """Add tolerations to a pod that is still pending, unless it may be `bound`. Return False if it no longer is."""
        while (pod := await self.reread(pending)) and pod.live and (bound or not pod.node):
            added = list(map(_toleration_for, taints))
            tolerations = [*pod.needs.tolerations, *(new for new in added if new not in pod.needs.tolerations)]
            annotations = {marks.HANDOVER: handover.model_dump_json()} if handover else {}
            meta = {"uid": pod.uid, "resourceVersion": str(pod.version), "annotations": annotations}
            with ignore_status(404, 409):
                await self._cache.patch(PODS, pod, {"metadata": meta, "spec": {"tolerations": tolerations}})
                return True
        return False

    async def evict(self, pod: Pod, *, dry_run: bool = False, this_version: bool = False) -> None:
        """Evict the pod with its own grace period. Raise `ApiError` only if it still exists and is not terminating.

        With `this_version`, a pod that has changed since it was read is left running, and read again.
        """
        preconditions = {"uid": pod.uid, **({"resourceVersion": str(pod.version)} if this_version else {})}
        options = {"preconditions": preconditions, **({"dryRun": ["All"]} if dry_run else {})}
        meta = {"name": pod.name, "namespace": pod.namespace, "annotations": {marks.OWN_EVICTION: "true"}}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": meta, "deleteOptions": options}
        params = {"dryRun": "All"} if dry_run else {}
        asked_at = time.monotonic()
        try:
            await self._client.create(f"{PODS.path_of(pod)}/eviction", eviction, **params)
        except ApiError as error:
            # The server checks the PDB before the UID, so any refusal may be about another pod of the same name.
            if (found := await self.reread(pod)) and found.live and not (this_version and error.status == 409):
                raise
        else:
            if not dry_run:
                self._cache.record_evicted(pod, asked_at)

    async def delete(self, pod: Pod) -> None:
        await self._client.delete(PODS.path_of(pod), uid=pod.uid)
        self._cache.record_terminating(pod)

    async def suspend_job(self, job: Workload, operation: Operation) -> None:
        mark = OperationMark(operation=operation).model_dump_json()
        await self._remember_job(job, await self._suspender.suspend(suspend_field_of(job), job.version, mark))

    async def resume_job(self, job: Workload) -> None:
        await self._remember_job(job, await self._suspender.resume(suspend_field_of(job), job.version))

    async def _remember_job(self, job: Workload, answer: Json | None) -> None:
        if answer:
            self._cache.update_from(JOBS, answer)
        else:
            await self._cache.read(JOBS, job.namespace, job.name)

    async def _patch(self, pod: Pod, **meta: object) -> None:
        try:
            await self._cache.patch(PODS, pod, {"metadata": {"uid": pod.uid, **meta}}, PatchType.STRATEGIC)
        except ApiError:
            if await self.reread(pod):
                raise


def _toleration_for(taint: Term) -> Term:
    match = {"operator": "Equal", "value": taint["value"]} if taint.get("value") else {"operator": "Exists"}
    return {"key": taint["key"], **match, "effect": taint["effect"]}


def _selector_text(selector: Term) -> str:
    """Format only the `matchLabels`. The caller filters the pods that this selects by the whole selector."""
    return ",".join(f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items())
