"""Tests that an image is pulled while the old pod still runs, and that the result reports the outage."""

import pytest

from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.jobs import outage_of, start_job_on
from tests.support.operations import SOURCE, assert_untouched, drain, model_server, quota, start_drain

IMAGE = "registry.example:5000/model"  # a node lists it with its tag


async def slow_pulls(fleet, seconds, *nodes):
    for node in nodes or [other_node.name for other_node in await fleet.nodes() if other_node.name != SOURCE]:
        await fleet.annotate(node, lab_marks.PULL_SECONDS, f"{IMAGE}={seconds}")


def pullers(fleet):
    created = (write for write in fleet.writes("pods") if write.verb == "create" and not write.evicts)
    return [write for write in created if marks.PULLER in objects.labels(write.body)]


async def has_image_when_stopped(fleet, app, node):
    await fleet.violations()
    changes = sorted(fleet.checker.changes, key=lambda change: objects.version(change.item))
    stop = next(
        at
        for at, observed in enumerate(changes)
        if objects.labels(observed.item).get("app") == app and objects.terminating(observed.item)
    )
    before = [
        observed.item
        for observed in changes[:stop]
        if observed.resource == "nodes" and objects.name(observed.item) == node
    ]
    return [f"{IMAGE}:latest"] in [image["names"] for image in before[-1]["status"]["images"]]


async def test_a_pod_stops_only_once_its_new_node_has_its_image_and_its_outage_is_measured(fleet):
    database = workloads.stateful_set("db", gpus=4, image=IMAGE, annotations={lab_marks.START_SECONDS: "2"})
    await fleet.apply(database, workloads.service("db"), *model_server(), on=SOURCE)
    await slow_pulls(fleet, 2)

    result = await drain(fleet)

    assert await has_image_when_stopped(fleet, "db", (await fleet.pod("db")).node)
    container = pullers(fleet)[0].body["spec"]["containers"][0]
    assert (container["image"], container["command"]) == (f"{IMAGE}:latest", [f"/{pullers(fleet)[0].name}"])
    outage = outage_of(result, "db")
    assert outage["seconds"] >= 2
    assert outage["seconds"] == pytest.approx(await fleet.outages.seconds("db"), abs=1.5)
    assert outage["gpu_seconds"] == pytest.approx(4 * outage["seconds"], abs=0.1)
    assert (outage_of(result, "llm")["seconds"], outage_of(result, "llm")["gpu_seconds"]) == (0, 0)


async def test_a_private_image_is_pulled_from_its_own_namespace_past_pod_security_and_a_quota(fleet):
    private = workloads.indexed_job("train", 2, image=IMAGE, pod_spec={"imagePullSecrets": [{"name": "registry"}]})
    await fleet.keep_nodes(SOURCE, "gpu-1", "gpu-2")
    await start_job_on(fleet, (SOURCE, "gpu-1"), private)
    await fleet.apply(quota(16))
    await slow_pulls(fleet, 1, "gpu-2")

    await drain(fleet)

    [puller] = pullers(fleet)
    assert (puller.namespace, puller.body["spec"]["imagePullSecrets"]) == (fleet.namespace, [{"name": "registry"}])
    assert await has_image_when_stopped(fleet, "train", "gpu-2")
    await fleet.add_namespace(
        strict := f"{fleet.namespace}-strict", {"pod-security.kubernetes.io/enforce": "restricted"}
    )
    copy = {**puller.body, "metadata": {"name": "copy"}}
    assert await fleet.kube.create(f"/api/v1/namespaces/{strict}/pods", copy, dryRun="All")


async def test_a_pull_is_cancelled_with_its_drain_and_a_refused_or_endless_pull_is_skipped(fleet):
    await fleet.apply(workloads.stateful_set("db", image=IMAGE), on=SOURCE)
    await fleet.keep_nodes(SOURCE, "gpu-1", "gpu-2")
    await slow_pulls(fleet, 3600)
    pod, proxy = await fleet.pod("db"), await fleet.proxy()
    await fleet.start_worker(proxy, moves='{"pull_timeout": "4s"}')
    draining = await start_drain(fleet)
    await draining.until_waiting(f"must pull {IMAGE}")

    await draining.cancel()

    await assert_untouched(fleet, pod)
    assert await fleet.checker.leftovers() == []
    proxy.answer(
        lambda request: request.method == "POST" and "'nodeName': 'gpu-2'" in str(request.body), 403, "no", times=None
    )
    draining = await start_drain(fleet)
    await fleet.until_gone(pod)
    for node in ("gpu-1", "gpu-2"):
        await fleet.annotate(node, lab_marks.PULL_SECONDS, None)
    assert "gpu-2 could not pull the images" in " ".join((await draining.result())["warnings"])


async def test_an_eviction_reports_an_outage_that_has_not_ended(fleet):
    await fleet.apply(workloads.deployment("llm", gpus=2, annotations={lab_marks.STOP_SECONDS: "1"}), on=SOURCE)
    await fleet.keep_nodes(SOURCE)

    done = await fleet.drover("drain", SOURCE, "--policy", "evict", status=0)

    [row] = [line for line in done.stdout.splitlines() if line.startswith(f"Deployment {fleet.namespace}/llm")]
    assert "not back yet" in row
