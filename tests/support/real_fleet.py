"""The `fleet` of tests/real: `real-0` to `real-2`, empty and healthy, in the group `real` on the emulated AWS.

It is a `LabFleet`, with the checker, the commands and the workers. `add_nodes` adds a simulated node.
"""

import asyncio

from drover.kube.client import PatchType
from drover.kube.kinds import GROUPS
from drover.lab.agents.fault_injection import inject_fault
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES, LabCluster
from drover.lab.real import layout
from drover.lab.real.running import add_real_group, until_usable
from drover.lab.waiting import until
from drover.model.common.enums import Cloud
from drover.servers.process import log_tail
from tests.support.fleet import LabFleet
from tests.support.processes.commands import run
from tests.support.shared_lab import SharedLab

REAL_NODES = ("real-0", "real-1", "real-2")
_KUBELETS_CONDITIONS = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure")


class SharedRealLab(SharedLab):
    """Reuses the machines if a test left them alone. Otherwise all are replaced, and keep their images."""

    async def remember_nodes(self):
        self._nodes = await self.kube.items(NODES, labelSelector=layout.LABEL)
        self._group = await self.kube.get(f"{GROUPS.path()}/{layout.GROUP}")
        self._machines = self._machine_states()
        self._permanent |= set(map(objects.uid, self._nodes))
        self.machines_changed = False

    async def empty(self):
        cluster, real = LabCluster(self.kube), self.lab.real
        await self.terminate_workflows()
        await real.run_agents(True)
        self._reusing = await self._machines_are_as_new()
        if not self._reusing:
            names = {*REAL_NODES, *self._machine_states()}
            self.lab.clouds.reset()
            await asyncio.gather(*(real.remove_machine(name, keep_disk=name in REAL_NODES) for name in names))
            self._permanent -= set(map(objects.uid, self._nodes))
        await super().empty()
        if self._reusing:
            await self._restore_objects()
            await until_usable(cluster, real, REAL_NODES, agents=True)
        else:
            await add_real_group(cluster, self.lab.clouds, Cloud.AWS, len(REAL_NODES), agents=True)
            await self.remember_nodes()

    def _reset_clouds(self):
        """Do nothing, because `empty` has already reset the clouds if the machines are to be replaced."""

    def _grace_for(self, item):
        """Give a real pod a grace period, because its containers would linger after a forced deletion."""
        on_real_node = item.get("spec", {}).get("nodeName") in REAL_NODES and "containers" in item["spec"]
        return 1 if self._reusing and on_real_node else 0

    def _machine_states(self):
        machines = [machine for cloud in self.lab.clouds.emulators.values() for machine in cloud.model.machines]
        return {machine.node_name: (machine.up, machine.boots) for machine in machines}

    async def _machines_are_as_new(self):
        def identity(node):
            return objects.uid(node), node["status"]["nodeInfo"]["bootID"], objects.is_ready(node)

        nodes = await self.kube.items(NODES, labelSelector=layout.LABEL)
        untouched = not (self.machines_changed or self.lab.clouds.ledger()) and self._machine_states() == self._machines
        return untouched and list(map(identity, nodes)) == list(map(identity, self._nodes))

    async def _restore_objects(self):
        for emulator in self.lab.clouds.emulators.values():
            emulator.clear_faults()
            emulator.calls.clear()
        await self.kube.create(GROUPS.path(), self._group | {"metadata": {"name": layout.GROUP}})
        for node in self._nodes:
            await until(lambda node=node: self._restore_node(node), f"{objects.name(node)} to be as it was")

    async def _restore_node(self, saved):
        """Restore the node, and return whether it already matched the saved copy."""
        path = f"{NODES}/{objects.name(saved)}"
        node = await self.kube.get(path)
        added = [found["type"] for found in node["status"]["conditions"] if found["type"] not in _KUBELETS_CONDITIONS]
        parts = {"labels": objects.labels, "annotations": objects.annotations}
        if not added and node["spec"] == saved["spec"] and all(read(node) == read(saved) for read in parts.values()):
            return True
        metadata = {part: dict.fromkeys(read(node)) | read(saved) for part, read in parts.items()}
        await self.kube.patch(path, {"metadata": metadata, "spec": dict.fromkeys(node["spec"]) | saved["spec"]})
        removals = {"status": {"conditions": [{"type": kind, "$patch": "delete"} for kind in added]}}
        await self.kube.patch(f"{path}/status", removals, PatchType.STRATEGIC)
        return False


class RealFleet(LabFleet):
    first_nodes = ()

    @property
    def real(self):
        return self.lab.real

    async def run(self, *argv, node=None, status=0):
        """Run a command in the lab's network or on the node, and return a `CommandResult`."""
        return await run(*self.real.command(argv, node=node), env=self.environment(), status=status)

    async def fault(self, node, kind, **options):
        """Inject a fault as `drover lab fault` does. `power-off` cuts the power, and `clear` turns it on again."""
        self._bench.machines_changed = True
        await inject_fault(self.lab, self.kube, node, kind, **options)

    def reboot(self, node):
        """Start a reboot that Drover did not ask for, and that is therefore in no ledger."""
        model = self.lab.clouds.emulators[Cloud.AWS].model
        [machine] = [machine for machine in model.machines if machine.node_name == node]
        model.power_off(machine, recorded=False)
        model.start(machine, recorded=False)

    async def until_usable(self, *names, agents=True):
        await until_usable(self, self.real, names or REAL_NODES, agents=agents)

    def post_mortem(self):
        logs = [self.lab.folder.logs / "real-nodes.log", *sorted(self.lab.folder.logs.glob("real-*/kubelet.log"))]
        return [*super().post_mortem(), *((f"Log {log}", log_tail(log, 10)) for log in logs)]
