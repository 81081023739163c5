"""Runs the same pod on a simulated node and on a real one, and records what a watch on the API server shows of it."""

import asyncio
import re
from collections import defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby

from drover.lab import lab_marks
from drover.lab.agents.faults import boot_id
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES
from drover.lab.kube.mirror import Mirror, mirroring
from drover.lab.manifests import workloads
from drover.lab.real import images, layout
from drover.model.common.enums import Cloud
from tests.support.views import Node, Pod

TIMEOUT_SECONDS = 240
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_READY_FILE = "/tmp/ready"


@dataclass(frozen=True)
class Program:
    """What a container does: as a shell script for a real node, and as annotations for a simulated one."""

    script: str
    annotations: dict = field(default_factory=dict)
    probed: bool = False


def on_sigterm(action, annotations=None, **options):
    script = f"trap '{action}' TERM; echo started; while true; do sleep 3600 & wait; done"
    return Program(script, annotations or {}, **options)


SERVES = on_sigterm("exit 143")
NEEDS_WARMING = on_sigterm("exit 143", {lab_marks.NEVER_READY: "true"}, probed=True)


class ParityNode:
    """One node of either kind, as a scenario sees it."""

    def __init__(self, recorder, name, scenario):
        self.fleet, self.name = recorder.fleet, name
        self._recorder, self._scenario = recorder, scenario
        self._is_real = name.startswith(layout.GROUP)
        self._cloud = self.fleet.lab.clouds.emulators[Cloud.AWS].model
        [self._instance] = [machine for machine in self._cloud.machines if machine.node_name == name]
        self._pods = {}
        self._node_is_watched = False

    async def create(self, program=SERVES, role="pod", *, gpus=0, requests=None, **spec):
        """Bind a pod to the node. The scheduler is bypassed, so only the kubelet can reject the pod."""
        name = f"{self._scenario}-{role}-{self.name}".replace("_", "-")
        # The simulator does not report ContainerCreating for a start of 1 s or less.
        annotations = {lab_marks.START_SECONDS: "1.5", **program.annotations}
        spec = {"nodeName": self.name, "terminationGracePeriodSeconds": TIMEOUT_SECONDS, **spec}
        manifest = workloads.pod(
            name, gpus=gpus, requests=requests or {}, image=images.BUSYBOX, annotations=annotations, pod_spec=spec
        )
        container = manifest["spec"]["containers"][0]
        container["command"] = ["sh", "-c", program.script]
        container["volumeMounts"] = [
            {"name": volume["name"], "mountPath": "/mnt"} for volume in spec.get("volumes", ())
        ]
        if program.probed:
            probe = {
                "exec": {"command": ["test", "-e", _READY_FILE]},
                "periodSeconds": 1,
                "timeoutSeconds": TIMEOUT_SECONDS,
            }
            container["readinessProbe"] = probe | {"failureThreshold": 1}
        [created] = await self.fleet.create(manifest)
        self._pods[role] = name
        return Pod(created)

    async def start(self, *args, **options):
        """Create a pod, and return once it is Ready and has set its signal handler."""
        pod = await self.create(*args, **options)
        await self.until(pod, lambda now: now.ready)
        if self._is_real:
            await self.fleet.until(lambda: self.fleet.kubectl("logs", pod.name), lambda ran: "started" in ran.stdout)
        return pod

    async def pass_probe(self, pod, passes):
        if self._is_real:
            await self.fleet.kubectl("exec", pod.name, "--", "touch" if passes else "rm", _READY_FILE)
        else:
            await self.fleet.annotate(pod, lab_marks.NEVER_READY, None if passes else "true")

    async def finish(self, pod):
        """Have a pod that exits with 0 on SIGTERM end, without anyone deleting it."""
        if self._is_real:
            await self.fleet.kubectl("exec", pod.name, "--", "kill", "1", status=None)
        else:
            await self.fleet.annotate(pod, lab_marks.FINISH_SECONDS, 0)

    async def reboot(self):
        """Reboot the node, renewing its lease so that a slow boot on a busy host does not make it Unknown."""
        versions = self._recorder.nodes[self.name]
        before = boot_id(versions[-1])
        self.cut_power()
        self.power_on()
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while boot_id(versions[-1]) == before:
                if await self.fleet.kube.find(f"{_LEASES}/{self.name}"):
                    renewal = {"spec": {"renewTime": f"{datetime.now(UTC):%FT%T.%fZ}"}}
                    await self.fleet.kube.patch(f"{_LEASES}/{self.name}", renewal)
                await asyncio.sleep(1)

    def cut_power(self):
        self._node_is_watched = True
        self._cloud.power_off(self._instance, recorded=False)

    def power_on(self):
        """Boot the machine. Its GPUs stay away until `offer_gpus`, as they do until a device plugin's pod runs."""
        self._cloud.conditions.gpu_seconds = 3600
        self._cloud.start(self._instance, recorded=False)

    def offer_gpus(self):
        self._instance.gpus_ready = True
        self._cloud.on_change(self._instance)

    async def until(self, pod, test):
        """Wait until the watch shows a version that passes the test, and that is no older than `pod`."""

        def passes(newest):
            return newest and newest[0] and objects.version(newest[0]) >= objects.version(pod) and test(newest[0])

        await self.fleet.until(lambda: self._recorder.pods[objects.name(pod)][-1:], passes, timeout=TIMEOUT_SECONDS)

    async def until_gone(self, pod):
        await self.fleet.until(
            lambda: self._recorder.pods[pod.name][-1], lambda seen: not seen, timeout=TIMEOUT_SECONDS
        )

    async def until_node(self, test):
        await self.fleet.until(lambda: self._recorder.nodes[self.name][-1], test, timeout=TIMEOUT_SECONDS)

    def history(self):
        """Return each distinct state that the watch has shown, in order, by object."""
        pods = {role: self._recorder.pods[name] for role, name in self._pods.items()}
        found = {role: [_describe_pod(pod) for pod in seen if not _is_fleeting(pod)] for role, seen in pods.items()}
        if self._node_is_watched:
            nodes = self._recorder.nodes[self.name]
            found["node"] = [_describe_node(node, nodes[0]) for node in nodes if not _is_starting(node, nodes[0])]
        return {role: _without_repeats(states) for role, states in found.items()}


class WatchRecorder:
    """Every version of each pod and node, by name. None stands for a deletion."""

    def __init__(self, fleet):
        self.fleet, self.pods, self.nodes = fleet, defaultdict(list), defaultdict(list)

    @classmethod
    @asynccontextmanager
    async def watching(cls, fleet):
        recorder = cls(fleet)

        def mirror(path, versions, view):
            def note(item, deleted):
                versions[objects.name(item)].append(None if deleted else view(item))

            return Mirror(fleet.kube, path, note)

        pods = mirror(f"/api/v1/namespaces/{fleet.namespace}/pods", recorder.pods, Pod)
        async with mirroring(pods, mirror(NODES, recorder.nodes, Node)):
            yield recorder


def _is_fleeting(pod):
    """Return whether a real kubelet shows this state only sometimes, depending on timing. The simulator never does.

    A kubelet keeps a pod Running for a moment after its containers have ended for good, or after rejecting the pod.
    """
    if pod is None or pod.phase != "Running":
        return False
    has_ended = objects.condition(pod, "Ready").get("reason") in ("PodFailed", "PodCompleted")
    return has_ended or not pod.container or (pod.terminating and "terminated" in pod.container["state"])


def _is_starting(node, first):
    """Return whether the node has a new boot id and is not Ready yet. The two changes take one report or two."""
    return boot_id(node) != boot_id(first) and not node.ready


def _describe_pod(pod):
    if pod is None:
        return "deleted"
    status, grace = pod["status"], pod["metadata"].get("deletionGracePeriodSeconds")
    message = re.sub(r"capacity: \d+", "capacity: the node's", status.get("message", ""))
    parts = [pod.phase, status.get("reason"), message, "has a start time" if "startTime" in status else None]
    parts.append(None if grace is None else f"terminating with a grace period of {grace}")
    if "reason" in status:  # After a reboot, a kubelet may or may not list the containers of a pod that it turns down.
        return ", ".join(filter(None, [*parts, f"ready={objects.is_ready(pod)}"]))
    for condition in sorted(status.get("conditions", ()), key=lambda condition: condition["type"]):
        parts.append(f"{condition['type']}={condition['status']} {condition.get('reason', '')}".strip())
    for container in status.get("containerStatuses", ()):
        [(state, details)] = container["state"].items()
        parts.append(" ".join(str(part) for part in (state, *map(details.get, ("reason", "exitCode"))) if part))
        parts += [f"{key}={container.get(key)}" for key in ("ready", "started", "restartCount")]
    return ", ".join(filter(None, parts))


def _describe_node(node, first):
    boot = "first boot" if boot_id(node) == boot_id(first) else "another boot"
    ready = objects.condition(node, "Ready")
    return f"{boot}, Ready={ready['status']} {ready['reason']}, {node.gpus} GPUs"


def _without_repeats(states):
    return [state for state, _ in groupby(states)]
