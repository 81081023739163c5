import asyncio

import pytest

from drover.kube.client import ApiError, KubeClient
from drover.lab import lab_marks
from drover.lab.manifests import volumes
from drover.lab.manifests.workloads import daemon_set, deployment, job, pod, priority_class
from drover.model.common.errors import DroverError

NODE = "/api/v1/nodes/gpu-0"


@pytest.fixture
async def proxy(fleet):
    return await fleet.proxy()


@pytest.fixture
async def client(proxy):
    async with KubeClient.from_kubeconfig(str(proxy.kubeconfig)) as client:
        yield client


async def label(fleet, client, value):
    await client.patch(NODE, {"metadata": {"uid": (await fleet.node("gpu-0")).uid, "labels": {"step": value}}})


async def step(fleet):
    return (await fleet.node("gpu-0")).labels.get("step")


@pytest.mark.parametrize("after", [False, True])
async def test_the_proxy_holds_the_nth_write_before_or_after_the_server_has_it(fleet, proxy, client, after):
    trap = proxy.hold(nth=2, after=after)
    await label(fleet, client, "one")
    second = asyncio.create_task(label(fleet, client, "two"))
    assert str(await trap.reached()) == f"PATCH {NODE}"
    assert (await step(fleet), second.done()) == ("two" if after else "one", False)
    trap.release()
    await second
    assert await step(fleet) == "two"
    await fleet.until(fleet.writes, lambda writes: len(writes) == 2)


async def test_a_dropped_request_never_arrives_but_one_whose_reply_is_dropped_does(fleet, proxy, client):
    trap = proxy.hold()
    lost = asyncio.create_task(label(fleet, client, "lost"))
    await trap.reached()
    trap.drop()
    with pytest.raises(DroverError, match="cannot be reached"):
        await lost
    assert await step(fleet) is None
    proxy.drop_reply()
    with pytest.raises(DroverError, match="cannot be reached"):
        await label(fleet, client, "unheard")
    assert await step(fleet) == "unheard"


async def test_the_proxy_can_answer_in_the_servers_place(proxy, client):
    proxy.answer("GET .*/nodes/", 429, "slow down")
    with pytest.raises(ApiError, match="429: slow down"):
        await client.get(NODE)
    await client.get(NODE)
    assert [request.status for request in proxy.requests] == [429, 200]


async def test_the_proxy_streams_watches_and_breaks_them_when_it_goes_down(fleet, proxy, client):
    watch = client.watch("/api/v1/nodes", (await client.get("/api/v1/nodes"))["metadata"]["resourceVersion"])
    await fleet.annotate("gpu-2", "seen")
    assert (await anext(watch))["object"]["metadata"]["name"] == "gpu-2"
    await proxy.down()
    with pytest.raises(DroverError, match="cannot be reached"):
        [event async for event in watch]
    with pytest.raises(DroverError, match="cannot be reached"):
        await client.get(NODE)
    await proxy.up()
    await client.get(NODE)


async def test_a_webhook_denies_evictions_until_it_is_set_to_allow_them(fleet):
    await fleet.apply(deployment("db"), on="gpu-0")
    webhook = await fleet.deny_evictions("switching over")
    assert "switching over" in (await fleet.kubectl("drain", "gpu-0", status=1)).output
    webhook.allow()
    await fleet.kubectl("drain", "gpu-0")


async def test_the_reset_removes_everything_that_a_test_left_even_objects_that_resist_deletion(fleet, bench):
    stubborn = {lab_marks.STOP_SECONDS: "3600"}
    await fleet.apply(
        priority_class("urgent", 10),
        *volumes.disk("data", annotations={lab_marks.HOLD_DETACH: "true"}),
        pod("slow", annotations=stubborn, claims=["data"]),
        deployment("llm", 5, annotations=stubborn),
        job("train"),
        daemon_set("plugin"),
    )
    await fleet.annotate("gpu-0", lab_marks.POWERED_OFF)
    await fleet.temporal.start_workflow("Forgotten", id="forgotten", task_queue="nobody")
    await fleet.until(fleet.open_workflows)

    await bench.empty()

    left = await fleet.kubectl("get", "nodes,pods,deploy,rs,ds,jobs,pv,pvc,volumeattachments", "-A", "-o", "name")
    assert left.stdout == ""
    assert not await fleet.get(priority_class("urgent", 10))
    assert not await fleet.open_workflows()
