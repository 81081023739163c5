"""What AKS would refuse, or would not do as the manifest says."""

import re
from collections import Counter
from collections.abc import Iterator

from drover.clouds.azure.cluster import read_cluster, upgrade_hazard
from drover.clouds.azure.api import Api, Resource
from drover.clouds.azure.lifecycle import DISK_TYPES, IMAGES, match_spelling
from drover.clouds.azure.pools import SPOT_TAINT
from drover.model.clouds.pools import PoolSpec
from drover.model.common.enums import Capacity
from drover.model.common.errors import Code
from drover.model.drain.plan import Blocker

_MOST_NODES = 1000
_DISK_GB = range(30, 2049)
_LONGEST_TAG_VALUE = 256
_IN_A_GROUP = "/subscriptions/*/resourceGroups/*/providers/"
_SUBNET = f"{_IN_A_GROUP}Microsoft.Network/virtualNetworks/*/subnets/*"
_RESERVATION = f"{_IN_A_GROUP}Microsoft.Compute/capacityReservationGroups/*"
_KEPT_LABEL = re.compile(
    r"(kubernetes\.azure\.com|((beta|topology|failure-domain\.beta|node-role)\.)?kubernetes\.io|k8s\.io)/.*"
    r"|node\.kubernetes\.io/instance-type|agentpool|storageprofile|storagetier|accelerator"
)
_BAD_TAG_NAME = re.compile(r"[<>%&\\?/]|^(aks-managed|azure|microsoft|windows|$)", re.IGNORECASE)

Faults = Iterator[tuple[str, str]]  # a cause and its way out


def validate_pool(api: Api, wanted: PoolSpec) -> list[Blocker]:
    faults = [*_machine(wanted), *_capacity(wanted), *_marks(wanted), *_network(wanted)]
    missing = []
    if api.account.cluster and api.account.resource_group:
        faults += _against_cluster(wanted, read_cluster(api))
    else:
        cause, way_out = f"Account {wanted.account} names no AKS cluster.", "Set its `resource_group` and `cluster`."
        missing.append(Blocker(code=Code.FIELD_MISSING, cause=cause, way_out=way_out))
    return missing + [Blocker(code=Code.FIELD_NOT_ACCEPTED, cause=cause, way_out=way_out) for cause, way_out in faults]


def _lacks(wanted: PoolSpec, fact: str) -> bool:
    return any(each.cloud_facts.get(fact) == "False" for each in wanted.machine_types[:1])


def _is_id(text: str, form: str) -> bool:
    return re.fullmatch(re.escape(form).replace(r"\*", r"[^/\s]+"), text, re.IGNORECASE) is not None


def _machine(wanted: PoolSpec) -> Faults:
    spec = wanted.spec
    disk_type = match_spelling(spec.disk.type, DISK_TYPES)
    if wanted.max_nodes > _MOST_NODES:
        yield f"`maxNodes` is {wanted.max_nodes}, and an AKS pool holds {_MOST_NODES}.", "Use several groups."
    if spec.image and not match_spelling(spec.image, IMAGES):
        yield f"`image` is {spec.image}, and AKS boots only its own.", f"Use one of {', '.join(IMAGES)}."
    if spec.disk.type and not disk_type:
        yield f"`disk.type` is {spec.disk.type}, which AKS does not know.", f"Use {' or '.join(DISK_TYPES)}."
    if disk_type == "Ephemeral" and _lacks(wanted, "ephemeral_disk"):
        yield f"`disk.type` is Ephemeral, and {wanted.machine_types[0].name} has no such disk.", "Use Managed."
    if spec.disk.size_gb is not None and spec.disk.size_gb not in _DISK_GB:
        yield f"`disk.sizeGb` is {spec.disk.size_gb}.", f"AKS takes {_DISK_GB[0]} to {_DISK_GB[-1]}."


def _capacity(wanted: PoolSpec) -> Faults:
    spec, price = wanted.spec, wanted.spec.azure.spot_max_price
    if price is not None and spec.capacity_type is not Capacity.SPOT:
        yield "`azure.spotMaxPrice` is for Spot machines.", "Remove it, or set `capacityType: Spot`."
    elif price is not None and price <= 0 and price != -1:
        yield f"`azure.spotMaxPrice` is {price:g}.", "Give a price above 0, or -1 for the On-Demand price."
    if spec.capacity_type is Capacity.SPOT and _lacks(wanted, "spot"):
        yield f"`capacityType` is Spot, and {wanted.machine_types[0].name} is not sold so.", "Use OnDemand."
    if spec.reservation and spec.capacity_type is not Capacity.RESERVED:
        yield f"`reservation` has no use with {spec.capacity_type}.", "Remove it, or set `capacityType: Reserved`."
    elif spec.reservation and not _is_id(spec.reservation, _RESERVATION):
        yield "`reservation` is not the id of a capacity reservation group.", f"Its form is {_RESERVATION}."


def _marks(wanted: PoolSpec) -> Faults:
    spec = wanted.spec
    for key in filter(_KEPT_LABEL.fullmatch, wanted.labels):
        yield f"`labels` has {key}, which AKS keeps for itself.", "Use another key."
    for taint in spec.taints:
        added_anyway = str(taint) == SPOT_TAINT and spec.capacity_type is Capacity.SPOT
        if taint.key.startswith("kubernetes.azure.com/") and not added_anyway:
            yield f"`taints` has {taint.key}, which AKS keeps for itself.", "Use another key."
    for name, value in spec.tags.items():
        if _BAD_TAG_NAME.search(name):
            way_out = "Use a name without <>%&\\?/ that does not begin with aks-managed, azure, microsoft or windows."
            yield f"`tags` has {name!r}, which Azure does not take.", way_out
        if len(value) > _LONGEST_TAG_VALUE:
            yield f"`tags` has a value of {len(value)} characters for {name}.", f"Azure takes {_LONGEST_TAG_VALUE}."
    for name, times in Counter(map(str.lower, spec.tags)).items():
        if times > 1:
            yield f"`tags` has {name} more than once, as Azure ignores letter case.", "Keep one."


def _network(wanted: PoolSpec) -> Faults:
    for name, subnet in {"subnet": wanted.spec.azure.subnet, "podSubnet": wanted.spec.azure.pod_subnet}.items():
        if subnet and not _is_id(subnet, _SUBNET):
            yield f"`azure.{name}` is not a subnet's resource id.", f"Its form is {_SUBNET}."


def _against_cluster(wanted: PoolSpec, cluster: Resource) -> Faults:
    spec, hazard, location = wanted.spec, upgrade_hazard(cluster), cluster["location"].lower().replace(" ", "")
    if wanted.region != location:
        yield f"`region` is {wanted.region}, and an AKS pool is in its cluster's region.", f"Use {location}."
    if hazard and not spec.auto_upgrade:
        cause = f"`autoUpgrade` is false, and a pool cannot opt out. {hazard.cause}"
        yield cause, f"Accept that with `autoUpgrade: true`, or turn it off. {hazard.way_out}"
    if spec.auto_upgrade and not hazard:
        cause = "`autoUpgrade` is true, and AKS upgrades by the cluster's channels, which are off."
        yield cause, "Remove it, or choose a channel: `az aks update --node-os-upgrade-channel NodeImage`."
    if spec.capacity_type is Capacity.RESERVED and (cluster.get("identity") or {}).get("type") == "SystemAssigned":
        cause = "`capacityType` is Reserved, and AKS cannot use a reservation with a system-assigned identity."
        yield cause, "Give the cluster a user-assigned identity that is Contributor of the reservation's group."
