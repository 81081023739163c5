"""Tests that a command names a missing worker, Temporal server or API server instead of hanging."""

import asyncio
import json
from contextlib import suppress

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from drover.lab.runtime.control_plane import write_kubeconfig
from drover.servers.ports import LOOPBACK, reserved_port
from tests.support.groups import manifest, on_node
from tests.support.operations import assert_untouched, drain, hold_new_pods, model_server
from tests.support.servers.relay import relaying


async def test_without_a_worker_the_command_says_so_and_nothing_runs_later(fleet):
    worker = await fleet.start_worker()
    await fleet.drover("pause", "gpu-3", status=0)
    await worker.kill()
    outcomes = await asyncio.gather(
        fleet.drover("pause", "gpu-0", status=1),
        fleet.drover("drain", "gpu-1", "--no-wait", status=1),
        fleet.drover("recall", "gpu-2", status=1, env={"DROVER_TASK_QUEUE": "never-polled"}),
    )
    for outcome, queue in zip(outcomes, [fleet.task_queue, fleet.task_queue, "never-polled"], strict=True):
        assert f"No worker is serving task queue {queue}. Nothing was changed." in outcome.output
    for name in ("pause-gpu-0", "drain-gpu-1"):
        found = await fleet.temporal.get_workflow_handle(f"{fleet.task_queue}-{name}").describe()
        assert found.status is WorkflowExecutionStatus.TERMINATED
    assert await fleet.open_workflows() == []


async def test_a_worker_that_is_too_busy_to_answer_is_waited_for(fleet):
    await fleet.without_shared_worker()

    async def take_tasks_and_finish_none():
        request = PollWorkflowTaskQueueRequest(namespace="default", task_queue=TaskQueue(name=fleet.task_queue))
        while True:
            with suppress(RPCError):
                await fleet.temporal.workflow_service.poll_workflow_task_queue(request)

    busy = asyncio.create_task(take_tasks_and_finish_none())
    try:
        command = await fleet.drover_in_background("pause", "gpu-0")
        await command.until_printed("The workers are busy")
        await fleet.start_worker()
    finally:
        busy.cancel()
    await command.finished(0)


async def test_a_server_that_is_closed_or_silent_is_named(fleet, tmp_path):
    async def says(expected, *words, status=1, module="starters.cli", **env):
        outcome = await fleet.drover(*words, env=env, status=status, module=module)
        assert expected in outcome.output
        return outcome

    def cluster_at(address):
        return str(write_kubeconfig(tmp_path / address[-5:], {"server": f"https://{address}"}, {"token": "dummy"}))

    with reserved_port() as port:
        closed = f"{LOOPBACK}:{port}"
        async with relaying() as relay:
            silent = relay.address
            await asyncio.gather(
                says(f"Temporal at {silent} cannot be reached: no answer.", "ops", TEMPORAL_ADDRESS=silent),
                says(f"https://{silent} cannot be reached: no answer.", "nodes", KUBECONFIG=cluster_at(silent)),
            )
        refused = f"{closed} cannot be reached: connection refused."
        *_, worker = await asyncio.gather(
            says(f"Temporal at {refused}", "drain", "gpu-0", TEMPORAL_ADDRESS=closed),
            says("Check TEMPORAL_NAMESPACE", "drain", "gpu-0", status=2, TEMPORAL_NAMESPACE="nowhere"),
            says(f"API server at https://{refused}", "nodes", KUBECONFIG=cluster_at(closed)),
            says(refused, module="starters.worker", KUBECONFIG=cluster_at(closed)),
        )
    assert json.loads(worker.stderr)["code"] == "ClusterUnreachable"


async def test_a_worker_that_has_lost_its_cluster_fails_a_new_command_and_serves_again_later(fleet):
    proxy = await fleet.proxy()
    await fleet.start_worker(proxy)
    await proxy.down()
    assert f"API server at {proxy.url} cannot be reached" in (await fleet.drover("drain", "gpu-0", status=1)).output
    await proxy.up()
    await fleet.drover("pause", "gpu-0", status=0)


async def test_a_waiting_command_says_what_is_lost_and_carries_on_when_it_is_back(fleet):
    await fleet.apply(*model_server(), on="gpu-0")
    let_go = await hold_new_pods(fleet)
    worker = await fleet.start_worker()
    async with relaying(fleet.lab.temporal_address) as relay:
        command = await fleet.drover_in_background("drain", "gpu-0", env={"TEMPORAL_ADDRESS": relay.address})
        await command.until_printed("llm-")
        relay.down()
        await command.until_printed(f"Temporal at {relay.address} cannot be reached")
        await worker.kill()
        await relay.up()
        await command.until_printed("No worker is serving")
        await let_go()
        await fleet.start_worker()
        await command.finished(0)


async def test_a_waiting_command_names_a_lost_cluster_and_a_cancel_persists_until_a_worker_starts(fleet):
    await fleet.apply(*model_server(), on="gpu-0")
    pod = await fleet.pod("llm")
    await hold_new_pods(fleet)
    proxy = await fleet.proxy()
    worker = await fleet.start_worker(proxy)
    waiting = await fleet.drover_in_background("drain", "gpu-0")
    await waiting.until_printed("llm-")
    await proxy.down()
    await waiting.until_printed(f"API server at {proxy.url} cannot be reached")
    await worker.kill()
    assert (
        "The cancel is recorded" in (await fleet.drover("cancel", f"{fleet.task_queue}-drain-gpu-0", status=1)).output
    )
    await fleet.start_worker()
    assert "Cancelled" in (await waiting.finished(1)).output
    await assert_untouched(fleet, pod)


async def test_without_a_terminal_each_line_of_the_workers_log_is_json_that_names_its_node(fleet):
    await fleet.create(manifest("h100", on_node("gpu-0")))
    await fleet.apply(*model_server(), on="gpu-0")
    worker = await fleet.start_worker()
    await drain(fleet, id="the-drain")
    await fleet.drover("drain", "gpu0", status=2)
    await worker.stop()
    lines = [json.loads(line) for line in worker.log.read_text().splitlines()]
    assert all({"node", "group", "workflow_id", "level", "timestamp"} <= line.keys() for line in lines)
    assert {(line["node"], line["group"]) for line in lines if line["workflow_id"] == "the-drain"} == {
        ("gpu-0", "h100")
    }
    assert lines[-1]["event"] == "worker stopped"
