"""Tests that a group that consolidates moves pods, with a real scheduler, instead of buying or keeping a node."""

from drover.kube.budgets.halt import HaltStore
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import workloads
from tests.e2e.autoscaling.test_autoscaling import autoscaled
from tests.support.defrag import add_pending, assert_nothing_left, evicted_apps, scatter
from tests.support.groups import apply, node_groups, speed_up_clouds
from tests.support.operations import hold_new_pods, model_server
from tests.support.shared_lab import DROVER_NAMESPACE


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


async def test_a_consolidation_is_undone_during_a_halt_once_its_group_stops_consolidating(fleet):
    await autoscaled(fleet, size=2, maxNodes=2, autoscaling={"consolidate": True})
    await scatter(fleet, {"gpu-0": [1], "gpu-1": [2]})
    await hold_new_pods(fleet)
    await add_pending(fleet, workloads.deployment("large", gpus=8))
    await fleet.until_pods(None, lambda pods: len(pods) == 4)  # The replacement has been created.

    await HaltStore(fleet.kube, DROVER_NAMESPACE).set("a test", "")
    await fleet.kubectl(
        "patch", "nodegroup", "gpu", "--type=merge", '-p={"spec":{"autoscaling":{"consolidate":false}}}'
    )

    groups = await fleet.until(lambda: node_groups(fleet), lambda found: "Cancelled: " in str(found["gpu"]["status"]))
    assert "running" not in groups["gpu"]["status"]["autoscaler"]["consolidation"]
    assert evicted_apps(fleet) == []
    await assert_nothing_left(fleet)
