"""What the tests of one process share: the lab, its clients, one worker, and the reset between tests."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from functools import partial

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError

from drover.kube.budgets.halt import HaltStore
from drover.kube.client import ApiError
from drover.kube.recovery.roll_calls import LEASES
from drover.lab.invariants.checker import checking_invariants
from drover.lab.kube import objects
from drover.lab.kube.cluster import LabCluster
from drover.lab.waiting import until
from drover.model.common import marks
from drover.temporal.router_history import DISCARD_REASON
from tests.support.processes.forked_workers import fork_worker

DROVER_NAMESPACE = "gpu-drover"
SHARED_QUEUE = "drover"
SHARED_ROUTER = "drover-alerts"
# Only the group of that name and the real nodes have agents, and no sweep runs unasked.
AGENT_GROUP = "checked"
HEALTH = {"agent": False, "sweep": False, "groups": {AGENT_GROUP: {"agent": True}, "real": {"agent": True}}}
# No request reaches a simulated pod, so a cutover waits only where its pod's annotations say so.
# A test of the budget gives its group one of its own.
WORKER_SETTINGS = {
    "DROVER_CLEANUP_INTERVAL": "2s",
    "DROVER_BUDGET": '{"max_disrupted": "100%"}',
    "DROVER_MOVES": '{"join_window": "0s", "routing_delay": "0s", "dns_delay": "0s", "cutover_wait": "0s"}',
    "DROVER_HEALTH": json.dumps(HEALTH),
    "DROVER_AUTOMATION": '{"enabled": false}',
}

# The groups are deleted in order: first whatever could refuse a deletion, then whatever would create more pods.
_SWEPT = (
    {
        "/apis/admissionregistration.k8s.io/v1": (
            "validatingwebhookconfigurations",
            "mutatingwebhookconfigurations",
            "validatingadmissionpolicybindings",
            "validatingadmissionpolicies",
        )
    },
    {
        "/apis/apps/v1": ("deployments", "statefulsets", "daemonsets"),
        "/apis/batch/v1": ("cronjobs", "jobs"),
        "/apis/autoscaling/v2": ("horizontalpodautoscalers",),
        "/apis/policy/v1": ("poddisruptionbudgets",),
        "/api/v1": ("replicationcontrollers", "services", "resourcequotas", "limitranges"),
    },
    {"/apis/apps/v1": ("replicasets",)},
    {"/api/v1": ("pods",)},
    {
        "/api/v1": ("persistentvolumeclaims", "persistentvolumes", "nodes"),
        "/apis/storage.k8s.io/v1": ("volumeattachments", "storageclasses"),
        "/apis/scheduling.k8s.io/v1": ("priorityclasses",),
        "/apis/gpu-drover.io/v1alpha1": ("nodegroups",),
        "/apis/node.k8s.io/v1": ("runtimeclasses",),
        "/apis/resource.k8s.io/v1": ("resourceclaims", "resourceclaimtemplates", "resourceslices", "deviceclasses"),
    },
)
# A controller may recreate these, or a finalizer may keep them, during the first sweep.
_REMADE = (
    {"/apis/apps/v1": ("statefulsets", "replicasets"), "/apis/batch/v1": ("jobs",)},
    {"/api/v1": ("pods",)},
    {
        "/api/v1": ("persistentvolumeclaims", "persistentvolumes", "nodes"),
        "/apis/storage.k8s.io/v1": ("volumeattachments",),
        "/apis/gpu-drover.io/v1alpha1": ("nodegroups",),
        "/apis/resource.k8s.io/v1": ("resourceclaims",),
    },
)
_PREREQUISITES = (marks.PLACEHOLDER_PRIORITY_CLASS, marks.CUTOVER_POLICY)  # Some tests recreate these.
_NEVER_PERMANENT = ("nodes", "nodegroups")


class SharedLab:
    def __init__(self, lab, kube, temporal, checker):
        self.lab = lab
        self.kube = kube
        self.temporal = temporal
        self.checker = checker
        self.worker = None
        self._starting_worker = asyncio.Lock()
        self._permanent = set()

    @classmethod
    @asynccontextmanager
    async def on(cls, lab):
        async with lab.admin() as kube, checking_invariants(kube, lab.folder.audit_log, lab.clouds.ledger) as checker:
            bench = cls(lab, kube, await Client.connect(lab.temporal_address), checker)
            await LabCluster(kube).add_namespace(DROVER_NAMESPACE)
            found = [entry for group in _SWEPT for entry in await bench._find(group)]
            bench._permanent = {objects.uid(item) for _, resource, item in found if resource not in _NEVER_PERMANENT}
            try:
                yield bench
            finally:
                await bench.stop_worker()

    async def start_worker(self):
        async with self._starting_worker:
            if not (self.worker and self.worker.running):
                self.worker = await fork_worker(self.lab, WORKER_SETTINGS)
            return self.worker

    async def stop_worker(self):
        if self.worker:
            await self.worker.kill()
            self.worker = None

    async def open_workflows(self, also=(), *, routers=False):
        """Return the open workflows. Temporal's lists lag, so each is described by id, and `also` adds unlisted ids.

        A router never ends, so it is left out. With `routers`, a router that has received an alert is included.
        """
        listed = {found.id async for found in self.temporal.list_workflows("ExecutionStatus = 'Running'")}
        still_open = []
        for handle in map(self.temporal.get_workflow_handle, {*listed, *also}):
            with suppress(RPCError):
                found = await handle.describe()
                used = routers and (
                    handle.id != SHARED_ROUTER
                    or found.history_length > 4
                    or found.raw_info.first_run_id != found.run_id
                )
                if found.status == WorkflowExecutionStatus.RUNNING and (used or found.workflow_type != "AlertRouter"):
                    still_open.append(handle)
        return still_open

    async def terminate_workflows(self, also=()):
        for handle in await self.open_workflows([*also, SHARED_ROUTER], routers=True):
            with suppress(RPCError):
                # Otherwise the next test would inherit a router's unfinished alerts.
                await handle.terminate(reason=DISCARD_REASON)

    async def empty(self):
        """Remove every node and workload. Namespaces stay, because their controller takes seconds to delete one."""
        await self.terminate_workflows()
        self._reset_clouds()
        if not await self._sweep(_SWEPT):
            await until(partial(self._sweep, _REMADE), "the cluster to be empty")
        config_maps = f"/api/v1/namespaces/{DROVER_NAMESPACE}/configmaps"
        for label in (marks.BUDGET_OF, marks.JOB_MOVE, marks.COPY_OF):
            await self.kube.request("DELETE", config_maps, params={"labelSelector": label})
        await HaltStore(self.kube, DROVER_NAMESPACE).lift()
        await self.kube.request("DELETE", LEASES)
        ledger = f"{config_maps}/{marks.CAPACITY_LEDGER}"
        if await self.kube.find(ledger):
            await self.kube.patch(ledger, {"data": None})
        about_nodes = {"fieldSelector": "involvedObject.kind=Node"}
        await self.kube.request("DELETE", "/api/v1/namespaces/default/events", params=about_nodes)

    def _reset_clouds(self):
        self.lab.clouds.reset()

    def _grace_for(self, item):
        return 0

    async def _sweep(self, kinds):
        """Remove the objects of these kinds, and return whether there were none."""
        groups = await asyncio.gather(*map(self._find, kinds))
        for found in groups:
            for start in range(0, len(found), 8):  # Each concurrent request needs a connection.
                await asyncio.gather(*(self._remove(*entry) for entry in found[start : start + 8]))
        return not any(groups)

    async def _find(self, group):
        kinds = [(root, resource) for root, resources in group.items() for resource in resources]
        # List one at a time. Each concurrent list would open a connection, and a busy server can be slow to handshake.
        lists = [await self.kube.items(f"{root}/{resource}") for root, resource in kinds]
        return [
            (*kind, item)
            for kind, items in zip(kinds, lists, strict=True)
            for item in items
            if objects.uid(item) not in self._permanent and objects.name(item) not in _PREREQUISITES
        ]

    async def _remove(self, root, resource, item):
        namespace = item["metadata"].get("namespace")
        path = f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{resource}/{objects.name(item)}"
        await self.kube.delete(path, uid=objects.uid(item), grace=self._grace_for(item))
        if item["metadata"].get("finalizers"):
            with suppress(ApiError):
                await self.kube.patch(path, {"metadata": {"uid": objects.uid(item), "finalizers": None}})
