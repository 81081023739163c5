"""The `fleet` fixture: four empty nodes, a namespace, Drover, and the invariant checker watching all of it."""

import inspect
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from drover.kube.client import KubeClient, PatchType
from drover.kube.kinds import GROUPS
from drover.lab.clouds.fake_api import SECRET
from drover.lab.kube import objects
from drover.lab.kube.cluster import LabCluster
from drover.lab.manifests import nodes, workloads
from drover.lab.measuring.outage import measuring_outages
from drover.lab.waiting import WAIT_SECONDS, until
from drover.model.common import marks
from drover.model.common.durations import parse_duration
from drover.model.common.errors import DroverError
from drover.servers.process import log_tail
from tests.support.processes.commands import Command, run
from tests.support.processes.forked_workers import fork_worker
from tests.support.processes.server import assisting_drains
from tests.support.servers.api_proxy import ApiProxy
from tests.support.servers.eviction_webhook import eviction_webhook
from tests.support.shared_lab import DROVER_NAMESPACE, SHARED_QUEUE, WORKER_SETTINGS
from tests.support.views import Item, Node, Pod

NODES = ("gpu-0", "gpu-1", "gpu-2", "gpu-3")
POD_START = 0.3
CLEAN_UP_SECONDS = 30


class LabFleet(LabCluster):
    """One test's cluster. It inherits `apply`, `create`, `until_ready`, `add_nodes` and `add_namespace`."""

    first_nodes = NODES

    def __init__(self, bench, scratch, stack):
        super().__init__(bench.kube, f"test-{uuid4().hex[:8]}")
        self.lab = bench.lab
        self.temporal = bench.temporal
        self.checker = bench.checker
        self.task_queue = SHARED_QUEUE
        self.announced_preemptions = set()  # These are pod names.
        self.servers = []  # those that `assist_drains` has started
        self._bench = bench
        self._scratch = scratch
        self._stack = stack
        self._workers = []
        self._shares_worker = True
        self._started_ids = set()
        self._expected = set()
        self._ended_clean = False
        self._log_start = bench.worker.log.stat().st_size if bench.worker else 0
        self._inherited_worker = bench.worker
        self.began = datetime.now(UTC)

    @classmethod
    @asynccontextmanager
    async def on(cls, bench, scratch):
        await bench.empty()
        async with AsyncExitStack() as stack:
            fleet = cls(bench, scratch, stack)
            await fleet.add_nodes(*map(nodes.node, cls.first_nodes))
            await fleet.add_namespace(fleet.namespace)
            await fleet.checker.start_scenario()
            fleet.outages = await stack.enter_async_context(measuring_outages(fleet.kube, fleet.namespace))
            stack.push_async_callback(fleet._end_operations)
            yield fleet

    async def enter(self, context):
        """Enter an async context, and leave it after the final checks."""
        return await self._stack.enter_async_context(context)

    # Reading

    async def node(self, name):
        return Node(await self.kube.get(f"/api/v1/nodes/{name}"))

    async def nodes(self):
        return [Node(node) for node in await self.kube.items("/api/v1/nodes")]

    async def pods(self, app=None, *, on=None, namespace=None):
        """Return the pods, including those that are terminating."""
        path = f"/api/v1/namespaces/{namespace or self.namespace}/pods"
        pods = map(Pod, await self.kube.items(path, labelSelector=f"app={app}" if app else ""))
        return [pod for pod in pods if on in (None, pod.node)]

    async def pod(self, app):
        """Return the app's only pod."""
        pods = await self.pods(app)
        assert len(pods) == 1, f"{app} has these pods: {pods}"
        return pods[0]

    async def placeholders(self):
        return [pod for pod in await self.pods(namespace=DROVER_NAMESPACE) if marks.PLACEHOLDER in pod.labels]

    async def get(self, target):
        """Return the object, or None if it is gone.

        Here and below, `target` is a manifest or an object that was read.
        """
        found = await self.kube.find(await self.path(target))
        return found and {"Node": Node, "Pod": Pod}.get(found["kind"], Item)(found)

    def writes(self, resource=None):
        """Return what the workers have changed, according to the audit log.

        `checker.writes()` also has dry runs, refusals, and the copies of groups and of GPU labels that a worker saves
        in the background.
        """
        changes = (write for write in self.checker.writes() if write.took_effect and resource in (None, write.resource))
        return [write for write in changes if not (write.name.startswith("drover-group.") or _copies_labels(write))]

    # Waiting

    async def until(self, read, test=bool, *, timeout=WAIT_SECONDS):
        """Call `read`, which may be async, until its result passes `test`, and return that result."""
        answer = None

        async def holds():
            nonlocal answer
            answer = read()
            answer = await answer if inspect.isawaitable(answer) else answer
            return test(answer)

        try:
            await until(holds, "the condition to hold", timeout)
        except DroverError as error:
            raise AssertionError(f"{error.cause} The last answer was {answer!r}") from None
        return answer

    async def until_node(self, name, test, **options):
        return await self.until(lambda: self.node(name), test, **options)

    async def until_pods(self, app, test, **options):
        """Wait until the list of the app's pods passes `test`."""
        return await self.until(lambda: self.pods(app), test, **options)

    async def until_gone(self, target):
        await self.until(
            lambda: self.get(target), lambda now: not now or now.uid != target["metadata"].get("uid", now.uid)
        )

    # Changing things, as someone other than Drover

    async def patch(self, target, patch, subresource="", kind=PatchType.MERGE):
        """Patch the object. Here and below, a `target` that is a string is a node's name."""
        return await self.kube.patch(f"{await self.path(target)}/{subresource}".rstrip("/"), patch, kind)

    async def annotate(self, target, key, value="true"):
        """Set the annotation, or remove it if `value` is None."""
        await self.patch(target, {"metadata": {"annotations": {key: None if value is None else str(value)}}})

    async def delete(self, target, grace=None):
        if found := await self.get(target):
            await self.kube.delete(await self.path(target), uid=found.uid, grace=grace)

    async def cordon(self, node, cordoned=True):
        await self.patch(node, {"spec": {"unschedulable": cordoned or None}})

    async def keep_nodes(self, *names):
        """Delete all other nodes."""
        for node in await self.nodes():
            if node.name not in names:
                await self.delete(node)

    async def replace_node(self, name, **shape):
        """Replace the node with one of the same name, made by `nodes.node`. Pods that are bound to the name stay."""
        await self.delete(name)
        await self.add_nodes(nodes.node(name, **shape))

    async def fill(self, *names, leave=0):
        """Use up all but `leave` of each node's free GPUs with a bare pod `filler-<node>`, and return the pods."""
        fillers = []
        for name in names:
            there = await self.kube.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}")
            used = sum(objects.requests(pod)[objects.GPU] for pod in there if not objects.finished(pod)) // 1000
            if (free := (await self.node(name)).gpus - used - leave) > 0:
                fillers.append(workloads.pod(f"filler-{name}", gpus=free, pod_spec={"nodeName": name}))
        return await self.apply(*fillers)

    async def deny_evictions(self, message, status=403):
        """Return a webhook that refuses evictions until its `allow()` is called. Its `denied` lists the pods."""
        return await self._stack.enter_async_context(eviction_webhook(self, message, status))

    async def path(self, target):
        if isinstance(target, str):
            return f"/api/v1/nodes/{target}"
        if "kind" not in target:  # The items of a list have no kind.
            target = {**target, "apiVersion": "v1", "kind": type(target).__name__}
        return await super().path(target)

    # Drover

    def environment(self, **more):
        return self.lab.environment() | {"DROVER_TASK_QUEUE": self.task_queue, "COLUMNS": "200"} | more

    async def kubectl(self, *words, status=0, stdin=""):
        command = (self.lab.kubectl, f"--namespace={self.namespace}", *words)
        return await run(*command, env=self.environment(), status=status, stdin=stdin)

    async def drover(self, *words, status=None, **options):
        """Run the command until it exits. With `status`, also check its exit status."""
        return await (await self.drover_in_background(*words, **options)).finished(status)

    async def drover_in_background(self, *words, module="starters.cli", env=None, stdin=""):
        await self.shared_worker()
        env = self.environment(**env or {})
        command = await Command.start_module(module, *words, env=env, cwd=self._scratch, stdin=stdin)
        self._stack.push_async_callback(command.kill)
        return command

    async def start(self, workflow, *args, id=None, **options):
        """Start a workflow as the Temporal UI does, by type name with plain JSON and any id. Return its handle."""
        await self.shared_worker()
        id = id or f"typed-{uuid4().hex[:8]}"
        self._started_ids.add(id)
        return await self.temporal.start_workflow(workflow, args=args, id=id, task_queue=self.task_queue, **options)

    async def open_workflows(self):
        """Return the open workflows, leaving out notifications that are still being delivered."""
        return [handle for handle in await self._bench.open_workflows(self._started_ids) if "-notify-" not in handle.id]

    async def shared_worker(self):
        """Start the shared worker if needed, unless this test does without it. `drover` and `start` call this."""
        if self._shares_worker and (worker := await self._bench.start_worker()) not in self._workers:
            self._workers.append(worker)

    async def without_shared_worker(self):
        """Kill the shared worker. A test that has not used it also gets a task queue that no worker has polled."""
        if self._shares_worker and not self._workers:
            self.task_queue = self.namespace
        self._shares_worker = False
        await self._bench.stop_worker()

    async def start_worker(self, proxy=None, *, env=None, wait=True, **settings):
        """Start the test's own worker in place of the shared one, and return its process.

        `settings` are named as in the settings file.
        """
        await self.without_shared_worker()
        variables = WORKER_SETTINGS | {"DROVER_TASK_QUEUE": self.task_queue}
        variables |= {f"DROVER_{name.upper()}": str(value) for name, value in settings.items()}
        variables |= {"KUBECONFIG": str(proxy.kubeconfig)} if proxy else {}
        worker = await fork_worker(self.lab, variables | (env or {}), wait=wait)
        self._workers.append(worker)
        self._stack.push_async_callback(worker.kill)
        return worker

    async def assist_drains(self, *, env=None, **settings):
        """Start a server, register its webhook for this test's namespace, and return the server once it is called.

        `settings` are those under `assist_drains`. The server uses the current task queue, so start a worker of the
        test's own first. `server.process.kill()` and `server.start()` kill it and bring it back.
        """
        await self.shared_worker()
        if "limit" in settings:
            self.checker.eviction_limit = parse_duration(settings["limit"]).total_seconds()
        self.servers.append(await self.enter(assisting_drains(self, self._scratch, settings, env or {})))
        return self.servers[-1]

    async def proxy(self):
        """Return an `ApiProxy` to pass to `start_worker`."""
        kubeconfig = self._scratch / f"proxy-{uuid4().hex[:6]}.kubeconfig"
        return await self._stack.enter_async_context(ApiProxy.before(self.lab.folder, kubeconfig))

    async def client_as_drover(self):
        """Return a client whose writes the checker attributes to Drover, and which no role restricts."""
        return await self._stack.enter_async_context(KubeClient.from_kubeconfig(str(self.lab.folder.rogue_kubeconfig)))

    # Final checks

    async def violations(self):
        return await self.checker.violations(self.announced_preemptions)

    def expect_violation(self, *invariants):
        """Make the test fail unless exactly these invariants are broken."""
        self._expected.update(invariants)

    async def until_clean(self, timeout=CLEAN_UP_SECONDS):
        await self.until(self.checker.leftovers, lambda left: not left, timeout=timeout)

    async def verify(self, test_passed):
        left = await self._abandoned_marks() if test_passed else []
        self._ended_clean = test_passed and not await self.open_workflows() and not await self.checker.leftovers()
        found = await self.violations() + left
        unexpected = [str(violation) for violation in found if violation.invariant not in self._expected]
        assert not unexpected, "Invariants were broken:\n" + "\n".join(unexpected)
        # Some refusals are only logged, such as an Event's.
        refused = {str(write) for write in self.checker.writes() if write.denied_by_rbac}
        assert not refused, f"deploy/chart/files/roles.yaml has no rule for: {sorted(refused)}"
        unbroken = self._expected - {violation.invariant for violation in found}
        assert not (test_passed and unbroken), f"The checker did not see {sorted(unbroken)} broken."
        if any(emulator.calls for emulator in self.lab.clouds.emulators.values()):
            leaks = await self._leaks()
            assert not leaks, f"A cloud's secret is in: {', '.join(leaks)}."

    async def _abandoned_marks(self):
        """Return the abandoned marks, after giving any running worker time to clean up after ended operations."""
        read = partial(self.checker.abandoned_marks, self.temporal)
        if "I7" not in self._expected and any(worker.running for worker in self._workers):
            with suppress(AssertionError):
                return await self.until(read, lambda left: not left, timeout=CLEAN_UP_SECONDS)
        return await read()

    async def _leaks(self):
        written = {
            f"worker log {worker.log.name}": worker.log.read_bytes()[self._log_from(worker) :]
            for worker in self._workers
        }
        for name, path in {"NodeGroups": GROUPS.path(), "Events": "/api/v1/events"}.items():
            written[name] = repr(await self.kube.items(path)).encode()
        listed = self.temporal.list_workflows(f"StartTime >= '{self.began.isoformat()}'")
        # The list lags, so what this test started is also asked for by its id.
        for id, run_id in {
            *[(execution.id, execution.run_id) async for execution in listed],
            *((id, None) for id in self._started_ids),
        }:
            events = self.temporal.get_workflow_handle(id, run_id=run_id).fetch_history_events()
            history = b"".join([event.SerializeToString() async for event in events])
            written[f"the history of {id}"] = written.get(f"the history of {id}", b"") + history
        return [place for place, data in written.items() if SECRET.encode() in data]

    def _log_from(self, worker):
        return self._log_start if worker is self._inherited_worker else 0

    def post_mortem(self):
        """Return the sections that pytest adds to a failure's report."""
        seen = {resource: mirror.items.values() for resource, mirror in self.checker.mirrors.items()}
        state = [*map(Node, seen["nodes"]), *map(Pod, seen["pods"])]
        writes = [f"{write.status} {write}{' (dry run)' if write.dry_run else ''}" for write in self.checker.writes()]
        sections = [("Cluster", "\n".join(map(repr, state[:60]))), ("Drover's last writes", "\n".join(writes[-40:]))]
        for worker in self._workers:
            tail = log_tail(worker.log, 40, start=self._log_from(worker), width=4000)
            sections.append((f"Worker log {worker.log}", tail))
        for server in self.servers:
            sections.append((f"Server log {server.process.log}", log_tail(server.process.log, 40, width=4000)))
        return sections

    async def _end_operations(self):
        await self._bench.terminate_workflows(self._started_ids)
        # An activity hears of its workflow's end only at a later heartbeat, and could write into the next test.
        if not self._ended_clean and await self.checker.leftovers():
            await self._bench.stop_worker()


def _copies_labels(write):
    if write.resource != "nodes" or not isinstance(write.body, dict) or write.body.get("spec"):
        return False
    metadata = write.body.get("metadata", {})
    labels = metadata.get("labels") or [""]
    return "annotations" not in metadata and all(key.startswith(marks.LAST_SEEN_PREFIX) for key in labels)
