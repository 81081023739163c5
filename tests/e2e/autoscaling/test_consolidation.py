"""Tests that a group that consolidates moves pods, with a real scheduler, instead of buying or keeping a node."""

from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import workloads
from tests.e2e.autoscaling.test_autoscaling import autoscaled
from tests.support.groups import apply, node_groups, speed_up_clouds
from tests.support.operations import model_server


async def test_a_group_makes_room_instead_of_buying_and_then_releases_an_underused_node(fleet):
    group = await autoscaled(fleet, size=3, autoscaling={"consolidate": True})
    speed_up_clouds(fleet)
    for number, gpus in enumerate((1, 2, 3)):
        await fleet.apply(*model_server(f"llm-{number}", gpus=gpus), on=f"gpu-{number}")

    large = await fleet.apply(workloads.deployment("large", gpus=8))

    assert (group.size, group.done(LedgerAction.BUY)) == (3, [])

    async def consolidation():
        return (await node_groups(fleet))["gpu"]["status"]["autoscaler"]["consolidation"]

    await fleet.until(consolidation, lambda status: "running" not in status)
    spec = (await node_groups(fleet))["gpu"]["spec"]
    await apply(fleet, "gpu", spec | {"autoscaling": {"consolidate": True, "idleAfter": "1s"}})
    await fleet.until(group.nodes, lambda nodes: len(nodes) == 2)
    await fleet.until(consolidation, lambda status: "running" not in status)

    assert (len(group.released()), group.done(LedgerAction.BUY)) == (1, [])
    assert [await fleet.outages.seconds(f"llm-{number}") for number in range(3)] == [0, 0, 0]
    await fleet.until_ready(*large)
