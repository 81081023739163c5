"""Small stand-ins for the operators of multi-node jobs, in one namespace.

Each reacts to a stopped pod as the real operator's source does. Their Jobs and StatefulSets go to the real controllers.
`status.restarts` counts the restarts that a real operator would charge to a job.
"""

import asyncio
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

from drover.kube.client import ApiError
from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.kube.mirror import Mirror, mirroring
from drover.lab.manifests import workloads
from drover.lab.waiting import until

KINDS = {
    "JobSet": ("jobset.x-k8s.io/v1alpha2", "jobsets"),
    "TrainJob": ("trainer.kubeflow.org/v1alpha1", "trainjobs"),
    "PyTorchJob": ("kubeflow.org/v1", "pytorchjobs"),
    "MPIJob": ("kubeflow.org/v2beta1", "mpijobs"),
    "Volcano": ("batch.volcano.sh/v1alpha1", "jobs"),
    "RayJob": ("ray.io/v1", "rayjobs"),
    "RayCluster": ("ray.io/v1", "rayclusters"),
    "Workload": ("kueue.x-k8s.io/v1beta2", "workloads"),
}
_BUILT_IN = {"Pod": ("v1", "pods"), "Job": ("batch/v1", "jobs"), "StatefulSet": ("apps/v1", "statefulsets")}
LWS = "leaderworkerset.sigs.k8s.io/"
QUEUE = {"kueue.x-k8s.io/queue-name": "main"}
_VOLCANO_ENDINGS = {"AbortJob": "Aborted", "TerminateJob": "Terminated", "CompleteJob": "Completed"}
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def resource(kind, name="train", ranks=2, labels=None, **spec):
    """Return a manifest of the kind. `ranks` and `pod` stand in for its own fields for pod count and pod template."""
    meta = {"name": name, "labels": labels or {}}
    own = {"ranks": ranks, "pod": {"gpus": 8}, **spec}
    return {"apiVersion": KINDS[kind][0], "kind": "Job" if kind == "Volcano" else kind, "metadata": meta, "spec": own}


def leader_stateful_set(name, groups, size, gpus):
    """Return the StatefulSet that a LeaderWorkerSet creates."""
    # An eviction that conflicts with another is retried after half a second. If a pod of the same name had started by
    # then, the API server would count it as disrupted for two minutes. No real pod is replaced so fast.
    marks = {"labels": {LWS + "name": name}, "annotations": {LWS + "size": str(size), lab_marks.STOP_SECONDS: "2"}}
    # The gate stays until the pod has its group's label.
    gate = {"schedulingGates": [{"name": "lab.gpu-drover.io/webhook"}]}
    return workloads.stateful_set(name, groups, gpus=gpus, pod_spec=gate, **marks)


def _kubeflow(job):
    """Return the labels of a Kubeflow job's pods."""
    return {"training.kubeflow.org/job-name": objects.name(job), "app": objects.name(job)}


async def install_crd(kube, kind, api_version, plural, schema=_ANYTHING):
    group, version = api_version.split("/")
    served = {"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    meta = {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [served]}
    await kube.create_if_missing(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {"metadata": meta, "spec": spec}
    )

    async def is_served():
        listed = await kube.find(f"/apis/{api_version}")
        return (
            listed and plural in [entry["name"] for entry in listed["resources"]] and await kube.find(f"/apis/{group}")
        )

    await until(is_served, f"{kind} to be served")


@asynccontextmanager
async def running_controllers(fleet, *kinds, quota=0):
    """Run the controllers of these kinds. Kueue, whose kind is `Workload`, admits jobs of `quota` pods in total."""
    for kind in kinds:
        await install_crd(fleet.kube, "Job" if kind == "Volcano" else kind, *KINDS[kind])
    controllers = FakeJobControllers(fleet, kinds, quota)
    async with mirroring(*controllers.mirrors.values()):
        task = asyncio.create_task(controllers.run())
        try:
            yield controllers
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


class FakeJobControllers:
    def __init__(self, fleet, kinds, quota):
        self.paused = False
        self._kube, self._namespace, self._quota = fleet.kube, fleet.namespace, quota
        self._changed = asyncio.Event()
        self._kinds = {**_BUILT_IN, **{kind: KINDS[kind] for kind in kinds}}
        self.mirrors = {
            kind: Mirror(self._kube, self._path(kind), lambda *_: self._changed.set()) for kind in self._kinds
        }
        self._stopped = set()  # The UIDs of pods that a controller has deleted itself, or has charged a restart for.
        self._queue = []

    async def run(self):
        steps = {
            "JobSet": self._job_set,
            "TrainJob": self._train_job,
            "PyTorchJob": self._pytorch_job,
            "MPIJob": self._mpi_job,
            "Volcano": self._volcano,
            "RayJob": self._ray_job,
            "Pod": self._leader,
        }
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await self._changed.wait()
            self._changed.clear()
            work = [(step, item) for kind, step in steps.items() for item in self._all(kind)]
            for step, item in [] if self.paused else [*work, (self._kueue, None)]:
                try:
                    await step(item)
                except ApiError as error:
                    if error.status not in (404, 409):  # These only mean that the local copy is stale.
                        raise
            await asyncio.sleep(0.03)

    async def _job_set(self, job_set):
        spec, name = job_set["spec"], objects.name(job_set)
        labels = {"jobset.sigs.k8s.io/jobset-name": name, "app": name}
        child = workloads.indexed_job(f"{name}-workers", spec["ranks"], labels=labels, **spec["pod"])
        found = await self._keep("Job", child, job_set, suspend=spec.get("suspend", False))
        if objects.condition(found, "Failed"):
            await self._charge(job_set, "restarts", found)
            await self._delete("Job", found)

    async def _train_job(self, train_job):
        spec = train_job["spec"]
        child = resource("JobSet", objects.name(train_job), spec["ranks"], pod=spec["pod"])
        await self._keep("JobSet", child, train_job, suspend=spec.get("suspend", False))

    async def _pytorch_job(self, job):
        """Act as Kubeflow's v1 operator does for workers with `restartPolicy: Never`.

        Unless the job is suspended, the operator counts every pod that it finds, even one that it deleted during a
        suspension. A pod that is Running and terminating counts as failed.
        """
        if job.get("status", {}).get("conditions") or await self._keep_kubeflow_pods(job):
            return
        # The cache of pods could lag behind that of jobs, and then a test would blame a resume that came in time.
        await self.mirrors["Pod"].catch_up()
        phases = [
            "Failed" if pod["status"]["phase"] == "Running" and objects.terminating(pod) else pod["status"]["phase"]
            for pod in self._owned("Pod", job)
        ]
        failed, succeeded = phases.count("Failed"), phases.count("Succeeded")
        if failed or succeeded == job["spec"]["ranks"]:
            ending = {"type": "Failed" if failed else "Succeeded", "status": "True"}
            status = {"failed": failed, "succeeded": succeeded, "conditions": [ending]}
            await self._patch("PyTorchJob", job, status=status)

    async def _mpi_job(self, job):
        """Act as the MPI operator.

        Once the launcher ends, it keeps the workers, replaces none and ignores suspension.
        """
        if any(objects.condition(launcher, "Complete") for launcher in self._owned("Job", job)):
            await self._end("MPIJob", job, [job], conditions=[{"type": "Succeeded", "status": "True"}])
            return
        suspended = await self._keep_kubeflow_pods(job)
        for lost in [] if suspended else self._lost(job):
            await self._charge(job, "restarts", lost)
        launcher = workloads.job(f"{objects.name(job)}-launcher", {"backoffLimit": 0}, gpus=0, labels=_kubeflow(job))
        await self._keep("Job", launcher, job, suspend=suspended)

    async def _keep_kubeflow_pods(self, job):
        """Reconcile the job's pods, and return whether the job is suspended."""
        suspended = job["spec"].get("runPolicy", {}).get("suspend", False)
        await self._keep_pods(job, _kubeflow(job), 0 if suspended else job["spec"]["ranks"], job["spec"]["pod"])
        return suspended

    async def _volcano(self, job):
        """Act as Volcano.

        A stopped pod raises PodFailed with its exit code, or TaskCompleted if all pods exit with 0, and then
        PodEvicted.
        """
        labels = {"volcano.sh/job-name": objects.name(job), "app": objects.name(job)}
        if job.get("status", {}).get("state"):
            return
        lost = self._lost(job)
        failed = not all(lab_marks.is_on(pod, lab_marks.EXIT_ZERO_ON_SIGTERM) for pod in lost)
        events = ["PodFailed"] if failed else ["TaskCompleted"] if len(lost) == job["spec"]["ranks"] else []
        actions = [
            policy["action"]
            for event in ((*events, "PodEvicted") if lost else ())
            for policy in job["spec"].get("policies", ())
            if policy.get("event") in (event, "*") or (event, policy.get("exitCode")) == ("PodFailed", 143)
        ]
        if actions and actions[0] in _VOLCANO_ENDINGS:
            await self._patch("Volcano", job, status={"state": {"phase": _VOLCANO_ENDINGS[actions[0]]}})
            await self._keep_pods(job, labels, 0, {})
            return
        if actions:
            await self._charge(job, "retryCount", lost[0])
            await self._keep_pods(job, labels, 0, {})
        await self._keep_pods(job, labels, job["spec"]["ranks"], job["spec"]["pod"])

    async def _ray_job(self, job):
        """Act as KubeRay.

        In `InteractiveMode` it submits nothing, and its cluster keeps replacing pods after the job has ended.
        """
        name, spec, cluster_name = objects.name(job), job["spec"], job.get("status", {}).get("rayClusterName")
        ended = any(objects.condition(submitter, "Complete") for submitter in self._owned("Job", job))
        submits = spec.get("submissionMode") != "InteractiveMode"
        for cluster in self._owned("RayCluster", job):
            stale = (spec.get("suspend") and not ended) or objects.name(cluster) != cluster_name
            labels = {"ray.io/cluster": objects.name(cluster), "app": name}
            await self._keep_pods(cluster, labels, 0 if stale else spec["ranks"], spec["pod"])
            if submits and not stale and sum(map(objects.is_ready, self._owned("Pod", cluster))) == spec["ranks"]:
                submitter = workloads.job(f"{name}-submitter", gpus=0, labels={"app": name})
                await self._keep("Job", submitter, job, suspend=False)
        if ended:
            await self._end("RayJob", job, self._owned("RayCluster", job), jobDeploymentStatus="Complete")
        elif spec.get("suspend"):
            for submitter in self._owned("Job", job):
                await self._delete("Job", submitter)
            await self._patch("RayJob", job, status={"rayClusterName": None})
        elif not cluster_name:
            await self._patch("RayJob", job, status={"rayClusterName": f"{name}-{uuid4().hex[:5]}"})
        else:
            await self._keep("RayCluster", resource("RayCluster", cluster_name), job)

    async def _leader(self, pod):
        """Act as a LeaderWorkerSet's webhook and pod controller do with `RecreateGroupOnPodRestart`."""
        labels = objects.labels(pod)
        if LWS + "name" not in labels:
            return
        group = labels.get(LWS + "group-index") or labels["apps.kubernetes.io/pod-index"]
        leader = self._named("Pod", f"{labels[LWS + 'name']}-{group}")
        if pod["spec"].get("schedulingGates"):
            meta = {"labels": {LWS + "group-index": group}}
            await self._patch("Pod", pod, metadata=meta, spec={"schedulingGates": None})
        elif leader and leader is not pod and objects.terminating(pod) and labels["leader"] == objects.uid(leader):
            await self._delete("Pod", leader)
        elif leader is pod and not objects.terminating(pod):
            own = {LWS + "name": labels[LWS + "name"], LWS + "group-index": group, "leader": objects.uid(pod)}
            size, gpus = objects.annotations(pod)[LWS + "size"], objects.requests(pod)[objects.GPU] // 1000
            annotations = {key: objects.annotations(pod)[key] for key in (LWS + "size", lab_marks.STOP_SECONDS)}
            shape = {"labels": own | {"app": labels["app"]}, "annotations": annotations, "gpus": gpus}
            workers = workloads.stateful_set(
                objects.name(pod), int(size) - 1, {"selector": {"matchLabels": own}}, **shape
            )
            await self._keep("StatefulSet", workers, {**pod, "apiVersion": "v1", "kind": "Pod"})

    async def _kueue(self, _):
        """Act as Kueue: admit jobs in order of arrival, undo suspensions, and reclaim a deactivated job's quota."""
        jobs = [job for job in self._all("Job") if QUEUE.items() <= objects.labels(job).items()]
        for job in jobs if "Workload" in self._kinds else ():
            uid, owner = objects.uid(job), {**job, "apiVersion": "batch/v1", "kind": "Job"}
            wanted = resource("Workload", f"job-{objects.name(job)}", labels={"kueue.x-k8s.io/job-uid": uid})
            entry = await self._keep("Workload", wanted, owner)
            active, admitted = (
                entry["spec"].get("active", True),
                objects.condition(entry, "Admitted").get("status") == "True",
            )
            if active != (uid in self._queue) and (active or not job["status"].get("active")):
                self._queue = [*self._queue, uid] if active else [queued for queued in self._queue if queued != uid]
            sizes = {objects.uid(other): other["spec"]["parallelism"] for other in jobs}
            fits = (
                uid in self._queue
                and sum(sizes.get(queued, 0) for queued in self._queue[: self._queue.index(uid) + 1]) <= self._quota
            )
            if fits != admitted:
                await self._patch("Workload", entry, status={"conditions": [{"type": "Admitted", "status": str(fits)}]})
            if job["spec"]["suspend"] == (fits and active):
                await self._patch("Job", job, spec={"suspend": not (fits and active)})

    async def _keep_pods(self, owner, labels, wanted, shape):
        names = [f"{objects.name(owner)}-{rank}" for rank in range(wanted)]
        for pod in self._owned("Pod", owner):
            if objects.name(pod) not in names and not objects.terminating(pod):
                self._stopped.add(objects.uid(pod))
                await self._delete("Pod", pod)
        for name in names:
            manifest = workloads.pod(name, labels=labels, pod_spec={"restartPolicy": "Never"}, **shape)
            await self._keep("Pod", manifest, owner)

    async def _end(self, kind, job, owners, **status):
        """End the job, after telling the checker that the pods of `owners` are leftovers."""
        for pod in (pod for owner in owners for pod in self._owned("Pod", owner)):
            await self._patch("Pod", pod, metadata={"annotations": {lab_marks.JOB_ENDED: "true"}})
        await self._patch(kind, job, status=status)

    def _lost(self, owner):
        return [
            pod
            for pod in self._owned("Pod", owner)
            if objects.terminating(pod) and objects.uid(pod) not in self._stopped
        ]

    async def _charge(self, job, field, cause):
        if objects.uid(cause) not in self._stopped:
            kind = "Volcano" if job["kind"] == "Job" else job["kind"]
            await self._patch(kind, job, status={field: job.get("status", {}).get(field, 0) + 1})
            self._stopped |= {objects.uid(cause), *map(objects.uid, self._owned("Pod", job))}

    async def _keep(self, kind, manifest, owner, **spec):
        """Create the object if it is missing, and keep the given fields of its spec up to date."""
        if not (found := self._named(kind, objects.name(manifest))):
            reference = {key: owner[key] for key in ("apiVersion", "kind")}
            reference |= {"name": objects.name(owner), "uid": objects.uid(owner), "controller": True}
            meta = {**manifest["metadata"], "ownerReferences": [reference]}
            return await self._kube.create(
                self._path(kind), {**manifest, "metadata": meta, "spec": manifest["spec"] | spec}
            )
        if any(found["spec"].get(name) != value for name, value in spec.items()):
            await self._patch(kind, found, spec=spec)
        return found

    async def _patch(self, kind, item, metadata=None, **parts):
        meta = {"resourceVersion": item["metadata"]["resourceVersion"], **(metadata or {})}
        await self._kube.patch(f"{self._path(kind)}/{objects.name(item)}", {"metadata": meta, **parts})

    async def _delete(self, kind, item):
        if not objects.terminating(item):
            await self._kube.delete(f"{self._path(kind)}/{objects.name(item)}", uid=objects.uid(item))

    def _all(self, kind):
        return list(self.mirrors[kind].items.values()) if kind in self.mirrors else []

    def _named(self, kind, name):
        return self.mirrors[kind].items.get(f"{self._namespace}/{name}")

    def _owned(self, kind, owner):
        return [item for item in self._all(kind) if (objects.controller(item) or {}).get("uid") == objects.uid(owner)]

    def _path(self, kind):
        api_version, plural = self._kinds[kind]
        return f"/{'api' if api_version == 'v1' else 'apis'}/{api_version}/namespaces/{self._namespace}/{plural}"
