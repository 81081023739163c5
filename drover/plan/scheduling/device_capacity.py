"""Works out a node's capacity for DRA claims and for KAI's fractions of a GPU, in addition to extended resources."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from drover.model.cluster.devices import GpuShare, gpu_groups
from drover.model.cluster.dra import MAX_DEVICES_PER_CLAIM, ClaimTemplate, DeviceClass, ResourceClaim, request_options
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Resources
from drover.model.common.text import join_some
from drover.plan.scheduling.device_allocation import DeviceInventory, UnallocatableError, allocate_devices
from drover.plan.scheduling.device_selectors import SelectorResult, evaluate_selector
from drover.plan.scheduling.predicates import node_matches

WHOLE_GPU = "nvidia.com/gpu"  # KAI's reservation pod requests this resource.
DRA_UNREADABLE = "Drover cannot read the DRA objects (`drover doctor` lists any missing permission)"
_ROUNDING = 1e-9


@dataclass(frozen=True)
class DevicePlacement:
    inventory: DeviceInventory  # The devices that remain.
    requests: Resources  # The pod's own requests, plus the whole GPUs that KAI would take for its fraction.


def needs_devices(fleet: Fleet, pod: Pod) -> bool:
    """Return whether the pod's fit depends on devices, and not only on its resource requests."""
    return bool(pod.needs.device_claims or pod.needs.gpu_share or _classes_behind(fleet, pod.needs.requests))


def has_unknown_claims(fleet: Fleet, pod: Pod) -> bool:
    return pod.needs.device_claims and (bool(fleet.dra.unreadable) or not pod.needs.claims)


def device_warnings(fleet: Fleet, pod: Pod, *, by_placeholder: bool) -> Iterator[str]:
    """Yield a plan's warnings about the devices of a pod that will move."""
    if has_unknown_claims(fleet, pod):
        yield "claims devices (DRA) that Drover cannot read, so its replacement may not fit on another node"
    elif _has_unknown_selector(fleet, pod):
        yield "has a device selector that Drover cannot evaluate: it stops only once the scheduler has found it devices"
    if others := [other.key for other in fleet.dra.pods_sharing_claims(pod)]:
        yield f"shares a ResourceClaim with {join_some(others)}: none of them can start again until all have stopped"
    if by_placeholder and pod.needs.gpu_share:
        yield "has a fraction of a GPU, for which a whole GPU is reserved until its replacement is scheduled"


def _has_unknown_selector(fleet: Fleet, pod: Pod) -> bool:
    try:
        allocate_devices(fleet.dra, _sources(fleet, pod), DeviceInventory(pod.devices), models=())
    except UnallocatableError as error:
        return error.unknown_selector
    return False


def as_placeholder(pod: Pod) -> Pod:
    """Return the pod as its placeholder requests it. Only KAI can reserve a fraction, so that becomes whole GPUs."""
    if not (pod.node and (share := pod.needs.gpu_share)):
        return pod
    requests = {**pod.needs.requests, WHOLE_GPU: share.cards}
    return replace(pod, needs=replace(pod.needs, requests=requests, gpu_share=None))


def allocatable_of(fleet: Fleet, node: Node) -> Resources:
    """Add the extended resources that a DeviceClass backs with the node's devices, where no device plugin does."""
    if not node.devices:
        return node.allocatable
    backed = {
        device_class.extended_resource: sum(
            all(evaluate_selector(selector, device) is SelectorResult.YES for selector in device_class.selectors)
            for device in node.devices
        )
        for device_class in fleet.dra.classes
        if device_class.extended_resource and not node.allocatable.get(device_class.extended_resource)
    }
    return {**node.allocatable, **backed}


def device_inventory(fleet: Fleet, node: Node, gone: Collection[str] = ()) -> DeviceInventory:
    """Return the node's devices and their current use, ignoring the pods whose UIDs are in `gone`."""
    dra = fleet.dra
    attached = (device for device in dra.devices_on("") if node_matches(device.node_terms, node))
    pods = fleet.active_pods_on(node.name) if node.name else []  # A planned node has no name.
    inventory = DeviceInventory((*node.devices, *attached), shared_cards=_shared_cards(pods, node, gone))
    for device in inventory.devices:
        for claim in dra.claims.where(device=device.id):
            if _is_in_use(fleet, claim, gone):
                inventory = inventory.with_allocated(device, claim.devices[device.id])
    return inventory


def place_devices(fleet: Fleet, pod: Pod, node: Node, free: Resources, inventory: DeviceInventory) -> DevicePlacement:
    """Allocate the pod's devices, or raise `UnallocatableError`. Claims that Drover cannot read are ignored."""
    requests = pod.needs.requests
    if share := pod.needs.gpu_share:
        inventory, opened = _take_share(share, node, inventory)
        if opened > max(0, free.get(WHOLE_GPU, 0)):
            raise UnallocatableError("no GPU with its fraction free")
        requests = {**requests, WHOLE_GPU: requests.get(WHOLE_GPU, 0) + opened}
    wanted = [] if has_unknown_claims(fleet, pod) else _to_allocate(fleet, pod, node, inventory)
    for resource, device_class in _classes_behind(fleet, pod.needs.requests).items():
        if not node.allocatable.get(resource):
            exactly = {"deviceClassName": device_class.name, "count": requests[resource]}
            wanted.append(ClaimTemplate(name="", uid="", requests=[{"name": resource, "exactly": exactly}]))
    if wanted:
        named = {claim.key for claim in wanted if isinstance(claim, ResourceClaim)}
        allocated = allocate_devices(fleet.dra, wanted, inventory, pod.needs.claimed_models)
        inventory = replace(allocated, claims=inventory.claims | named)
    return DevicePlacement(inventory, requests)


def place_devices_for_many(
    fleet: Fleet, pod: Pod, node: Node, free: Resources, inventory: DeviceInventory, most: int
) -> tuple[int, DevicePlacement]:
    """Return for how many copies of the pod the node has devices, and their combined placement."""
    placed, taken = 0, Counter[str]()
    while placed < most:
        free_gpus = {WHOLE_GPU: free.get(WHOLE_GPU, 0) - taken[WHOLE_GPU]}
        try:
            placement = place_devices(fleet, pod, node, free_gpus, inventory)
        except UnallocatableError:
            break
        placed, inventory = placed + 1, placement.inventory
        taken.update(placement.requests)
    return placed, DevicePlacement(inventory, taken)


def why_no_devices(fleet: Fleet, pod: Pod, node: Node, free: Resources, inventory: DeviceInventory) -> str:
    try:
        place_devices(fleet, pod, node, free, inventory)
    except UnallocatableError as error:
        return str(error)
    return ""


def claims_to_allocate(fleet: Fleet, pod: Pod) -> list[ClaimTemplate]:
    """Return the claims and templates for which the pod's replacement will need a new allocation."""
    return [source for source in _sources(fleet, pod) if not _stays_allocated(fleet, pod, source)]


def movable_claims(fleet: Fleet, pod: Pod) -> list[str]:
    """Return the keys of the named claims that go to the node of the first pod to be placed, and tie the rest to it."""
    return [claim.key for claim in fleet.dra.named_claims(pod) if not _stays_allocated(fleet, pod, claim)]


def why_claims_are_stuck(fleet: Fleet, pod: Pod) -> str:
    """Return why the pod's claims cannot be allocated on any other node, or an empty string."""
    if has_unknown_claims(fleet, pod):
        return ""
    for claim in pod.needs.claims:
        if not fleet.dra.claim_source(pod, claim):
            missing = f"ResourceClaim {claim.claim}" if claim.claim else f"ResourceClaimTemplate {claim.template}"
            return f"its {missing} does not exist"
    for bound in fleet.dra.node_bound_claims(pod):
        if bound.has_other_consumer:
            return f"ResourceClaim {bound.name} stays allocated on {bound.node} for something other than a pod"
    if staying := next((other for other in fleet.dra.pods_sharing_claims(pod) if other.stay_reason), None):
        return f"it shares a ResourceClaim with {staying.key}, which stays on {pod.node}"
    return ""


def why_claims_exceed_quota(fleet: Fleet, pod: Pod) -> str:
    """Return why a second pod's claims would exceed a quota. A dry run misses this, as claims are created later."""
    requested: Counter[str] = Counter()
    for template in (source for source in _sources(fleet, pod) if not isinstance(source, ResourceClaim)):
        requested["count/resourceclaims.resource.k8s.io"] += 1
        for request in template.requests:
            most: Counter[str] = Counter()  # Among a request's alternatives, the largest in each class counts.
            for option in request_options(request):
                devices = MAX_DEVICES_PER_CLAIM if option.get("allocationMode") == "All" else option.get("count") or 1
                most |= Counter({f"{option['deviceClassName']}.deviceclass.resource.k8s.io/devices": devices})
            requested += most
    for quota in fleet.quotas.where(namespace=pod.namespace) if requested else ():
        for name, amount in requested.items():
            if amount > (left := quota.left_for_claims.get(name, amount)):
                return f"exceeded quota: {quota.name} has {left} of {name} left, and its claims ask for {amount}"
    return ""


def _sources(fleet: Fleet, pod: Pod) -> list[ClaimTemplate]:
    found = [source for claim in pod.needs.claims if (source := fleet.dra.claim_source(pod, claim))]
    named = {source.uid: source for source in found if isinstance(source, ResourceClaim)}  # A pod may name one twice.
    return [*(source for source in found if source.uid not in named), *named.values()]


def _to_allocate(fleet: Fleet, pod: Pod, node: Node, inventory: DeviceInventory) -> list[ClaimTemplate]:
    for claim in fleet.dra.named_claims(pod):
        if _stays_allocated(fleet, pod, claim) and not node_matches(claim.node_terms, node):
            raise UnallocatableError(f"ResourceClaim {claim.name} is allocated on {claim.node or 'other nodes'}")
    claims = claims_to_allocate(fleet, pod)
    return [source for source in claims if not (isinstance(source, ResourceClaim) and source.key in inventory.claims)]


def _stays_allocated(fleet: Fleet, pod: Pod, source: ClaimTemplate) -> bool:
    """Return whether a claim keeps its devices. A claim on the pod's own node is reallocated after the drain."""
    if not isinstance(source, ResourceClaim) or (source.node and source.node == pod.node):
        return False
    return _is_in_use(fleet, source, gone=())


def _is_in_use(fleet: Fleet, claim: ResourceClaim, gone: Collection[str]) -> bool:
    return claim.has_other_consumer or any(user.uid not in gone for user in fleet.dra.users_of(claim))


def _classes_behind(fleet: Fleet, requests: Resources) -> Mapping[str, DeviceClass]:
    return {found.extended_resource: found for found in fleet.dra.classes if requests.get(found.extended_resource)}


def _shared_cards(pods: Iterable[Pod], node: Node, gone: Collection[str]) -> list[float]:
    free: dict[str, float] = {}
    for pod in pods:
        if pod.needs.gpu_share and pod.uid not in gone:
            for group in gpu_groups(pod.labels):
                free[group] = free.get(group, 1) - pod.needs.gpu_share.card_fraction(node.labels)
    return list(free.values())


def _take_share(share: GpuShare, node: Node, inventory: DeviceInventory) -> tuple[DeviceInventory, int]:
    """Put the share on the fullest GPUs that are already shared. Also return how many more GPUs it needs."""
    part = share.card_fraction(node.labels)
    if part > 1:
        raise UnallocatableError("its GPUs have too little memory")
    cards = sorted(inventory.shared_cards)
    chosen = [index for index, free in enumerate(cards) if free + _ROUNDING >= part][: share.cards]
    opened = share.cards - len(chosen)
    left = [free - part if index in chosen else free for index, free in enumerate(cards)]
    return replace(inventory, shared_cards=[*left, *[1 - part] * opened]), opened
