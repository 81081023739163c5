"""A NodeClaim's life: launch, registration, initialization and termination."""

import time

from drover.kube.client import Json
from drover.lab.clouds.fake_api import CLUSTER
from drover.lab.clouds.models import FakeMachine, FakePool
from drover.lab.kube import objects
from drover.lab.owners import controller
from drover.lab.owners.controller import StandIn, finalizers, is_true, seconds_since, taints
from drover.lab.owners.karpenter import api
from drover.lab.owners.karpenter.offerings import Offering, amounts, offerings_for, tolerates
from drover.lab.owners.karpenter.state import KarpenterState, forbids_disruption
from drover.model.groups.abilities import POOL_PREFIXES, Backend

_STARTING_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", api.UNREGISTERED_TAINT["key"])
_CRITICAL = ("system-cluster-critical", "system-node-critical")
_STUCK_SECONDS = 60  # A pod that has been terminating for this long past its grace period is not waited for.


class ClaimLifecycle:
    def __init__(self, stand_in: StandIn, state: KarpenterState) -> None:
        self._stand_in = stand_in
        self._state = state
        self._view = state.view
        self._launched: dict[str, tuple[FakeMachine, Offering]] = {}  # by claim UID, until its status says so

    async def reconcile(self, claim: Json) -> None:
        node = self._state.node_of(claim)
        if objects.terminating(claim):
            await self._finalize(claim, node)
            return
        if api.FINALIZER not in finalizers(claim):
            await self._view.patch(claim, metadata={"finalizers": [*finalizers(claim), api.FINALIZER]})
        if not is_true(claim, "Launched"):
            await self._launch(claim)
        elif not is_true(claim, "Registered"):
            await self._register(claim, node)
        elif self._has_lost_its_machine(claim, node) or self._has_expired(claim):
            await self._view.delete(claim)
        elif not is_true(claim, "Initialized"):
            await self._initialize(claim, node)

    async def _launch(self, claim: Json) -> None:
        if not (launched := self._launched.get(objects.uid(claim)) or self._create_instance(claim)):
            pool = objects.labels(claim).get(api.NODE_POOL, "")
            self._state.short_until[pool] = time.time() + self._state.settings.unavailable
            await self._report_shortage(claim)
            await self._view.delete(claim)
            return
        instance, offering = self._launched[objects.uid(claim)] = launched
        await self._view.patch(claim, metadata={"labels": offering.labels})
        resources = {"capacity": offering.capacity, "allocatable": offering.capacity}
        await self._view.set_status(claim, providerID=instance.provider_id, **resources)
        await self._view.set_condition(claim, "Registered", None, "NodeNotFound")
        await self._view.set_condition(claim, "Initialized", None, "AwaitingReconciliation")
        await self._view.set_condition(claim, "Ready", None, "ReconcilingDependents")
        await self._view.set_condition(claim, "Launched", True)
        del self._launched[objects.uid(claim)]

    def _create_instance(self, claim: Json) -> tuple[FakeMachine, Offering] | None:
        """Launch the cheapest instance that is in stock. A NodePool's limits are not looked at here."""
        cloud, pool_name = self._stand_in.cloud, objects.labels(claim).get(api.NODE_POOL, "")
        name = POOL_PREFIXES[Backend.KARPENTER] + pool_name
        pool = cloud.model.owned_pools.get(name) or cloud.model.add_pool(
            FakePool(name=name, zones=[*cloud.api.zones], offers=[], node_prefix=pool_name, owner=Backend.KARPENTER)
        )
        for offering in offerings_for(cloud.api, claim) if claim["spec"]["nodeClassRef"] == api.NODE_CLASS else ():
            if isinstance(instance := cloud.model.launch(pool, offering.offer, offering.zone, ""), FakeMachine):
                instance.labels |= offering.labels
                instance.taints = [*_taints_of(claim), api.UNREGISTERED_TAINT]
                instance.tags |= {
                    f"kubernetes.io/cluster/{CLUSTER}": "owned",
                    "eks:eks-cluster-name": CLUSTER,
                    "karpenter.sh/nodeclaim": objects.name(claim),
                    api.NODE_POOL: pool_name,
                    api.NODE_CLASS_LABEL: api.NODE_CLASS["name"],
                }
                return instance, offering
        return None

    async def _report_shortage(self, claim: Json) -> None:
        about = {key: value for key, value in controller.reference_to(claim).items() if key != "blockOwnerDeletion"}
        event = {
            "metadata": {"generateName": f"{objects.name(claim)}."},
            "involvedObject": about,
            "type": "Warning",
            "reason": "InsufficientCapacityError",
            "message": f"NodeClaim {objects.name(claim)} event: creating instance, insufficient capacity",
            "source": {"component": "karpenter"},
        }
        await self._view.kube.create("/api/v1/namespaces/default/events", event)

    async def _register(self, claim: Json, node: Json | None) -> None:
        """Copy the claim's labels and annotations to its Node. Later changes of them are not copied."""
        if node is None:
            waited = seconds_since(objects.condition(claim, "Registered")["lastTransitionTime"])
            if waited > self._state.settings.registration:
                await self._view.delete(claim)
            return
        if api.REGISTERED not in objects.labels(node):
            metadata = {
                "finalizers": [*finalizers(node), api.FINALIZER],
                "ownerReferences": [*objects.owners(node), controller.reference_to(claim)],
                "annotations": objects.annotations(claim),
                "labels": objects.labels(claim) | {api.REGISTERED: "true"},
            }
            kept = [taint for taint in taints(node) if taint["key"] != api.UNREGISTERED_TAINT["key"]]
            await self._view.patch(node, metadata=metadata, spec={"taints": kept})
        await self._view.set_status(claim, nodeName=objects.name(node))
        await self._view.set_condition(claim, "Registered", True)

    async def _initialize(self, claim: Json, node: Json | None) -> None:
        if node is None or (reason := _why_not_initialized(claim, node)):
            await self._view.set_condition(claim, "Initialized", None, reason if node else "NodeNotFound")
            return
        await self._view.patch(node, metadata={"labels": {api.INITIALIZED: "true"}})
        await self._view.set_condition(claim, "Ready", True)
        await self._view.set_condition(claim, "Initialized", True)

    def _has_lost_its_machine(self, claim: Json, node: Json | None) -> bool:
        """Return whether someone deleted the Node, or the instance is gone and its kubelet no longer reports."""
        if node and objects.terminating(node):
            return True
        return not self._stand_in.instance(claim["status"]["providerID"]) and not (node and objects.is_ready(node))

    def _has_expired(self, claim: Json) -> bool:
        return controller.age(claim) > api.seconds(claim["spec"]["expireAfter"])

    async def _finalize(self, claim: Json, node: Json | None) -> None:
        """Delete the Node, drain it and terminate the instance. Then let the Node go, and then the claim."""
        grace = claim["spec"].get("terminationGracePeriod")
        if grace and api.TERMINATE_AT not in objects.annotations(claim):
            deadline = objects.epoch(claim["metadata"]["deletionTimestamp"]) + api.seconds(grace)
            await self._view.patch(claim, metadata={"annotations": {api.TERMINATE_AT: objects.timestamp(deadline)}})
        unrecorded, _ = self._launched.pop(objects.uid(claim), (None, None))
        instance = unrecorded or self._stand_in.instance(claim.get("status", {}).get("providerID"))
        node = node if node and api.FINALIZER in finalizers(node) else None
        if node and not objects.terminating(node):
            await self._view.kube.delete(controller.path_of(node), uid=objects.uid(node))
            return
        if node and instance and not await self._drain(claim, node):
            return
        if not self._stand_in.terminate(instance):
            await self._view.set_condition(claim, "InstanceTerminating", True)
            return
        if node:
            await self._view.remove_finalizer(node, api.FINALIZER)
        await self._view.remove_finalizer(claim, api.FINALIZER)

    async def _drain(self, claim: Json, node: Json) -> bool:
        """Evict the next pods, and return whether none is left to wait for."""
        await taint_as_disrupted(self._state, node)
        pods = [pod for pod in self._view.pods_on(node) if is_waited_for(pod)]
        deadline = objects.annotations(claim).get(api.TERMINATE_AT)
        first = next_to_evict(pods)
        for pod in controller.not_deleted(pods):
            if deadline and (left := -seconds_since(deadline)) < pod["spec"]["terminationGracePeriodSeconds"]:
                await self._view.kube.delete(controller.pod_path(pod), uid=objects.uid(pod), grace=max(1, int(left)))
            elif pod in first:
                await self._view.evict(pod)
        await self._view.set_condition(claim, "Drained", None if pods else True, "Draining" if pods else "")
        return not pods


async def taint_as_disrupted(state: KarpenterState, node: Json) -> None:
    if api.DISRUPTED_TAINT["key"] not in objects.taint_keys(node):
        await state.view.patch(node, spec={"taints": [*taints(node), api.DISRUPTED_TAINT]})


def next_to_evict(pods: list[Json]) -> list[Json]:
    """Return the pods to evict now. Critical pods wait until the others have gone, and so do those of DaemonSets."""

    def turn(pod: Json) -> tuple[bool, bool]:
        return pod["spec"].get("priorityClassName") in _CRITICAL, controller.is_owned_by(pod, "DaemonSet")

    first = min(map(turn, pods), default=None)
    return [pod for pod in controller.not_deleted(pods) if turn(pod) == first and not forbids_disruption(pod)]


def _taints_of(claim: Json) -> list[Json]:
    return [*taints(claim), *claim["spec"].get("startupTaints", ())]


def _why_not_initialized(claim: Json, node: Json) -> str:
    present = set(objects.taint_keys(node))
    requested = +amounts(claim["spec"].get("resources", {}).get("requests", {}))
    if not objects.is_ready(node):
        return "NodeNotReady"
    if present & {taint["key"] for taint in claim["spec"].get("startupTaints", ())}:
        return "StartupTaintsExist"
    if present.intersection(_STARTING_TAINTS):
        return "KnownEphemeralTaintsExist"
    return "" if all(objects.allocatable(node)[resource] for resource in requested) else "ResourceNotRegistered"


def is_waited_for(pod: Json) -> bool:
    is_stuck = objects.terminating(pod) and seconds_since(pod["metadata"]["deletionTimestamp"]) > _STUCK_SECONDS
    return not (is_stuck or tolerates(pod, api.DISRUPTED_TAINT) or controller.is_owned_by(pod, "Node"))
