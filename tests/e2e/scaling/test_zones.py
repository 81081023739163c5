"""Tests that a pod with a zonal disk gets a node in that zone when its group wakes or its node is replaced."""

import asyncio

from drover.lab.clouds.lambda_cloud.offers import WEST
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import volumes, workloads
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.groups import HOSTED, start_on_groups
from tests.support.machines import add_cloud_group, run_on_node


async def with_a_disk_in_its_last_zone(fleet, cloud):
    """Create a group with one node, in the zone that the cloud would not choose next."""
    name = cloud.value
    group = await add_cloud_group(fleet, cloud, 2, name)
    mounted = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    pod_spec = {"volumes": mounted, "nodeSelector": {marks.GROUP: name}}
    await run_on_node(fleet, "ReleaseNode", f"{name}-0")
    await fleet.apply(volumes.claim(name), workloads.stateful_set(name, pod_spec=pod_spec))
    return group


def zones_of(group):
    return sorted(machine.zone for machine in group.machines.values())


async def test_every_cloud_wakes_in_the_zones_that_it_had(fleet):
    in_two_regions = await add_cloud_group(fleet, Cloud.LAMBDA, 1, "lambda")
    *hosted, _ = await asyncio.gather(
        *(with_a_disk_in_its_last_zone(fleet, cloud) for cloud in HOSTED), in_two_regions.scale(2, region=WEST)
    )
    groups, (aws, azure, gcp) = [*hosted, in_two_regions], hosted
    before = [zones_of(group) for group in groups]
    await (await start_on_groups(fleet, "HibernateGroups", all=True)).result()
    await fleet.patch(
        await gcp.read(), {"status": {"hibernation": {"zones": None, "disks": None}}}
    )  # as 0.1.0 wrote it

    aws.conditions.stock[before[0][0]] = 0
    failure = await (await start_on_groups(fleet, "WakeGroups", "aws", timeout="2s")).failure("OutOfStock")
    assert f"It lacks a node in {before[0][0]}, where a pod has its disk." in failure["cause"]
    assert (failure["hibernated"], aws.size) == (["aws"], 0)

    aws.conditions.stock.clear()
    woken = await (await start_on_groups(fleet, "WakeGroups", all=True)).result()
    assert "so Drover may buy and then release up to 2 more machines." in woken["warnings"][1]
    assert woken["warnings"][3:] == ["Group azure will release 1 machine that came in other zones."]
    for group in hosted:
        await fleet.until_pods(group.name, lambda pods: [pod.ready for pod in pods] == [True])
    await fleet.until(lambda: [zones_of(group) for group in groups] == before)
    assert [len(group.done(LedgerAction.BUY)) for group in (aws, azure, gcp)] == [1, 2, 1]
    await fleet.until(fleet.open_workflows, lambda running: not running)


async def test_a_surge_gets_a_node_in_the_zone_of_the_disk_even_if_the_cloud_takes_no_zone(fleet):
    group = await with_a_disk_in_its_last_zone(fleet, Cloud.AZURE)
    before = zones_of(group)
    await run_on_node(fleet, "ReleaseNode", "azure-1", surge=True)
    await fleet.until(lambda: zones_of(group) == before)
    assert ((await fleet.pod("azure")).ready, len(group.done(LedgerAction.BUY))) == (True, 2)
    await fleet.until(fleet.open_workflows, lambda running: not running)
