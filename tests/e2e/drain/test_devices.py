"""Tests pods that request GPUs through DRA or a resource other than `nvidia.com/gpu`, with the real scheduler."""

from datetime import timedelta

from drover.kube.health.validation_pods import ValidationPods
from drover.kube.snapshot import read_fleet
from drover.lab import lab_marks
from drover.lab.kube.cluster import RESOURCE_API
from drover.lab.manifests import nodes
from drover.lab.manifests.workloads import claim_template, deployment, indexed_job, pod, resource_claim, stateful_set
from drover.model.common import marks
from drover.model.drain.pod_marks import OperationMark
from tests.support.fakes.fleet import OPERATION
from tests.support.health import VALIDATION_POD
from tests.support.jobs import start_job_on, until_job_ready
from tests.support.machines import add_cloud_group
from tests.support.operations import add_backlog, blockers, drain, methods, plan, quota, start_drain, warnings
from tests.support.shared_lab import DROVER_NAMESPACE

PLACEHOLDERS_CLAIMS = f"{RESOURCE_API}/namespaces/{DROVER_NAMESPACE}/resourceclaims"
LARGE = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0"


async def add_dra_nodes(fleet, *cards):
    await fleet.add_nodes(*(nodes.node(f"dra-{n}", gpus=gpus, devices="dra") for n, gpus in enumerate(cards)))


async def held_by_placeholders(fleet):
    claims = await fleet.kube.items(PLACEHOLDERS_CLAIMS)
    allocations = (claim.get("status", {}).get("allocation") for claim in claims)
    return sorted(len(allocation["devices"]["results"]) for allocation in allocations if allocation)


async def test_claims_are_forecast_and_their_devices_are_kept_from_waiting_pods(fleet):
    await add_dra_nodes(fleet, 8, 4)
    unknown_to_drover = claim_template("odd", 2, cel="!isIP(device.driver)")
    await fleet.create(claim_template("one", cel=LARGE), unknown_to_drover, resource_claim("shared", 3))
    ordered = {"podManagementPolicy": "OrderedReady"}
    await fleet.apply(stateful_set("db", claim_template="odd"), on="dra-0")
    await fleet.apply(stateful_set("pair", 2, ordered, resource_claim="shared"), on="dra-0")
    listed = (await fleet.drover("nodes", "--json", status=0)).json["nodes"]
    assert [(node["gpus_used"], node["gpus_allocatable"], node["idle"]) for node in listed[:2]] == [
        (5, 8, False),
        (0, 4, True),
    ]
    assert "too few free devices" in (await blockers(fleet, "dra-0"))["NoRoom"]

    await fleet.add_nodes(nodes.node("dra-2", gpus=1, devices="dra"))
    await fleet.replace_node("dra-1", gpus=5, devices="dra")
    await fleet.until(lambda: plan(fleet, "dra-0"), lambda planned: not planned["blockers"])
    await fleet.apply(deployment("chat", claim_template="one"), on="dra-0")
    assert "cannot evaluate" in warnings(await plan(fleet, "dra-0"))
    webhook = await fleet.deny_evictions("not yet")
    draining = await start_drain(fleet, "dra-0")
    await draining.until_waiting("not yet")
    assert await held_by_placeholders(fleet) == [2, 3]
    await add_backlog(fleet, claim_template="one")
    webhook.allow()

    assert methods((await draining.result())["moved"]) == {"chat": "label", "db": "placeholder", "pair": "placeholder"}
    places = {app: {found.node for found in await fleet.pods(app) if found.ready} for app in ("chat", "db", "pair")}
    assert places == {"chat": {"dra-2"}, "db": {"dra-1"}, "pair": {"dra-1"}}
    await fleet.until(lambda: fleet.kube.items(PLACEHOLDERS_CLAIMS), lambda claims: not claims)


async def test_a_job_with_claims_moves_though_the_worker_dies_before_its_placeholder_has_one(fleet):
    await add_dra_nodes(fleet, 8, 8, 8)
    await fleet.create(claim_template("node", 8))
    await start_job_on(fleet, ("dra-0", "dra-1"), indexed_job("train", 2, claim_template="node"))
    proxy = await fleet.proxy()
    creating_claim = proxy.hold("POST .*/resourceclaims")
    worker = await fleet.start_worker(proxy)
    draining = await start_drain(fleet, "dra-0")
    await creating_claim.reached()
    await worker.kill()
    creating_claim.drop()
    await fleet.start_worker()

    await draining.result()
    assert sorted(rank.node for rank in await until_job_ready(fleet, 2)) == ["dra-1", "dra-2"]


async def test_a_worker_without_access_to_the_claims_api_stops_no_pod_before_it_is_replaced(fleet):
    await add_dra_nodes(fleet, 8, 8)
    await fleet.create(claim_template("one"))
    await fleet.apply(deployment("chat", claim_template="one"), on="dra-0")
    await fleet.apply(stateful_set("db", claim_template="one"), on="dra-0")
    proxy = await fleet.proxy()
    refusal = 'User "drover" cannot list resource "resourceclaims"'
    proxy.answer(f"GET {RESOURCE_API}/resourceclaims", 403, refusal, times=None)
    proxy.answer(f"GET {RESOURCE_API}/(resourceslices|deviceclasses)", 404, times=None)
    await fleet.start_worker(proxy)

    assert "cannot read the DRA objects" in (await blockers(fleet, "dra-0"))["NoRoom"]
    moved = (await drain(fleet, "dra-0", allow=["no-room"]))["moved"]
    assert methods(moved) == {"chat": "label", "db": "evict"}


async def test_a_quota_that_would_refuse_the_replacements_claim_blocks_until_it_is_raised(fleet):
    def device_quota(devices):
        return quota(0) | {"spec": {"hard": {"gpu.nvidia.com.deviceclass.resource.k8s.io/devices": str(devices)}}}

    await add_dra_nodes(fleet, 8, 8)
    await fleet.apply(claim_template("two", 2), device_quota(3))
    await fleet.apply(deployment("chat", claim_template="two"), on="dra-0")
    refused = await fleet.until(lambda: plan(fleet, "dra-0"), lambda planned: planned["blockers"])
    assert [blocker["code"] for blocker in refused["blockers"]] == ["QuotaExceeded"]
    await fleet.apply(device_quota(4))
    await fleet.until(lambda: plan(fleet, "dra-0"), lambda planned: not planned["blockers"])
    assert methods((await drain(fleet, "dra-0"))["moved"]) == {"chat": "label"}


async def test_mig_time_sliced_and_amd_devices_are_kept_by_placeholders(fleet):
    resources = {"mig": "nvidia.com/mig-3g.40gb", "shared": "nvidia.com/gpu.shared", "amd": "amd.com/gpu"}
    for setup, resource in resources.items():
        await fleet.add_nodes(nodes.node(f"{setup}-0", gpus=2, devices=setup))
        await fleet.apply(stateful_set(setup, gpus=0, requests={resource: "2"}))
        assert f"too little free {resource}" in (await blockers(fleet, f"{setup}-0"))["NoRoom"]
    await fleet.add_nodes(*(nodes.node(f"{setup}-1", gpus=2, devices=setup) for setup in resources))
    drains = {setup: await start_drain(fleet, f"{setup}-0") for setup in resources}
    for setup, draining in drains.items():
        assert methods((await draining.result())["moved"]) == {setup: "placeholder"}
        assert (await fleet.pod(setup)).node == f"{setup}-1"


async def test_claims_scale_up_an_empty_group_which_keeps_the_nodes_while_they_are_used(fleet):
    group = await add_cloud_group(fleet, size=0, devices="dra", autoscaling={"idleAfter": "1s"})
    await fleet.add_nodes(
        nodes.node("installs-the-classes", devices="dra", taints=[{"key": "x", "effect": "NoSchedule"}])
    )
    await fleet.shared_worker()
    await fleet.create(claim_template("five", 5))
    _, second = await fleet.apply(pod("first", claim_template="five"), pod("second", claim_template="five"))
    assert len(group.machines) == 2

    await fleet.delete(second)
    members = await fleet.until(
        lambda: fleet.kube.items("/api/v1/nodes", labelSelector=f"{marks.GROUP},{lab_marks.DEVICES}=dra"),
        lambda found: len(found) == 1,
    )
    assert members[0]["metadata"]["name"] == (await fleet.pod("first")).node
    await fleet.until(fleet.open_workflows, lambda running: not running)


async def test_a_validation_pod_gets_all_of_a_nodes_gpus_however_they_are_offered(fleet):
    setups = ("dra", "dra-mig", "mig", "shared")
    await fleet.add_nodes(*(nodes.node(setup, gpus=2, devices=setup) for setup in setups))
    await fleet.set_cordons(set(setups), True)
    seen, pods = await read_fleet(fleet.kube, None, ""), ValidationPods(fleet.kube, fleet.namespace)
    mark = OperationMark(operation=OPERATION)
    for setup in setups:
        await pods.start(VALIDATION_POD, seen.nodes.get(setup), mark, "1", timedelta(minutes=5))
        await pods.poll(seen.nodes.get(setup), mark, "1", None)
    running = await fleet.until(fleet.pods, lambda found: [started.ready for started in found] == [True] * 4)
    given = {started.node: started["metadata"]["annotations"][lab_marks.GIVEN_GPUS] for started in running}
    assert given == dict.fromkeys(setups, "0,1")
    for started in running:
        await fleet.delete(started, grace=0)
