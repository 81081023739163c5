"""The baseline: the real `kubectl drain`, on one copy of the work with the budget and on one without."""

import asyncio

from drover.lab.demo.context import DemoContext, exit_status, require_success
from drover.lab.demo.demo_workloads import SERVER, DemoResult, deployed_workloads
from drover.lab.kube.cluster import LabCluster

TIMEOUT = 4  # kubectl looks at its timeout only between tries, which are 5 s apart
_REFUSED_BY_BUDGET = "disruption budget"


async def drain_with_kubectl(scene: DemoContext) -> tuple[DemoResult, DemoResult]:
    """With the budget, and without. Leaves the cluster as it found it."""
    screen = scene.screen
    screen.heading("First, kubectl drain")
    screen.narrate("Two copies of the work: on gpu-0 with the budget, on gpu-1 without it.")
    screen.waiting_for("the pods to be ready")
    async with (
        deployed_workloads(scene.kube, "budget", "gpu-0", budget=True) as guarded,
        deployed_workloads(scene.kube, "no-budget", "gpu-1", budget=False) as unguarded,
    ):
        works = scene.board.works = [guarded, unguarded]
        for work in works:
            await work.cluster.until_ready(*work.created)
        # Both at once, or one drain could send its pods to the other's node.
        await LabCluster(scene.kube).set_cordons({work.node for work in works}, True)
        stuck = await scene.kubectl("drain", guarded.node, f"--timeout={TIMEOUT}s")
        await require_success(await scene.kubectl("drain", unguarded.node))
        without_budget = await unguarded.result()
        screen.narrate(f"gpu-1 is empty, and {SERVER} was down for {without_budget.outages[SERVER]:.1f} s.", "red")
        if not await exit_status(stuck) or _REFUSED_BY_BUDGET not in stuck.log.read_text():
            raise stuck.exit_error()
        screen.narrate(f"On gpu-0 the budget refused to let {SERVER} go, and kubectl timed out.", "red")
        with_budget = await guarded.result()
    scene.board.works = []
    await asyncio.gather(*(work.cluster.clear(*work.created) for work in works))
    await LabCluster(scene.kube).set_cordons({work.node for work in works}, False)
    return with_budget, without_budget
