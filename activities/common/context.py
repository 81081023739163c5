"""What every activity works with."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.client import Client

from activities.cutover.executor import CutoverSteps
from activities.drain.checkpoints import Checkpointer
from drover.clouds.access import CloudAccount, Clouds
from drover.kube.budgets.breaker_copies import BreakerCopies
from drover.kube.budgets.halt_copy import LastingHalt
from drover.kube.budgets.slots import Budgets
from drover.kube.cache import ClusterCache
from drover.kube.cutover.inference_pools import InferencePools
from drover.kube.drain.ledger import RoomLedger
from drover.kube.groups import Groups
from drover.kube.health.agents import Agents
from drover.kube.health.validation_pods import ValidationPods
from drover.kube.jobs.move_records import JobRecords
from drover.kube.jobs.owners import Jobs
from drover.kube.nodes import Nodes
from drover.kube.pods import Pods
from drover.kube.recovery.roll_calls import RollCalls
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.snapshot import Fleet
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import Mandate
from drover.model.groups.status import Group
from drover.settings import Settings
from drover.temporal.liveness import Liveness
from drover.temporal.router import Router
from drover.temporal.teller import Teller

A_HICCUP = timedelta(seconds=5)  # one lost connection should not fail an operation that has yet to begin


@dataclass
class Tools:
    settings: Settings
    cache: ClusterCache
    liveness: Liveness
    agents: Agents
    temporal: Client
    clouds: Clouds
    own_pod: str = ""  # namespace/name, when the worker runs in the cluster

    def __post_init__(self) -> None:
        self.fleet: Fleet = self.cache.fleet
        self.nodes = Nodes(self.cache)
        self.pods = Pods(self.cache, self.settings.namespace, self.settings.placeholder_image)
        self.checkpoints = Checkpointer(self.cache, self.pods)
        self.cutovers = CutoverSteps(self.cache, self.pods, self.agents, self.settings)
        self.inference_pools = InferencePools(self.cache)
        self.jobs = Jobs(self.cache.client, self.fleet)
        self.job_records = JobRecords(self.cache, self.settings.namespace)
        self.ledger = RoomLedger(self.cache.client, self.settings.namespace, self.fleet)
        self.groups = Groups(self.cache, self.settings.namespace)
        self.budgets = Budgets(self.cache.client, self.settings.namespace, self.fleet)
        self.breaker_copies = BreakerCopies(self.fleet, self.nodes)
        self.budgets.on_opening = self.breaker_copies.keep
        self.roll_calls = RollCalls(self.cache.client)
        self.clean_up_due = asyncio.Event()  # makes the periodic clean-up look at everything now
        self.validation_pods = ValidationPods(self.cache.client, self.settings.namespace)
        self.halt = LastingHalt(self.cache, self.settings.namespace)
        self.teller = Teller(self.temporal, self.settings)
        self.router = Router(self.temporal, self.settings.task_queue)


def pool_of(tools: Tools, group: Group) -> tuple[CloudAccount, PoolSpec]:
    if group.status.menu:
        cause = f"Group {group.name} is a GPU pool: its size follows the pending pods, up to its `gpuLimit`."
        raise DroverError(Code.NO_CLOUD, cause, "Its machines are in groups of their own, which `drover groups` lists.")
    if not (wanted := group.status.pool):
        why = "is a selection of nodes" if group.status.applied or group.spec.node_selector else "was never applied"
        way_out = "Give it one with `adopt` in a new group's manifest, and `drover apply`."
        raise DroverError(Code.NO_CLOUD, f"Group {group.name} {why}, and has no pool in a cloud.", way_out)
    account = tools.clouds.choose(wanted.account, group.status.provider)
    return account, wanted.model_copy(update={"max_nodes": group.max_nodes})


@contextmanager
def giving_up(deadline: datetime | None = None, after: timedelta = A_HICCUP) -> Iterator[None]:
    """What is worth retrying is retried only until the deadline; with none, for `after` since the step was due."""
    try:
        yield
    except DroverError as error:
        if error.transient and datetime.now(UTC) >= (deadline or activity.info().scheduled_time + after):
            raise DroverError(error.code, error.cause, error.way_out, transient=False) from error
        raise


def before_any_change(tools: Tools, mandate: Mandate) -> AbstractContextManager[None]:
    """`giving_up`, and soon where a person waits to hear."""
    return giving_up(after=tools.settings.give_up_after if mandate.patient else A_HICCUP)


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
