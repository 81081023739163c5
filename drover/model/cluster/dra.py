"""The objects of Dynamic Resource Allocation (DRA), and the devices that they give to each pod and node."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from drover.model.cluster.devices import Device, PodResourceClaim
from drover.model.cluster.objects import KubeObject, Node, Pod, Term
from drover.model.cluster.table import ObjectTable

MAX_DEVICES_PER_CLAIM = 32
_NAMES_A_GPU = re.compile(r"(?<![a-z])gpus?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClaimTemplate(KubeObject):
    requests: Sequence[Term] = ()
    constraints: Sequence[Term] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceClaim(ClaimTemplate):
    """A claim has the same requests as a template, and also records its allocation."""

    allocated: bool = False
    # Maps each device's id to the capacity that the claim takes, if the device is shared. Admin access takes no device.
    devices: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    node: str = ""  # The single node to which its devices bind the claim.
    node_terms: Sequence[Term] = ()  # Otherwise, the nodes that can reach its devices.
    pods: frozenset[str] = frozenset()  # The UIDs of the pods that the claim is reserved for.
    has_other_consumer: bool = False  # It is allocated for no pod, or also for something that is not a pod.


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceSlice(KubeObject):
    pool: str  # driver/name
    generation: int = 0
    devices: Mapping[str, Sequence[Device]] = field(default_factory=dict)  # by node, or by "" if several reach them
    counters: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceClass(KubeObject):
    selectors: Sequence[str] = ()  # in CEL
    extended_resource: str = ""  # A pod can request the class's devices by this name, without a claim.


def request_options(request: Term) -> Sequence[Term]:
    """Return the ways to satisfy a request of a claim, the preferred one first."""
    return [request["exactly"]] if "exactly" in request else request.get("firstAvailable") or ()


def claim_index_keys(pod: Pod) -> set[str] | None:
    """Index a pod by each claim and template that it names, and by "" if it names any."""
    claims = pod.needs.claims
    return {"", *(f"{pod.namespace}/{claim.claim or claim.template}" for claim in claims)} if claims else None


class DraState:
    """The DRA tables of a fleet. Each change to them updates the devices of the fleet's pods and nodes."""

    def __init__(self, nodes: ObjectTable[Node], pods: ObjectTable[Pod]) -> None:
        self.claims = ObjectTable[ResourceClaim](pod=lambda item: set(item.pods), device=lambda item: set(item.devices))
        self.templates = ObjectTable[ClaimTemplate]()
        self.slices = ObjectTable[ResourceSlice](node=lambda found: set(found.devices), pool=lambda found: found.pool)
        self.classes = ObjectTable[DeviceClass]()
        self.unreadable: set[type[KubeObject]] = set()  # The cluster does not serve these kinds, or RBAC denies them.
        self._nodes, self._pods = nodes, pods
        nodes.enricher, pods.enricher = self._with_slices, self._with_claims
        self.claims.on_change = self.templates.on_change = self._claim_changed
        self.slices.on_change = self._slice_changed
        self.classes.on_change = lambda _: self._update(pods.where(claims=""))

    def devices_on(self, node: str) -> tuple[Device, ...]:
        """Return a node's devices, or for "" those that several nodes reach. Only a pool's newest generation counts."""
        devices: list[Device] = []
        for found in sorted(self.slices.where(node=node), key=lambda found: (found.pool, found.name)):
            pool = self.slices.where(pool=found.pool)
            if found.generation == max(other.generation for other in pool):
                current = (other for other in pool if other.generation == found.generation)
                limits = {name: amount for other in current for name, amount in other.counters.items()}
                devices += (_with_limits(device, limits) for device in found.devices[node])
        return tuple(devices)

    def claim_source(self, pod: Pod, claim: PodResourceClaim) -> ClaimTemplate | None:
        """Return the template or the claim that holds the requests of the pod, and so of its replacement."""
        key = f"{pod.namespace}/{claim.claim or claim.template}"
        return self.claims.get(key) if claim.claim else self.templates.get(key)

    def named_claims(self, pod: Pod) -> Iterator[ResourceClaim]:
        for claim in pod.needs.claims:
            if claim.claim and (found := self.claims.get(f"{pod.namespace}/{claim.claim}")):
                yield found

    def users_of(self, claim: ResourceClaim) -> list[Pod]:
        """Return the scheduled pods that keep the claim allocated. Its own list can still name finished pods."""
        pods = filter(None, map(self._pods.get, sorted(claim.pods)))
        return [pod for pod in pods if pod.node and not pod.finished]

    def node_bound_claims(self, pod: Pod) -> list[ResourceClaim]:
        """Return the claims that keep every pod that names them on this pod's node, until all have stopped."""
        return [claim for claim in self.named_claims(pod) if claim.node and claim.node == pod.node]

    def shares_node_bound_claim(self, pod: Pod) -> bool:
        """Return whether another pod, even a pending replacement, names a claim that is bound to this pod's node."""
        return any(len(self._pods.where(claims=claim.key)) > 1 for claim in self.node_bound_claims(pod))

    def pods_sharing_claims(self, pod: Pod) -> list[Pod]:
        """Return the other pods that have to stop before this pod's replacement can run on another node."""
        found, unvisited = {pod.uid: pod}, [pod]
        while unvisited:
            users = (user for claim in self.node_bound_claims(unvisited.pop()) for user in self.users_of(claim))
            new = {user.uid: user for user in users if user.uid not in found}
            found |= new
            unvisited += new.values()
        return [other for other in found.values() if other.uid != pod.uid]

    def _with_slices(self, node: Node) -> Node:
        return replace(node, devices=self.devices_on(node.name)) if self.slices.where(node=node.name) else node

    def _with_claims(self, pod: Pod) -> Pod:
        if not pod.needs.claims:
            return pod
        held = sorted({device_id for claim in self.claims.where(pod=pod.uid) for device_id in claim.devices})
        published = {device.id: device for device in self.devices_on(pod.node)} if held else {}
        devices = tuple(published.get(device_id) or _unpublished(device_id) for device_id in held)
        gpus = sum(device.is_gpu for device in devices) if devices else self._requested_gpus(pod)
        models = tuple(sorted({device.model for device in devices}))
        return replace(pod, devices=devices, needs=replace(pod.needs, claimed_gpus=gpus, claimed_models=models))

    def _requested_gpus(self, pod: Pod) -> int:
        """Count the GPUs that the pod's claims request. A request for all of a node's GPUs counts as one."""
        sources = filter(None, (self.claim_source(pod, claim) for claim in pod.needs.claims))
        requests = (request for source in sources for request in source.requests)
        preferred = (option for request in requests for option in request_options(request)[:1])
        return sum(option.get("count") or 1 for option in preferred if self._is_for_gpus(option))

    def _is_for_gpus(self, option: Term) -> bool:
        device_class = self.classes.get(option["deviceClassName"])
        text = " ".join([option["deviceClassName"], *(device_class.selectors if device_class else ())])
        return bool(_NAMES_A_GPU.search(text)) and not option.get("adminAccess")

    def _claim_changed(self, source: ClaimTemplate) -> None:
        uids = source.pods if isinstance(source, ResourceClaim) else ()
        self._update([*filter(None, map(self._pods.get, uids)), *self._pods.where(claims=source.key)])

    def _slice_changed(self, changed: ResourceSlice) -> None:
        names = {name for found in (changed, *self.slices.where(pool=changed.pool)) for name in found.devices}
        for name in filter(None, names):
            if node := self._nodes.get(name):
                self._nodes.put(replace(node, devices=()))
            self._update([pod for pod in self._pods.where(node=name) if pod.needs.claims])

    def _update(self, pods: list[Pod]) -> None:
        for pod in pods:
            self._pods.put(pod)


def _with_limits(device: Device, limits: Mapping[str, int]) -> Device:
    if not device.counters:
        return device
    return replace(device, counter_limits={name: limits.get(name, 0) for name in device.counters})


def _unpublished(device_id: str) -> Device:
    """Rebuild a device that its driver has withdrawn while a claim holds it. Only the pool's name can contain "/"."""
    driver, _, rest = device_id.partition("/")
    pool, _, name = rest.rpartition("/")
    return Device(driver=driver, pool=pool, name=name)
