"""The Temporal worker, which runs the runbooks and the background loops. Any number may serve one task queue."""

import asyncio
import inspect
import logging
import os
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from importlib.metadata import version
from typing import Any

import structlog
from temporalio.client import Client
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.worker import FixedSizeSlotSupplier, Worker, WorkerTuner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.alerts.router import AlertActivities
from activities.assist.record import AssistActivities
from activities.autoscaling.consolidate import ConsolidationActivities
from activities.autoscaling.decide import AutoscaleActivities
from activities.autoscaling.provision import ProvisionActivities
from activities.budgets.slots import NodeBudgetActivities
from activities.common.dependencies import Dependencies
from activities.common.lookup import NodeLookupActivities
from activities.common.notify import NotificationActivities
from activities.defrag.steps import DefragActivities
from activities.drain.admit import DrainAdmissionActivities
from activities.drain.move_pods import MovePodsActivities
from activities.drain.surge import SurgeActivities
from activities.groups.apply import ApplyActivities
from activities.groups.lookup import GroupActivities
from activities.groups.trial import TrialActivities
from activities.groups.update_in_place import UpdateInPlaceActivities
from activities.health.checks import HealthCheckActivities
from activities.health.readiness_gate import ReadinessGateActivities
from activities.nodes.pause import PauseActivities
from activities.nodes.protect import ProtectionActivities
from activities.nodes.reboot import RebootActivities
from activities.nodes.release import ReleaseActivities
from activities.recovery.restore_group import RestoreGroupActivities
from activities.recovery.takeover import RecoveryActivities
from activities.repair.recall import RecallActivities
from activities.repair.remediate import RemediationActivities
from activities.repair.stages import RecallStageActivities
from activities.rollout.reboot import RollingRebootActivities
from activities.rollout.replace import RolloutActivities
from activities.scaling.delete import DeleteGroupActivities
from activities.scaling.hibernate import HibernationActivities
from activities.scaling.hibernation_jobs import JobSuspensionActivities
from activities.scaling.lifecycle import GroupLifecycleActivities
from activities.scaling.resize_lock import ResizeLockActivities
from activities.scaling.scale import ScaleActivities
from activities.scaling.scale_to_zero import ScaleToZeroActivities
from activities.scaling.scale_up import ScaleUpActivities
from activities.views.clouds import CloudViewActivities
from activities.views.discovery import DiscoveryActivities
from activities.views.doctor import DoctorActivities
from drover.clouds.cloud_accounts import CloudAccounts
from drover.kube.auth.kubeconfig import SERVICE_ACCOUNT_DIR
from drover.kube.cache import ClusterCache
from drover.kube.client import KubeClient
from drover.kube.health.agents import AgentClient
from drover.kube.installation import install_missing_objects
from drover.metrics.cloud_calls import measure_calls
from drover.model.settings.owners import build_owner_table
from drover.settings import Settings
from drover.temporal.connection import connect, connection_config
from workers.activity_slots import ActivitySlotSupplier
from workers.embedded import embedded_temporal
from workers.interceptors.activities import ActivityInterceptor
from workers.interceptors.count_operations import OperationMetricsInterceptor
from workers.interceptors.explain_refusals import ExplainRefusalInterceptor
from workers.listener import HttpListener, open_listener
from workers.loops.autoscaler import Autoscaler
from workers.loops.cleanup import CleanUpLoop
from workers.loops.eviction_webhook import EvictionWebhookLoop
from workers.loops.namespace_watch import join_namespace, rejoin_namespace, until_namespace_is_lost
from workers.loops.new_nodes import NewNodeLoop, admitting_nodes_if_temporal_down
from workers.loops.roll_call import keep_answering_roll_calls
from workers.probes import Probes
from workers.process import on_stop_signal
from workers.worker_metrics import WorkerMetrics
from workers.workflow_cache import evict_cached_workflows
from workflows.alerts.router import AlertRouter
from workflows.assist.workflow import AssistDrain
from workflows.autoscaling.decide import Autoscale
from workflows.autoscaling.provision import BuyNodes
from workflows.common.notify import Notify
from workflows.defrag.move_pods import DefragNode
from workflows.defrag.workflow import DefragGroup
from workflows.drain.workflow import DrainNode
from workflows.groups.apply import ApplyGroup
from workflows.groups.request_capacity import RequestCapacity
from workflows.groups.trial import CleanUpTrial, TryAccount
from workflows.health.check import CheckNode
from workflows.health.sweep import HealthSweep
from workflows.nodes.pause import PauseNode, ResumeNode
from workflows.nodes.protect import ProtectNode, UnprotectNode
from workflows.nodes.reboot import RebootNode
from workflows.nodes.release import ReleaseNode
from workflows.recovery.recover import Recover
from workflows.repair.workflow import RecallNode
from workflows.rollout.reboot import RebootGroup
from workflows.scaling.delete import DeleteGroup
from workflows.scaling.hibernate import HibernateGroups
from workflows.scaling.scale import ScaleGroup
from workflows.scaling.wake import WakeGroups
from workflows.views.clouds import ReadAccounts, ReadCatalog
from workflows.views.discovery import Discover
from workflows.views.doctor import Diagnose
from workflows.views.find import FindNodes

WORKFLOWS = [
    # A node
    *(PauseNode, ResumeNode, DrainNode, RecallNode, RebootNode, ProtectNode, UnprotectNode, ReleaseNode),
    AssistDrain,
    # A group
    *(ApplyGroup, ScaleGroup, RebootGroup, RequestCapacity, DeleteGroup, HibernateGroups, WakeGroups),
    *(DefragGroup, DefragNode, Autoscale, BuyNodes),
    # Health, alerts and messages
    *(CheckNode, HealthSweep, AlertRouter, Notify),
    # An account
    *(TryAccount, CleanUpTrial),
    # The whole cluster
    Recover,
    # Read-only queries, for callers that have no credentials of their own
    *(FindNodes, Diagnose, Discover, ReadCatalog, ReadAccounts),
]
ACTIVITY_CLASSES = (
    # A node
    *(NodeLookupActivities, PauseActivities, ProtectionActivities, NodeBudgetActivities),
    *(DrainAdmissionActivities, MovePodsActivities, SurgeActivities, AssistActivities),
    *(RecallActivities, RecallStageActivities, RebootActivities, ReleaseActivities),
    # A group
    *(GroupActivities, ApplyActivities, UpdateInPlaceActivities, RolloutActivities, RollingRebootActivities),
    *(ResizeLockActivities, ScaleActivities, ScaleUpActivities, ScaleToZeroActivities),
    *(GroupLifecycleActivities, DeleteGroupActivities, HibernationActivities, JobSuspensionActivities),
    *(DefragActivities, AutoscaleActivities, ConsolidationActivities, ProvisionActivities),
    # Health, alerts and messages
    *(HealthCheckActivities, ReadinessGateActivities, AlertActivities, RemediationActivities, NotificationActivities),
    # An account
    TrialActivities,
    # Recovery of lost or deleted state
    *(RecoveryActivities, RestoreGroupActivities),
    # Reads
    *(DoctorActivities, DiscoveryActivities, CloudViewActivities),
)
# None of Drover's modules keeps state, so the sandbox need not import them again for each workflow run.
WORKFLOW_RUNNER = SandboxedWorkflowRunner(
    SandboxRestrictions.default.with_passthrough_modules("activities", "drover", "workflows", "pydantic_core")
)
INTERCEPTORS = (ActivityInterceptor(), OperationMetricsInterceptor())
_BUILD_ID = version("gpu-drover")  # Without a build id, the SDK hashes every loaded module at each start.
_WORKFLOW_TASK_SLOTS = 16  # Each workflow task runs at most one local activity.
log = structlog.get_logger()


async def serve(settings: Settings, *, embedded: bool) -> None:
    """Run until SIGINT or SIGTERM. Activities in progress then move to another worker at once."""
    task = asyncio.current_task()
    assert task
    on_stop_signal(task.cancel)
    with suppress(asyncio.CancelledError):
        await _serve(settings, embedded)
    log.info("worker stopped")


async def _serve(settings: Settings, embedded: bool) -> None:
    async with AsyncExitStack() as stack:
        config = connection_config()
        probes = Probes(config)
        listener = await stack.enter_async_context(open_listener(settings.worker, probes.pages()))
        kube = await stack.enter_async_context(KubeClient.from_kubeconfig(context=settings.context))
        await kube.check_reachable()
        await install_missing_objects(kube, settings.namespace)
        owners = build_owner_table(settings.owners, settings.moves.expendable_priority)
        cache = ClusterCache(kube, settings.namespace, owners)
        await stack.enter_async_context(cache.running())
        if embedded:
            config = await stack.enter_async_context(embedded_temporal(config, kube.server))
        async with admitting_nodes_if_temporal_down(cache):
            client = await connect(config, _runtime())
        agents = await stack.enter_async_context(AgentClient(kube, settings))
        liveness = await join_namespace(client, kube, settings)
        clouds = CloudAccounts(settings, measure_calls)
        while True:  # When the Temporal namespace is lost, every activity and loop restarts on the new one.
            deps = Dependencies(settings, cache, liveness, agents, client, clouds, _own_pod())
            await _serve_namespace(deps, listener, probes)
            liveness = await rejoin_namespace(client, kube, settings)


async def _serve_namespace(deps: Dependencies, listener: HttpListener, probes: Probes) -> None:
    """Run the worker and its loops until the Temporal namespace is lost."""
    settings, cache, client, kube = deps.settings, deps.cache, deps.temporal, deps.cache.client
    async with AsyncExitStack() as stack:
        stack.callback(asyncio.create_task(keep_answering_roll_calls(deps)).cancel)
        webhook = EvictionWebhookLoop(kube, settings)
        if listener.port is not None:
            metrics = WorkerMetrics(deps, WORKFLOWS, webhook)
            listener.pages["/metrics"] = metrics.page
            stack.callback(asyncio.create_task(metrics.refresh_forever()).cancel)
        worker = await stack.enter_async_context(_worker(client, deps))
        for loop in (CleanUpLoop(deps), NewNodeLoop(deps), Autoscaler(deps), webhook):
            stack.callback(asyncio.create_task(loop.run()).cancel)
        probes.serving = cache, client
        stack.callback(setattr, probes, "serving", None)
        log.info(
            "worker ready",
            context=kube.context.name,
            cluster=kube.server,
            temporal=client.service_client.config.target_host,
            task_queue=settings.task_queue,
            port=listener.port,
        )
        endings = [asyncio.create_task(cache.until_crashed()), asyncio.create_task(until_namespace_is_lost(deps))]
        for ending in endings:
            stack.callback(ending.cancel)
        await next(asyncio.as_completed(endings))
    await evict_cached_workflows(worker)


def _worker(client: Client, deps: Dependencies) -> Worker:
    return Worker(
        client,
        task_queue=deps.settings.task_queue,
        build_id=_BUILD_ID,
        workflows=WORKFLOWS,
        activities=[activity for cls in ACTIVITY_CLASSES for activity in activities_of(cls(deps))],
        workflow_runner=WORKFLOW_RUNNER,
        interceptors=[*INTERCEPTORS, ExplainRefusalInterceptor(deps)],
        tuner=WorkerTuner.create_composite(
            workflow_supplier=FixedSizeSlotSupplier(_WORKFLOW_TASK_SLOTS),
            local_activity_supplier=FixedSizeSlotSupplier(_WORKFLOW_TASK_SLOTS),
            activity_supplier=ActivitySlotSupplier(deps.cache.client),
            nexus_supplier=FixedSizeSlotSupplier(1),
        ),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        max_heartbeat_throttle_interval=timedelta(milliseconds=500),
    )


def activities_of(instance: object) -> list[Callable[..., Any]]:
    methods = inspect.getmembers(instance, inspect.iscoroutinefunction)
    return [method for name, method in methods if not name.startswith("_")]


def _runtime() -> Runtime:
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(TelemetryFilter("WARN", "ERROR"), forwarding)))


def _own_pod() -> str:
    namespace = SERVICE_ACCOUNT_DIR / "namespace"
    in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ and namespace.exists()
    return f"{namespace.read_text().strip()}/{socket.gethostname()}" if in_a_pod else ""
