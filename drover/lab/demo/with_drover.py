"""Drover's half of the demo: a GPU fails, the node is repaired with no command, and the worker is killed half-way."""

import asyncio
from contextlib import suppress

import yaml

from drover.kube.health.agents import AgentClient
from drover.kube.snapshot import read_node
from drover.lab.access import until_worker_ready
from drover.lab.agents.fault_injection import inject_fault
from drover.lab.demo import demo_workloads
from drover.lab.demo.context import DemoContext
from drover.lab.demo.demo_workloads import JOB, ON_FAILED_GPU, POD_START, SERVER, STORE, DemoResult, DemoWorkloads
from drover.lab.demo.narrator import Narrator
from drover.lab.kube import objects
from drover.lab.kube.mirror import mirroring
from drover.lab.waiting import until
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import DEFAULT_TASK_QUEUE, operation_id
from drover.servers.process import ChildProcess
from drover.settings import Settings

NODE = "gpu-0"
_EVICTED = f"{ON_FAILED_GPU} has lost its GPU, so Drover evicted it without waiting for a replacement."


async def repair_with_drover(demo: DemoContext) -> DemoResult:
    """Fail a GPU and narrate the repair. The node ends up in production, with the workloads running."""
    screen = demo.screen
    screen.heading("Next, Drover handles a GPU failure")
    screen.narrate(f"A new copy of the workloads starts on {NODE}, with the PDB.")
    screen.waiting_for("the pods and a worker to be ready")
    async with demo_workloads.deployed_workloads(demo.kube, "default", NODE, pdb=True) as copy:
        demo.board.copies = [copy]
        worker = await demo.start_worker()
        await copy.cluster.until_ready(*copy.created)
        await until_worker_ready(worker)
        gpu, narrator = await _gpu_of(demo, copy, ON_FAILED_GPU), Narrator(demo, NODE)
        async with mirroring(narrator.mirror):
            screen.narrate(f"$ drover lab fault {NODE} xid-79 --gpu {gpu}", "bold red")
            await inject_fault(demo.lab, demo.kube, NODE, "xid-79", gpu=gpu)
            screen.narrate(f"GPU {gpu}, used by {ON_FAILED_GPU}, has fallen off the bus. {SERVER} uses other GPUs.")
            screen.waiting_for("the alert and the replacement pods")

            await _until_half_way(copy)
            await worker.kill()
            remaining = await _apps_still_on_node(copy)
            if ON_FAILED_GPU not in remaining:
                screen.narrate(_EVICTED)
            await _narrate_kill(demo, copy, worker, remaining)
            new_worker = await demo.start_worker()
            screen.narrate(f"A new worker has started (pid {new_worker.pid}).")
            screen.waiting_for("Temporal to retry the dead worker's activity on the new worker")
            if ON_FAILED_GPU in remaining:
                await until(lambda: copy.replacement_pod(ON_FAILED_GPU), f"the replacement for {ON_FAILED_GPU}")
                screen.narrate(_EVICTED)
            await until(narrator.poll_returned, f"{NODE} to return to production")
        return await copy.result()


async def _gpu_of(demo: DemoContext, copy: DemoWorkloads, app: str) -> int:
    [pod] = await copy.pods(app)
    settings = Settings.model_validate({"agent": yaml.safe_load(demo.lab.folder.settings.read_text())["agent"]})
    async with AgentClient(demo.kube, settings) as agents:
        cards = await agents.list_gpus(await read_node(demo.kube, NODE))
    if (gpu := next((card.index for card in cards if objects.full_name(pod) in card.pods), None)) is None:
        raise DroverError(Code.LAB_FAILED, f"The agent of {NODE} does not say which GPU {app} has.")
    return gpu


async def _until_half_way(copy: DemoWorkloads) -> None:
    """Wait until every pod has a replacement on another node, while the model server's is still starting."""

    async def replaced(*apps: str) -> bool:
        return all([await copy.replacement_pod(app) for app in apps])

    await until(lambda: replaced(SERVER), f"the replacement for {SERVER}")
    with suppress(TimeoutError):  # On a slow machine, go on without the others rather than miss the moment.
        async with asyncio.timeout(POD_START * 2 / 3):
            await until(lambda: replaced(ON_FAILED_GPU, STORE, JOB), "the other replacement pods")


async def _apps_still_on_node(copy: DemoWorkloads) -> set[str]:
    return {objects.labels(pod)["app"] for pod in await copy.cluster.pods_on(NODE) if not objects.terminating(pod)}


async def _narrate_kill(demo: DemoContext, copy: DemoWorkloads, worker: ChildProcess, remaining: set[str]) -> None:
    """Narrate the worker's death. Raise unless the cluster, read after the kill, shows an unfinished drain."""
    screen, new = demo.screen, await copy.replacement_pod(SERVER)
    if not (SERVER in remaining and new):
        cause = "The drain finished before the demo could kill the worker."
        raise DroverError(Code.LAB_FAILED, cause, "Run the demo again when this machine is less busy.")
    screen.narrate(f"{SERVER} keeps serving from {NODE} while its replacement starts on {objects.node_of(new)}.")
    recall = operation_id(DEFAULT_TASK_QUEUE, "recall", NODE)
    screen.link(f"{demo.lab.ui_url}/namespaces/default/workflows/{recall}")
    screen.narrate(f"$ kill -KILL {worker.pid}", "bold red")
    screen.narrate("The worker was killed in the middle of the drain.")
