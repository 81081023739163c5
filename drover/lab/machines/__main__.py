"""Simulates the machine of every Node that has the lab's label.

Usage: `python -m drover.lab.machines KUBECONFIG POD_START LEASE_SECONDS AGENT_PORT SETTINGS`
"""

import asyncio
import sys
from pathlib import Path

from drover.kube.client import Json, KubeClient
from drover.lab import lab_marks
from drover.lab.agents.fault_reports import KernelFaultReporter
from drover.lab.agents.simulated import serving_agents
from drover.lab.kube import objects
from drover.lab.kube.cluster import FIELD_MANAGER, NODES
from drover.lab.kube.mirror import Mirror, mirroring
from drover.lab.machines import READY_LINE
from drover.lab.machines.heartbeats import NodeHeartbeats
from drover.lab.machines.kubelets import SimulatedKubelets
from drover.lab.machines.storage import SimulatedCsiDriver


async def simulate(kubeconfig: str, pod_start: float, lease_seconds: float, agent_port: int, settings: Path) -> None:
    def node_changed(node: Json, deleted: bool) -> None:
        heartbeats.queue.add(objects.name(node))
        kubelets.wake(objects.name(node))
        fault_reporter.node_changed(node, deleted)

    async with KubeClient.from_kubeconfig(kubeconfig, field_manager=FIELD_MANAGER) as kube:
        fault_reporter = KernelFaultReporter(kube, settings)
        nodes = Mirror(kube, NODES, node_changed, labelSelector=lab_marks.SIMULATED)
        heartbeats = NodeHeartbeats(kube, nodes.items, lease_seconds)
        storage = SimulatedCsiDriver(kube, nodes.items, lambda node: kubelets.wake(node))
        kubelets: SimulatedKubelets = SimulatedKubelets(kube, nodes.items, pod_start, storage.volumes_ready)
        pods = Mirror(kube, "/api/v1/pods", kubelets.pod_changed, fieldSelector="spec.nodeName!=")
        agents = serving_agents(kube, nodes.items, kubelets.given_devices, agent_port)
        async with mirroring(nodes, pods, kubelets.resource_claims, *storage.mirrors), agents:
            print(READY_LINE, flush=True)
            await asyncio.gather(*(queue.run() for queue in (heartbeats.queue, kubelets.queue, *storage.queues)))


if __name__ == "__main__":
    config, start, lease, port, settings_file = sys.argv[1:]
    asyncio.run(simulate(config, float(start), float(lease), int(port), Path(settings_file)))
