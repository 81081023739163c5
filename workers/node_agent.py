"""The agent that a DaemonSet runs on each node. It never calls Temporal or a cloud, only the TokenReview API."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import structlog
from aiohttp import web

from drover.agent_token import read_token
from drover.health.agent import Agent
from drover.health.authentication import Authenticator, SharedTokenAuthenticator, TokenReviewAuthenticator
from drover.health.check import Host, Unreadable
from drover.health.configured_commands import ConfiguredCommands
from drover.health.fault_notifier import FaultNotifier
from drover.health.gpu.inventory import GpuInventory
from drover.health.http_api import agent_app
from drover.health.kernel.classification import remedy_for_fault
from drover.health.kernel.log import KernelLogFollower, kernel_log_follower
from drover.health.machine import LocalMachine
from drover.kube.auth.tokens import TokenReviews
from drover.kube.client import KubeClient
from drover.model.common.errors import Code, DroverError
from drover.model.settings.health import AgentSettings
from drover.settings import Settings
from workers.process import cannot_listen_error, on_stop_signal

_POLL_SECONDS = 2  # If a check reads the kernel log first, nothing is left in it to wake the follower.
log = structlog.get_logger()


@asynccontextmanager
async def _authenticator(settings: Settings) -> AsyncIterator[Authenticator]:
    if settings.agent.token_file:
        yield SharedTokenAuthenticator(settings.agent.token_file)
        return
    try:
        client = KubeClient.from_kubeconfig(context=settings.context)
    except DroverError as error:
        cause = f"The agent needs Kubernetes credentials to verify its callers' tokens. {error.cause}"
        raise DroverError(error.code, cause, "Run it with the chart, or set KUBECONFIG.") from None
    async with client:
        yield TokenReviewAuthenticator(TokenReviews(client).review, settings.namespace)


def _fault_notifier(own: AgentSettings, node: str) -> FaultNotifier | None:
    if not own.report_to:
        return None
    if not (token_file := own.identity_file or own.token_file):
        cause = "The agent has `agent.report_to`, but no token with which to authenticate to that server."
        raise DroverError(Code.BAD_SETTINGS, cause, "Set `agent.identity_file`.")
    return FaultNotifier(own.report_to, node, partial(asyncio.to_thread, read_token, token_file))


async def serve(settings: Settings, node: str) -> None:
    """Run the agent until SIGINT or SIGTERM."""
    async with _authenticator(settings) as authenticator:
        await _serve(settings, node, authenticator)


async def _serve(settings: Settings, node: str, authenticator: Authenticator) -> None:
    own, stopping = settings.agent, asyncio.Event()
    notifier = _fault_notifier(own, node)
    structlog.contextvars.bind_contextvars(node=node)
    host = Host(own.root, settings.health.thresholds_for(""))
    follower = kernel_log_follower(host)
    follower.cursor_file = own.state_dir / "kernel-log-cursor.json" if own.state_dir else None
    machine = LocalMachine(host)
    inventory = GpuInventory(own.state_dir / "gpus.json" if own.state_dir else None, machine.boot_id())
    agent = Agent(node, machine, ConfiguredCommands(own, partial(_clear_faults, follower)), inventory)

    async def get_agent(_: web.Request) -> Agent:
        return agent

    runner = web.AppRunner(agent_app(get_agent, authenticator), access_log=None, shutdown_timeout=1)
    await runner.setup()
    on_stop_signal(stopping.set)
    duties = [agent.discover_gpus(), _follow(follower, host, notifier), *([notifier.run()] if notifier else [])]
    tasks = list(map(asyncio.create_task, duties))
    try:
        await web.TCPSite(runner, own.listen, own.port).start()
        log.info("agent ready", port=runner.addresses[0][1], **agent.about().model_dump(exclude={"node"}))
        await stopping.wait()
    except OSError as error:
        raise cannot_listen_error("agent", own.listen, own.port, error, "`agent.listen` or `agent.port`") from None
    finally:
        for task in tasks:
            task.cancel()
        await runner.cleanup()


async def _follow(follower: KernelLogFollower, host: Host, notifier: FaultNotifier | None) -> None:
    """Log each new fault once, as it appears. Notify the server of new faults, and of those from before a restart."""
    reported: set[tuple[str, str, int | None]] = set()
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()
    try:
        with suppress(PermissionError):  # A regular file cannot be waited on.
            loop.add_reader(follower.fileno(), arrived.set)
        while True:
            arrived.clear()
            for fault in follower.take_new_faults():
                log.warning("GPU fault", fault=fault.name, pci=fault.pci, gpu=fault.uuid, sequence=fault.sequence)
            faults = follower.events().faults
            # A harmless Xid that a job repeats all day is reported once, as the workers' tables may differ from ours.
            current = {(f.pci, f.name, f.sequence if remedy_for_fault(f, host.limits) else None) for f in faults}
            if notifier and current - reported:
                notifier.notify()
            reported = current
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await arrived.wait()
    except Unreadable as why:
        with suppress(Unreadable):
            loop.remove_reader(follower.fileno())
        log.warning("the kernel log cannot be read, so its checks report unknown", cause=str(why))


def _clear_faults(follower: KernelLogFollower, gpu: str) -> None:
    with suppress(Unreadable):
        follower.clear_after_reset(gpu)
