"""Tests that in-place changes reach the pool and its machines through each cloud's real SDK, and recreate no node."""

import asyncio

import pytest

from drover.clouds.gcp.cluster import cluster_path
from drover.lab.clouds.models import LedgerAction
from drover.model.clouds.pools import PoolState
from drover.model.common.enums import Cloud
from tests.support.groups import HOSTED

BEFORE = {
    "labels": {"team": "ml", "stale": "yes"},
    "taints": ["dedicated=ml:NoSchedule", "stale:NoSchedule", "soft:NoSchedule"],
    "tags": {"owner": "research", "stale": "yes"},
}
AFTER = {
    "labels": {"team": "serving", "fresh": "yes"},
    "taints": ["dedicated=serving:NoSchedule", "soft:PreferNoSchedule"],
    "tags": {"owner": "product", "fresh": "yes"},
}


def tags_on_machines(rig, cloud):
    pool = rig.model.pools["h100"]
    held = [pool.record["properties"]["tags"]] if cloud is Cloud.AZURE else [machine.tags for machine in pool.counted]
    return [{key: value for key, value in tags.items() if "/" not in key} for tags in held]


@pytest.mark.parametrize("cloud", HOSTED)
async def test_labels_taints_and_tags_change_with_no_machine_touched_and_a_repeat_sends_nothing(rig_for, cloud):
    rig = await rig_for(cloud)
    before, first = await rig.running(2, **BEFORE)
    ledger = list(rig.model.ledger)

    wanted = await rig.change(before, **AFTER)
    pool = await rig.pool("h100")
    assert dict(pool.labels) == wanted.labels
    assert sorted(map(str, pool.taints)) == AFTER["taints"]
    assert all(tags == AFTER["tags"] for tags in tags_on_machines(rig, cloud))
    assert (pool.machines, rig.model.ledger) == (first.machines, ledger)

    writes = rig.writes()
    await rig.change(wanted, **AFTER)
    assert rig.writes() == writes

    await rig.change(wanted)
    pool = await rig.pool("h100")
    assert (len(pool.labels), pool.taints, any(tags_on_machines(rig, cloud))) == (1, [], False)


@pytest.mark.parametrize("cloud", HOSTED)
async def test_labels_taints_and_tags_that_someone_else_put_on_the_pool_stay(rig_for, cloud):
    rig = await rig_for(cloud)
    await rig.running(1, **BEFORE)
    await rig.change(await rig.wanted(), labels={"fresh": "yes"}, tags={"fresh": "yes"})
    pool = await rig.pool("h100")
    assert (pool.labels["stale"], pool.labels["fresh"], len(pool.taints)) == ("yes", "yes", 3)
    assert tags_on_machines(rig, cloud) == [{**BEFORE["tags"], "fresh": "yes"}]


@pytest.mark.parametrize(
    ("cloud", "settings"), [(Cloud.AWS, ["autoRepair", "zoneRebalancing"]), (Cloud.GCP, ["autoRepair", "autoUpgrade"])]
)
async def test_the_node_disruption_features_of_each_cloud_can_be_enabled_and_disabled(rig_for, cloud, settings):
    rig = await rig_for(cloud)
    wanted, _ = await rig.running(1)
    wanted = await rig.change(wanted, **dict.fromkeys(settings, True))
    assert [hazard.feature for hazard in (await rig.pool("h100")).hazards] == settings
    await rig.change(wanted)
    assert (await rig.pool("h100")).hazards == []


async def test_the_emulated_gke_recreates_nodes_for_the_resource_labels_that_drover_never_sends(rig_for):
    rig = await rig_for(Cloud.GCP)
    await rig.running(2)
    api = rig.provider._api
    change = {"name": f"{cluster_path(api)}/nodePools/h100", "resource_labels": {"labels": {"a": "b"}}}
    await asyncio.to_thread(lambda: api.send(api.gke.update_node_pool, **change))
    await rig.until("h100", lambda pool: pool.state is PoolState.READY)
    assert len(rig.model.ledger_entries(LedgerAction.CLOUD_SCALE_IN)) == 2


@pytest.mark.parametrize(
    ("cloud", "sent"),
    [
        (Cloud.AWS, "'version': '1.34'"),
        (Cloud.AZURE, "'orchestratorVersion': '1.34'"),
        (Cloud.GCP, "'version': '1.34'"),
        (Cloud.LAMBDA, "DROVER_KUBERNETES_VERSION=1.34"),
    ],
)
async def test_a_pinned_version_reaches_the_cloud(rig_for, cloud, sent):
    rig = await rig_for(cloud)
    await rig.running(1, kubernetesVersion="v1.34")
    assert sent in repr([call.params for call in rig.writes()])
