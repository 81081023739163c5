"""A group on an emulated cloud, and the runbooks that act on its machines."""

from drover.lab.clouds.models import LedgerAction, MachinePhase
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.fleet import NODES
from tests.support.operations import OperationHandle, start

BOOT_SECONDS = 0.3


class CloudGroup:
    def __init__(self, fleet, cloud, name):
        self.fleet, self.cloud, self.name = fleet, cloud, name
        self.emulator = fleet.lab.clouds.emulators[cloud]
        self.model = self.emulator.model
        self.conditions = self.model.conditions
        self.pool = self.model.pools[name]

    @property
    def machines(self):
        """Return the machines by Node name, leaving out unfilled requests."""
        return {
            machine.node_name: machine for machine in self.pool.counted if machine.phase is not MachinePhase.REQUESTED
        }

    @property
    def size(self):
        """Return the size as the cloud counts it, which includes open requests."""
        return len(self.pool.counted)

    def done(self, *deeds):
        """Return the Node names of the machines that these cloud actions were done to, in order."""
        return [entry.node for entry in self.model.ledger_entries(*deeds) if entry.pool == self.name]

    def cloud_writes(self):
        return [call.action for call in self.emulator.calls if call.writes]

    def released(self):
        return self.done(LedgerAction.RELEASE, LedgerAction.CLOUD_SCALE_IN)

    async def nodes(self):
        return sorted(node.name for node in await self.fleet.nodes() if node.labels.get(marks.GROUP) == self.name)

    async def read(self):
        return await self.fleet.kube.get(f"/apis/gpu-drover.io/v1alpha1/nodegroups/{self.name}")

    async def change(self, **spec):
        await self.fleet.patch(await self.read(), {"spec": spec})

    async def start_scale(self, count, **fields):
        return OperationHandle(
            self.fleet, await self.fleet.start("ScaleGroup", {"group": self.name, "count": count, **fields})
        )

    async def scale(self, count, **fields):
        return await (await self.start_scale(count, **fields)).result()

    async def failed_scale(self, code, count, **fields):
        return await (await self.start_scale(count, **fields)).failure(code)


async def add_cloud_group(fleet, cloud=Cloud.AWS, size=3, name="gpu", **fields):
    """Replace the fleet's nodes with a group's, named `gpu-0`, `gpu-1` and so on. `fields` are as in a manifest."""
    for node in await fleet.nodes():
        if node.name in NODES and marks.GROUP not in node.labels:
            await fleet.delete(node)
    await fleet.lab.clouds.add_group(cloud, size, name, **fields)
    group = CloudGroup(fleet, cloud, name)
    group.conditions.boot_seconds = BOOT_SECONDS
    assert len(group.machines) == size
    return group


async def run_on_node(fleet, workflow, node="gpu-0", **fields):
    return await (await start(fleet, workflow, node, **fields)).result()


async def expect_failure(fleet, workflow, code, node="gpu-0", **fields):
    """Run a workflow that must fail with `code`, and return the failure's JSON."""
    return await (await start(fleet, workflow, node, **fields)).failure(code)


async def make_unreachable(group, node, *, power_off=False):
    """Make the node unreachable, and mark it now as the node controller would almost a minute later."""
    machine = group.machines[node]
    group.model.power_off(machine, recorded=False) if power_off else group.model.hang(machine)
    await group.fleet.until_node(node, lambda found: "lab.gpu-drover.io/powered-off" in found.annotations)
    unknown = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}
    await group.fleet.patch(node, {"status": {"conditions": [unknown]}}, "status")


def blocker_causes(failure):
    return {blocker["code"]: blocker["cause"] for blocker in failure["blockers"]}
