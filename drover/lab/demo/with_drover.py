"""The same work on a node that loses a GPU. No command is given, and the worker is killed half-way."""

import asyncio
from contextlib import suppress

import yaml

from drover.kube.health.agents import AgentClient
from drover.kube.snapshot import read_node
from drover.lab.access import until_worker_ready
from drover.lab.agents.fault_injection import inject_fault
from drover.lab.demo.context import DemoContext
from drover.lab.demo.demo_workloads import (
    JOB,
    ON_FAILED_GPU,
    POD_START,
    SERVER,
    STORE,
    DemoResult,
    DemoWorkloads,
    deployed_workloads,
)
from drover.lab.demo.narrator import Narrator
from drover.lab.kube import objects
from drover.lab.kube.mirror import mirroring
from drover.lab.waiting import until
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import DEFAULT_TASK_QUEUE, operation_id
from drover.servers.process import ChildProcess
from drover.settings import Settings

NODE = "gpu-0"
_EVICTED = f"{ON_FAILED_GPU} has lost its GPU, so it was evicted without waiting."


async def repair_with_drover(scene: DemoContext) -> DemoResult:
    """Leaves the node in production, and the work running."""
    screen = scene.screen
    screen.heading("Now Drover, and a GPU that fails")
    screen.narrate(f"A new copy on {NODE}, with the budget.")
    screen.waiting_for("the pods and a worker to be ready")
    async with deployed_workloads(scene.kube, "default", NODE, budget=True) as work:
        scene.board.works = [work]
        worker = await scene.start_worker()
        await work.cluster.until_ready(*work.created)
        await until_worker_ready(worker)
        gpu, narrator = await _gpu_of(scene, work, ON_FAILED_GPU), Narrator(scene, NODE)
        async with mirroring(narrator.mirror):
            screen.narrate(f"$ drover lab fault {NODE} xid-79 --gpu {gpu}", "bold red")
            await inject_fault(scene.lab, scene.kube, NODE, "xid-79", gpu=gpu)
            screen.narrate(
                f"GPU {gpu} has fallen off the bus, under {ON_FAILED_GPU}. {SERVER} runs on other GPUs of {NODE}."
            )
            screen.waiting_for("the alert, and the replacements")

            await _until_half_way(work)
            await worker.kill()
            evicted = await _tell_of_the_kill(scene, work, worker)
            successor = await scene.start_worker()
            screen.narrate(f"Started another worker (pid {successor.pid}).")
            screen.waiting_for("Temporal to give the dead worker's step to the new one")
            if not evicted:
                await until(lambda: work.replacement_pod(ON_FAILED_GPU), f"the successor of {ON_FAILED_GPU}")
                screen.narrate(_EVICTED)
            await until(narrator.has_returned, f"{NODE} to return to production")
        return await work.result()


async def _gpu_of(scene: DemoContext, work: DemoWorkloads, app: str) -> int:
    [pod] = await work.pods(app)
    settings = Settings.model_validate({"agent": yaml.safe_load(scene.lab.folder.settings.read_text())["agent"]})
    async with AgentClient(scene.kube, settings) as agents:
        cards = await agents.list_gpus(await read_node(scene.kube, NODE))
    if (gpu := next((card.index for card in cards if objects.full_name(pod) in card.pods), None)) is None:
        raise DroverError(Code.LAB_FAILED, f"The agent of {NODE} does not say which GPU {app} has.")
    return gpu


async def _until_half_way(work: DemoWorkloads) -> None:
    """Every pod has a successor on another node, and the model server's is still starting."""

    async def replaced(*apps: str) -> bool:
        return all([await work.replacement_pod(app) for app in apps])

    await until(lambda: replaced(SERVER), f"the replacement for {SERVER}")
    with suppress(TimeoutError):  # on a slow machine, sooner than miss the moment
        async with asyncio.timeout(POD_START * 2 / 3):
            await until(lambda: replaced(ON_FAILED_GPU, STORE, JOB), "the other successors")


async def _tell_of_the_kill(scene: DemoContext, work: DemoWorkloads, worker: ChildProcess) -> bool:
    """Reads the cluster after the kill, to prove the move unfinished. Says whether the eviction had happened."""
    screen, new = scene.screen, await work.replacement_pod(SERVER)
    pods = await work.cluster.pods_on(NODE)
    running = {objects.labels(pod)["app"] for pod in pods if not objects.terminating(pod)}
    if not (SERVER in running and new):
        cause = "The move was over before the demo could kill the worker."
        raise DroverError(Code.LAB_FAILED, cause, "Run it again when this machine is less busy.")
    if ON_FAILED_GPU not in running:
        screen.narrate(_EVICTED)
    screen.narrate(f"{SERVER} goes on serving from {NODE} while its replacement starts on {objects.node_of(new)}.")
    recall = operation_id(DEFAULT_TASK_QUEUE, "recall", NODE)
    screen.link(f"{scene.lab.ui_url}/namespaces/default/workflows/{recall}")
    screen.narrate(f"$ kill -KILL {worker.pid}", "bold red")
    screen.narrate("The worker died mid-move.")
    return ON_FAILED_GPU not in running
