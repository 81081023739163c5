"""Tests that a workload can request a checkpoint, or time to finish, before it is stopped."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from aiohttp import web

from drover.lab import lab_marks
from drover.lab.manifests import workloads
from drover.model.common import marks
from drover.servers.ports import reserved_port
from drover.servers.process import running_process
from tests.support.jobs import ever_bound, outage_of, start_job_on
from tests.support.operations import SOURCE, assert_untouched, blockers, drain, plan, start_drain, warnings

EXAMPLE = Path(__file__).parents[3] / "examples" / "checkpoint"
BY_ANNOTATION = {marks.CHECKPOINT: "annotation"}


async def confirm(fleet, pod):
    asked = await fleet.until(lambda: fleet.get(pod), lambda pod: marks.CHECKPOINT_REQUESTED in pod.annotations)
    await fleet.annotate(
        pod, marks.CHECKPOINT_CONFIRMED, json.loads(asked.annotations[marks.CHECKPOINT_REQUESTED])["id"]
    )


@asynccontextmanager
async def container_of(fleet, pod, folder, port):
    """Run the example's program with the environment that a kubelet would give it."""
    account, request = folder / pod.name, folder / f"{pod.name}.request"
    account.mkdir()
    token = await fleet.kube.create(f"/api/v1/namespaces/{fleet.namespace}/serviceaccounts/train/token", {"spec": {}})
    files = {"token": token["status"]["token"], "namespace": fleet.namespace}
    for name, text in (files | {"ca.crt": fleet.lab.folder.certificate.read_text()}).items():
        (account / name).write_text(text)
    server = urlsplit(fleet.kube.server)
    env = {"CHECKPOINT": folder / "model.json", "CHECKPOINT_REQUEST": request, "SERVICE_ACCOUNT": account}
    env |= {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": server.port, "NO_PROXY": "*"}
    env |= {"POD_NAME": pod.name, **({"CHECKPOINT_PORT": port, "POD_IP": pod["status"]["podIP"]} if port else {})}

    async def project_annotation():
        while not port and (now := await fleet.get(pod)):
            (account / "next").write_text(now.annotations.get(marks.CHECKPOINT_REQUESTED, ""))
            (account / "next").replace(request)
            await asyncio.sleep(0.1)

    command, log = [sys.executable, EXAMPLE / "train.py"], folder / f"{pod.name}.log"
    async with running_process("train.py", command, log, {name: str(value) for name, value in env.items()}) as program:
        projecting = asyncio.create_task(project_annotation())
        try:
            await program.wait_until_logged("starting at step")
            yield log
        finally:
            projecting.cancel()


@pytest.mark.parametrize("way", ["http", "annotation"])
async def test_the_example_training_loop_goes_on_from_the_checkpoint_that_it_was_asked_for(fleet, tmp_path, way):
    with reserved_port() as port:
        text = (
            (EXAMPLE / "job.yaml")
            .read_text()
            .replace("8765", str(port))
            .replace("checkpoint: http", f"checkpoint: {way}")
        )
        await fleet.apply(*reversed(list(yaml.safe_load_all(text))), on=SOURCE)
        port = port if way == "http" else None

        async with container_of(fleet, await fleet.pod("train"), tmp_path, port):
            result = await drain(fleet)
        saved = tmp_path / "model.json"
        [suspension, _] = fleet.writes("jobs")

        assert saved.stat().st_mtime < suspension.sent_at
        assert "without confirming" not in " ".join(result["warnings"])
        step = json.loads(saved.read_text())["step"]
        async with container_of(fleet, await fleet.pod("train"), tmp_path, port) as log:
            assert step > 0
            assert f"starting at step {step}\n" in log.read_text()


async def test_every_rank_confirms_before_any_stops_and_a_cancel_withdraws_the_request(fleet):
    await start_job_on(fleet, (SOURCE, "gpu-1"), workloads.indexed_job("train", 2, annotations=BY_ANNOTATION))
    first, second = await fleet.pods("train")
    draining = await start_drain(fleet)
    await confirm(fleet, first)
    await draining.until(
        lambda status: any(
            line.startswith(f"{fleet.namespace}/{second.name} must confirm") for line in status["waiting_for"]
        )
    )

    await draining.cancel()

    await assert_untouched(fleet, first)
    await assert_untouched(fleet, second)
    draining = await start_drain(fleet)
    await asyncio.gather(confirm(fleet, first), confirm(fleet, second))
    assert outage_of(await draining.result())["note"] == ""


async def test_a_pod_that_never_confirms_is_stopped_at_its_own_limit_and_no_redirect_is_followed(fleet):
    seen = []

    async def redirect(request):
        seen.append((request.path, sorted(await request.json())))
        return web.Response(status=307, headers={"Location": "/elsewhere"})

    with reserved_port() as port:
        wishes = {marks.CHECKPOINT: "HTTP ", marks.CHECKPOINT_PORT: str(port), marks.CHECKPOINT_TIMEOUT: "4s"}
        server = workloads.deployment("llm", annotations=wishes | {marks.CHECKPOINT_PATH: "/save"})
        server["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"containerPort": port}]
        await fleet.apply(server, on=SOURCE)
        runner = web.ServerRunner(web.Server(redirect))
        await runner.setup()
        await web.TCPSite(runner, (await fleet.pod("llm"))["status"]["podIP"], port).start()
        try:
            result = await drain(fleet, timeout="4s")  # which the workload's own limit lengthens
        finally:
            await runner.cleanup()

    assert "stopped without confirming a checkpoint (it answered 307)" in " ".join(result["warnings"])
    assert {(path, *fields) for path, fields in seen} == {("/save", "deadline", "id")}


async def test_a_job_is_left_to_finish_while_its_neighbours_move(fleet):
    patient = workloads.job("train", {"backoffLimit": 0}, annotations={marks.LET_FINISH: "2h"})
    hasty = workloads.stateful_set("db", annotations={marks.LET_FINISH: "1s"})
    await fleet.apply(patient, hasty, on=SOURCE)
    assert "is left to finish first, for up to 2h" in warnings(await plan(fleet))

    draining = await start_drain(fleet)
    await fleet.until_pods("db", lambda pods: [pod.ready and pod.node != SOURCE for pod in pods] == [True])
    await draining.until_waiting("is left to finish")
    await fleet.annotate(await fleet.pod("train"), lab_marks.FINISH_SECONDS, 0)
    result = await draining.result()

    assert (len(ever_bound(fleet)), fleet.writes("jobs"), outage_of(result)["seconds"]) == (1, [], 0)


async def test_a_malformed_annotation_blocks_by_name_until_it_is_fixed_or_allowed(fleet):
    await fleet.apply(workloads.stateful_set("db", annotations={marks.CHECKPOINT: "yes"}), on=SOURCE)

    found = await blockers(fleet)

    assert "gpu-drover.io/checkpoint is 'yes', not `annotation` or `http`" in found["BadAnnotation"]
    await drain(fleet, allow="do-not-disrupt")
