"""Does every simulated kubelet's work on pods: admits them, reports their status and finishes their deletion."""

import time
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection
from ipaddress import ip_network
from itertools import count, islice

from drover.health.host.pod_resources import AllocatedDevice
from drover.kube.client import Json, KubeClient, PatchType
from drover.lab import lab_marks
from drover.lab.agents.faults import boot_id
from drover.lab.gpu_setups import gpu_setup_of
from drover.lab.kube import objects
from drover.lab.kube.cluster import RESOURCE_API
from drover.lab.kube.mirror import Mirror
from drover.lab.machines import devices, pod_status
from drover.lab.machines.admission import admission_rejection
from drover.lab.machines.images import ImagePuller
from drover.lab.machines.pod_run import PodRun
from drover.lab.machines.pod_status import PodReport
from drover.lab.machines.queue import WorkQueue
from drover.model.common import marks

# This range is reserved for benchmarks and never dialled. The EndpointSlice controller cannot publish loopback.
_POD_NETWORK = ip_network("198.18.0.0/16")
_REACHABLE_POD_NETWORK = "127.18."  # for a pod that asks to be called for a checkpoint
_MOUNT_RETRY_SECONDS = 0.5
_STATUS_SYNC_SECONDS = 10  # how often a kubelet compares its pods' statuses with the API server's


class SimulatedKubelets:
    def __init__(
        self, kube: KubeClient, nodes: dict[str, Json], pod_start: float, volumes_ready: Callable[[Json], bool]
    ) -> None:
        self.queue = WorkQueue(self._sync_pod, workers=32)
        self.resource_claims = Mirror(kube, f"{RESOURCE_API}/resourceclaims", self._claim_changed)
        self._kube = kube
        self._nodes = nodes
        self._pod_start = pod_start
        self._volumes_ready = volumes_ready
        self._images = ImagePuller(kube)
        self._pods: dict[str, Json] = {}
        self._runs: dict[str, PodRun] = {}
        self._on_node: defaultdict[str, dict[str, None]] = defaultdict(dict)  # UIDs in order of arrival
        self._free_addresses = deque(map(str, _POD_NETWORK.hosts()))

    def pod_changed(self, pod: Json, deleted: bool) -> None:
        uid = objects.uid(pod)
        if deleted:
            self._pods.pop(uid, None)
            self._on_node[objects.node_of(pod)].pop(uid, None)
            if run := self._runs.pop(uid, None):
                self._free_addresses.append(run.address)
        else:
            self._pods[uid] = pod
            self._on_node[objects.node_of(pod)][uid] = None
        self.queue.add(uid)

    def wake(self, node: str) -> None:
        for uid in self._on_node.get(node, ()):
            self.queue.add(uid)

    def given_devices(self, node: str) -> list[AllocatedDevice]:
        """Return what the kubelet's pod-resources API would list."""
        given = []
        for pod, run in self._running_on(node).items():
            given += [devices.plugin_device(self._nodes[node], number, pod) for number in run.plugin_devices]
            given += [AllocatedDevice(result["driver"], result["device"], pod) for result in run.claimed_devices or ()]
        return given

    def _claim_changed(self, claim: Json, deleted: bool) -> None:
        for consumer in claim.get("status", {}).get("reservedFor") or ():
            self.queue.add(consumer["uid"])

    def _running_on(self, node: str) -> dict[str, PodRun]:
        """Return the node's unfinished pods, by namespace/name."""
        running = [uid for uid in self._on_node.get(node, ()) if not objects.finished(self._pods[uid])]
        return {objects.full_name(self._pods[uid]): self._runs[uid] for uid in running if uid in self._runs}

    async def _sync_pod(self, uid: str) -> float | None:
        pod = self._pods.get(uid)
        node = pod and self._nodes.get(objects.node_of(pod))
        if not pod or not node or lab_marks.is_on(node, lab_marks.POWERED_OFF):
            return None
        run = self._runs.get(uid) or self._admit(pod, node)
        if run.boot_id != boot_id(node):
            # A device plugin is a pod, so it registers only after the kubelet has admitted the pods that it finds.
            run.boot_id = boot_id(node)
            run.note_reboot()
            run.rejection = run.rejection or admission_rejection(pod, node, Counter(), plugins_registered=False)
        if objects.terminating(pod):
            return await self._stop(pod, run)
        if objects.finished(pod) or lab_marks.is_on(node, lab_marks.NOT_READY):
            return None
        if run.rejection:
            await self._patch(pod, pod_status.rejection_patch(run.rejection, run.admitted_at))
            return None
        pulling = await self._images.pull(node, pod) if run.mounted_at is None else 0
        if run.mounted_at is None and not pulling and self._volumes_ready(pod) and self._prepare_claims(pod, run):
            run.mounted_at = time.time()
        report, requeue = run.advance(pod, node, self._pod_start, time.time())
        # Claims and volumes have their own watches, so they may arrive later than the pod.
        requeue = pulling or _MOUNT_RETRY_SECONDS if run.mounted_at is None else requeue
        if report and report != run.reported:
            await self._report(pod, run, report)
            return requeue
        return await self._correct_status(pod, run, requeue)

    def _admit(self, pod: Json, node: Json) -> PodRun:
        run = PodRun(objects.requests(pod), self._free_addresses.popleft(), time.time(), boot_id(node))
        used: Counter[str] = Counter()
        for uid in self._on_node[objects.node_of(pod)]:
            if (other := self._runs.get(uid)) and not other.rejection and not objects.finished(self._pods[uid]):
                used.update(other.requests)
        run.rejection = admission_rejection(pod, node, used, plugins_registered=True)
        setup = gpu_setup_of(node)
        if not run.rejection and (wanted := run.requests[setup.resource] // 1000):
            others = self._running_on(objects.node_of(pod)).values()
            taken = {number for other in others for number in other.plugin_devices}
            run.plugin_devices = list(islice((number for number in count() if number not in taken), wanted))
            run.gpus = sorted({number // setup.per_card for number in run.plugin_devices})
        self._runs[objects.uid(pod)] = run
        return run

    def _prepare_claims(self, pod: Json, run: PodRun) -> bool:
        """Return whether each of the pod's ResourceClaims is reserved for it. Until then, no container starts."""
        run.claimed_devices = devices.claimed_devices(pod, self.resource_claims.items)
        cards = map(devices.card_of_result, run.claimed_devices or ())
        run.gpus = sorted({*run.gpus, *(card for card in cards if card is not None)})
        return run.claimed_devices is not None

    async def _correct_status(self, pod: Json, run: PodRun, requeue: float | None) -> float | None:
        """Undo a change that someone else has made to the pod's readiness, at the node's next periodic sync.

        An update that the API server refuses is tried again at the sync after that. Returns the seconds until the
        next sync of the pod: `requeue`, or fewer.
        """
        if run.reported is None or run.reported.is_shown_by(pod):
            run.correct_at = None
            return requeue
        now = time.time()
        if run.correct_at is not None and now >= run.correct_at:
            run.correct_at = None
            await self._report(pod, run, run.reported)
            return requeue
        offset = zlib.crc32(objects.node_of(pod).encode()) / 1000  # the nodes do not all sync at the same moment
        run.correct_at = run.correct_at or now + _STATUS_SYNC_SECONDS - (now + offset) % _STATUS_SYNC_SECONDS
        return run.correct_at - now if requeue is None else min(requeue, run.correct_at - now)

    async def _stop(self, pod: Json, run: PodRun) -> float | None:
        if run.removed:
            return None
        if run.stopped_at is None:
            if not objects.finished(pod):
                report, left = run.advance_shutdown(pod, time.time())
                if report is None:
                    return await self._correct_status(pod, run, left)
                await self._report(pod, run, report)
            run.stopped_at = time.time()
        if (left := run.stopped_at + (lab_marks.number(pod, lab_marks.CLEAN_UP_SECONDS) or 0) - time.time()) > 0:
            return left
        await self._kube.delete(_path(pod), uid=objects.uid(pod), grace=0)
        run.removed = True
        return None

    async def _report(self, pod: Json, run: PodRun, report: PodReport) -> None:
        reachable = objects.annotations(pod).get(marks.CHECKPOINT, "").strip().lower() == "http"
        address = _REACHABLE_POD_NETWORK + run.address.split(".", 2)[2] if reachable else run.address
        await self._patch(pod, pod_status.status_patch(pod, report, address, run.admitted_at), run.gpus)
        run.reported = report

    async def _patch(self, pod: Json, status: Json, gpus: Collection[int] = ()) -> None:
        given = {"annotations": {lab_marks.GIVEN_GPUS: ",".join(map(str, gpus))}} if gpus else {}
        patch = {"metadata": {"uid": objects.uid(pod), **given}, "status": status}
        await self._kube.patch(f"{_path(pod)}/status", patch, PatchType.STRATEGIC)


def _path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{objects.name(pod)}"
