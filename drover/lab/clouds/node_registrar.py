"""Makes a Node of each machine that boots, keeps it in step with the machine, and removes it afterwards."""

import time
from uuid import NAMESPACE_OID, uuid5

from drover.kube.client import ApiError, Json, KubeClient, PatchType
from drover.lab import lab_marks
from drover.lab.clouds.fake_api import FakeCloudApi
from drover.lab.clouds.models import FakeMachine, FakePool, MachinePhase
from drover.lab.gpu_setups import SETUPS, setup_name
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES
from drover.lab.machines.queue import WorkQueue
from drover.lab.manifests import nodes
from drover.lab.real import layout
from drover.lab.real.access import RealNodes
from drover.lab.real.manager_protocol import DesiredMachine
from drover.model.common.marks import GROUP, INSTANCE_TYPE

_REGION = "topology.kubernetes.io/region"
_NOT_GIVEN_TO_KUBELETS = (lab_marks.SIMULATED, "kubernetes.io/os", "kubernetes.io/arch")


class NodeRegistrar:
    def __init__(self, kube: KubeClient) -> None:
        self.queue = WorkQueue(self._reconcile, workers=16)
        self.real: RealNodes | None = None
        self._kube = kube
        self._machines: dict[str, tuple[FakeCloudApi, FakeMachine]] = {}
        self._uids: dict[str, str] = {}
        self._gone_at: dict[str, float] = {}
        self._marks: dict[str, tuple[dict[str, str], list[Json]]] = {}  # its pool's, as its Node last got them

    def follow(self, api: FakeCloudApi) -> None:
        def changed(machine: FakeMachine) -> None:
            key = str(id(machine))
            self._machines[key] = api, machine
            self.queue.add(key)

        api.model.on_change = changed

    def forget_all(self) -> None:
        for known in (self._machines, self._uids, self._gone_at, self._marks):
            known.clear()

    async def _reconcile(self, key: str) -> float | None:
        if key not in self._machines:
            return None
        api, machine = self._machines[key]
        path, uid = f"{NODES}/{machine.node_name}", self._uids.get(key)
        if self.real and machine.pool.real:
            uid = await self._follow_real(self.real, key, api, machine)
        elif uid is None and machine.up and machine.joins:
            self._marks[key] = machine.pool.labels, machine.pool.taints
            self._uids[key] = objects.uid(await self._kube.create(NODES, _node_manifest(api, machine)))
        elif uid:
            await self._update_node(path, uid, machine)
            await self._mark(key, path, machine.pool)
        if machine.phase is not MachinePhase.GONE:
            return None
        if (left := self._gone_at.setdefault(key, time.time()) + api.node_removal_delay - time.time()) > 0:
            return left
        if uid:
            await self._kube.delete(path, uid=uid)
        for known in (self._machines, self._uids, self._gone_at, self._marks):
            known.pop(key, None)
        return None

    async def _follow_real(self, real: RealNodes, key: str, api: FakeCloudApi, machine: FakeMachine) -> str | None:
        """A real kubelet registers by itself. Returns the UID of its Node, if it has one."""
        if not machine.boots:
            return None
        path = f"{NODES}/{machine.node_name}"
        if machine.phase is MachinePhase.GONE:
            await real.remove_machine(machine.node_name)
        else:
            self._marks.setdefault(key, (machine.pool.labels, machine.pool.taints))
            await real.set_machine(machine.node_name, _desired_machine(api, machine))
            await self._mark(key, path, machine.pool)
        node = await self._kube.find(path)
        return objects.uid(node) if node else None

    async def _update_node(self, path: str, uid: str, machine: FakeMachine) -> None:
        """A kubelet reports its new boot before its device plugin reports any GPU."""
        try:
            if machine.up:
                gpus = {"allocatable": withheld} if (withheld := _withheld_gpus(machine)) else {}
                status = {"nodeInfo": {"bootID": _boot_id(machine)}, **gpus}
                await self._kube.patch(
                    f"{path}/status", {"metadata": {"uid": uid}, "status": status}, PatchType.STRATEGIC
                )
            await self._kube.patch(path, {"metadata": {"uid": uid, "annotations": _annotations(machine)}})
        except ApiError as error:  # someone deleted the Node, and a running kubelet does not register again
            if error.status not in (404, 409, 422):
                raise

    async def _mark(self, key: str, path: str, pool: FakePool) -> None:
        """As a hosted service does when its pool's labels or taints change."""
        before, after = self._marks.get(key), (pool.labels, pool.taints)
        while before and before != after and (node := await self._kube.find(path)):
            kept = [each for each in node["spec"].get("taints") or () if each not in (*before[1], *after[1])]
            labels = dict.fromkeys(before[0]) | after[0]
            meta = {"resourceVersion": node["metadata"]["resourceVersion"], "labels": labels}
            try:
                await self._kube.patch(path, {"metadata": meta, "spec": {"taints": kept + after[1]}})
                before = self._marks[key] = after
            except ApiError as error:
                if error.status not in (404, 409):
                    raise


def _node_manifest(api: FakeCloudApi, machine: FakeMachine) -> Json:
    offer, set_knobs = machine.offer, {key: value for key, value in _annotations(machine).items() if value}
    capacity = {"cpu": str(offer.cpus), "memory": f"{offer.memory_gib:.0f}Gi"}
    node = nodes.node(
        machine.node_name,
        gpus=offer.gpus,
        devices=_setup_name(machine) if offer.vendor == "amd" else "",
        zone=machine.zone,
        labels={_REGION: api.region, INSTANCE_TYPE: offer.name, **machine.pool.labels, **machine.labels},
        annotations=set_knobs,
        capacity=capacity,
        taints=machine.pool.taints + machine.taints,
    )
    node["metadata"]["labels"] |= {GROUP: machine.pool.name} if machine.pool.node_prefix else {}
    node["spec"]["providerID"], node["status"]["nodeInfo"]["bootID"] = machine.provider_id, _boot_id(machine)
    node["status"]["allocatable"] |= _withheld_gpus(machine)
    return node


def _setup_name(machine: FakeMachine) -> str:
    return "amd" if machine.offer.vendor == "amd" else setup_name(machine.pool.labels)


def _withheld_gpus(machine: FakeMachine) -> dict[str, str]:
    """Return what the Node says of its GPUs while the device plugin reports none."""
    resource = SETUPS[_setup_name(machine)].resource
    return {resource: "0"} if resource and _annotations(machine)[lab_marks.ALLOCATABLE_GPUS] else {}


def _desired_machine(api: FakeCloudApi, machine: FakeMachine) -> DesiredMachine:
    simulated = _node_manifest(api, machine)
    labels = {key: value for key, value in objects.labels(simulated).items() if key not in _NOT_GIVEN_TO_KUBELETS}
    return DesiredMachine(
        provider_id=machine.provider_id,
        boot=machine.boots if machine.up else None,
        labels=labels | {layout.LABEL: "true"},
        taints=simulated["spec"]["taints"],
        joins=machine.joins,
        has_gpus=machine.gpus_ready and not machine.without_gpus,
    )


def _annotations(machine: FakeMachine) -> dict[str, str | None]:
    lacks_gpus = machine.up and machine.offer.gpus and (machine.without_gpus or not machine.gpus_ready)
    return {
        lab_marks.POWERED_OFF: None if machine.up else "true",
        lab_marks.ALLOCATABLE_GPUS: "0" if lacks_gpus else None,
    }


def _boot_id(machine: FakeMachine) -> str:
    return str(uuid5(NAMESPACE_OID, f"{machine.id} {machine.boots}"))
