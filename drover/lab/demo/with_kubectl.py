"""The demo's baseline: the real `kubectl drain`, on one copy of the workloads with a PDB and one without."""

import asyncio

from drover.lab.demo.context import DemoContext
from drover.lab.demo.demo_workloads import SERVER, DemoResult, deployed_workloads
from drover.lab.kube.cluster import LabCluster
from drover.lab.waiting import until
from drover.servers.process import ChildProcess

TIMEOUT = 4  # kubectl checks its timeout only between attempts, which are 5 s apart.
_REFUSED_BY_PDB = "disruption budget"


async def drain_with_kubectl(demo: DemoContext) -> tuple[DemoResult, DemoResult]:
    """Return the results with the PDB and without it, and leave the cluster as it was."""
    screen = demo.screen
    screen.heading("First, kubectl drain for comparison")
    screen.narrate("Two copies of the workloads start: one on gpu-0 with the PDB, and one on gpu-1 without it.")
    screen.waiting_for("the pods to be ready")
    async with (
        deployed_workloads(demo.kube, "pdb", "gpu-0", pdb=True) as guarded,
        deployed_workloads(demo.kube, "no-pdb", "gpu-1", pdb=False) as unguarded,
    ):
        copies = demo.board.copies = [guarded, unguarded]
        for copy in copies:
            await copy.cluster.until_ready(*copy.created)
        # Cordon both nodes first, or one drain could send its pods to the other's node.
        await LabCluster(demo.kube).set_cordons({copy.node for copy in copies}, True)
        stuck = await demo.start_command("kubectl", "drain", guarded.node, f"--timeout={TIMEOUT}s")
        unblocked = await demo.start_command("kubectl", "drain", unguarded.node)
        if await _exit_status(unblocked):
            raise unblocked.exit_error()
        without_pdb = await unguarded.result()
        screen.narrate(f"gpu-1 is drained, but {SERVER} was down for {without_pdb.outages[SERVER]:.1f} s.", "red")
        if not await _exit_status(stuck) or _REFUSED_BY_PDB not in stuck.log.read_text():
            raise stuck.exit_error()
        screen.narrate(f"On gpu-0 the PDB blocked the eviction of {SERVER}, so kubectl timed out.", "red")
        with_pdb = await guarded.result()
    demo.board.copies = []
    await asyncio.gather(*(copy.cluster.clear(*copy.created) for copy in copies))
    await LabCluster(demo.kube).set_cordons({copy.node for copy in copies}, False)
    return with_pdb, without_pdb


async def _exit_status(command: ChildProcess) -> int:
    await until(lambda: not command.running, f"{command.name} to end")
    return await command.wait()
