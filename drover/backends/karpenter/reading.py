"""Describes a NodePool and its NodeClaims as a `Pool`."""

from collections.abc import Iterator
from dataclasses import dataclass

from drover.backends.in_cluster import annotations_of, is_deleting, labels_of, uid_of
from drover.backends.karpenter.static import ExtraReplicas
from drover.kube.client import Json
from drover.kube.decode.meta import find_condition, parse_timestamp
from drover.model.clouds.pools import (
    CloudErrorKind,
    CloudHazard,
    Machine,
    MachineState,
    Pool,
    PoolState,
    ProvisionFailure,
    without_start_up_taint,
)
from drover.model.common.enums import Capacity
from drover.model.common.marks import INSTANCE_TYPE, KARPENTER_CAPACITY_TYPE, KARPENTER_NODE_POOL, STANDS_IN_FOR
from drover.model.groups.abilities import POOL_PREFIXES, Backend
from drover.model.groups.spec import MAX_NODES, Taint

PREFIX = POOL_PREFIXES[Backend.KARPENTER]
ZONE = "topology.kubernetes.io/zone"
CAPACITY_TYPE = KARPENTER_CAPACITY_TYPE
_LAUNCH_SECONDS = 60  # Karpenter retries a failed launch, so a failure counts only once it has lasted this long.


@dataclass(frozen=True)
class NodePool:
    item: Json
    claims: list[Json]

    @property
    def name(self) -> str:
        name: str = self.item["metadata"]["name"]
        return name

    @property
    def template(self) -> Json:
        template: Json = self.item["spec"]["template"]
        return template

    @property
    def rules(self) -> list[Json]:
        """Return the template's requirements, and one for each of its labels, which bind a launch just as well."""
        labels = ({"key": key, "operator": "In", "values": [value]} for key, value in labels_of(self.template).items())
        return [*(self.template["spec"].get("requirements") or ()), *labels]

    @property
    def staying(self) -> list[Json]:
        return [claim for claim in self.claims if not is_deleting(claim)]

    @property
    def unlaunched(self) -> list[Json]:
        return [claim for claim in self.staying if not provider_id_of(claim)]

    @property
    def is_static(self) -> bool:
        return self.item["spec"].get("replicas") is not None

    @property
    def requests(self) -> list[Json]:
        """Return the NodeClaims that Drover made and Karpenter has not launched."""
        return [claim for claim in self.unlaunched if STANDS_IN_FOR in annotations_of(claim)]

    def as_pool(self, now: float) -> Pool:
        machines = [self._machine(claim) for claim in self.claims if provider_id_of(claim)]
        live = sum(machine.state is not MachineState.TERMINATING for machine in machines)
        taints = self.template["spec"].get("taints") or ()
        extra = ExtraReplicas.read(self.item) if self.is_static else None
        return Pool(
            name=f"{PREFIX}{self.name}",
            state=PoolState.DELETING if is_deleting(self.item) else PoolState.READY,
            size=live + (extra.unfilled(live) if extra else len(self.requests)),
            machines=machines,
            failures=list(self._failures(now)),
            machine_types=sorted({machine.machine_type for machine in machines} - {""}),
            zones=sorted({*self._allowed(ZONE), *(machine.zone for machine in machines)} - {""}),
            capacity=Capacity.SPOT if self._allowed(CAPACITY_TYPE) == {"spot"} else Capacity.ON_DEMAND,
            max_nodes=MAX_NODES,  # The NodePool's `limits` are the bound, and they are read at each purchase.
            labels=labels_of(self.template),
            selector={KARPENTER_NODE_POOL: self.name},
            taints=without_start_up_taint(
                Taint(key=taint["key"], value=taint.get("value", ""), effect=taint["effect"]) for taint in taints
            ),
            replaces_released=self.is_static,
            surged=extra.unspent - extra.unfilled(live) if extra else 0,
            hazards=list(self._hazards()),
        )

    def _machine(self, claim: Json) -> Machine:
        joined = find_condition(claim, "Registered").get("status") == "True"
        state = MachineState.RUNNING if joined else MachineState.BOOTING
        return Machine(
            id=uid_of(claim),
            name=claim["metadata"]["name"],
            provider_id=provider_id_of(claim),
            state=MachineState.TERMINATING if is_deleting(claim) else state,
            zone=labels_of(claim).get(ZONE, ""),
            machine_type=labels_of(claim).get(INSTANCE_TYPE, ""),
            bought_by_another=not (self.is_static or STANDS_IN_FOR in annotations_of(claim)),
        )

    def _allowed(self, key: str) -> set[str]:
        """Return the values to which the NodePool limits a label, or none if it lists none."""
        lists = [set(rule["values"]) for rule in self.rules if (rule["key"], rule["operator"]) == (key, "In")]
        return set.intersection(*lists) if lists else set()

    def _failures(self, now: float) -> Iterator[ProvisionFailure]:
        for claim in self.claims if self.is_static else self.requests:
            launched, created = find_condition(claim, "Launched"), claim["metadata"]["creationTimestamp"]
            was_tried = launched.get("reason") not in (None, "AwaitingReconciliation")
            has_failed = was_tried and launched["status"] != "True"
            if has_failed and now > (parse_timestamp(created) or 0) + _LAUNCH_SECONDS:
                why = launched.get("message") or launched["reason"]
                cause = f"Karpenter cannot launch NodeClaim {claim['metadata']['name']}: {why}"
                yield ProvisionFailure(CloudErrorKind.INVALID, cause)

    def _hazards(self) -> Iterator[CloudHazard]:
        lifetimes = {item["spec"].get("expireAfter", "Never") for item in (self.template, *self.claims)} - {"Never"}
        if lifetimes:
            cause = f"Karpenter removes a node {min(lifetimes)} after its launch, even one that is held or protected"
            way_out = f"Set `expireAfter: Never` in NodePool {self.name}. Its existing nodes keep their old value."
            yield CloudHazard("expireAfter", cause, way_out)


def provider_id_of(claim: Json) -> str:
    return (claim.get("status") or {}).get("providerID") or ""
