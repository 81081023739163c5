"""Checks whether a pod's replacement could be created, by asking admission, its Kueue queue and its Rollout."""

import re
from urllib.parse import quote

from drover.kube.client import ApiError, Json, KubeClient
from drover.kube.kinds import JOBS, PODS, REPLICA_SETS, STATEFUL_SETS
from drover.kube.quantities import parse_resources
from drover.model.cluster.objects import Pod, Workload
from drover.model.drain.plan import CreateRefusal
from drover.model.owners.kinds import value_at_path
from drover.model.owners.known import KUEUE, KUEUE_VERSIONS

_CONTROLLERS = {("apps", "ReplicaSet"): REPLICA_SETS, ("apps", "StatefulSet"): STATEFUL_SETS, ("batch", "Job"): JOBS}
_QUOTA_FIGURES = re.compile(r"exceeded quota: .*, used: (\S+), limited: (\S+)$")


async def why_create_is_refused(client: KubeClient, pod: Pod) -> CreateRefusal | None:
    kind = _CONTROLLERS.get((pod.owner.group, pod.owner.kind)) if pod.owner else None
    controller = await client.find(kind.path(pod.namespace, pod.owner.name)) if kind and pod.owner else None
    if controller is None:
        return None
    try:
        await client.create(PODS.path(pod.namespace), _next_pod(controller, pod), dryRun="All")
    except ApiError as error:
        # The name is checked only after admission, and a refusal of Drover or of dry runs would spare the owner.
        passed = error.reason == "AlreadyExists" or error.is_rbac_denial or "dry run" in error.message
        if passed or error.caused_by("NamespaceTerminating"):
            return None
        if error.is_short_lived:
            raise
        message = error.message.partition(" is forbidden: ")[2] or error.message
        return CreateRefusal(message=message, only_beside_the_old_pod=_quota_is_only_full(message))
    return await _why_queue_is_full(client, pod) if kind is REPLICA_SETS else None


async def why_owner_forbids_surge(client: KubeClient, pod: Pod, replica_set: Workload) -> str:
    """Say why a ReplicaSet's owner, such as a Rollout, forbids an extra pod. An unreadable owner is assumed to."""
    kind, owner = pod.owner_kind, replica_set.owner
    if not (kind.max_surge and owner):
        return ""
    path = f"/apis/{owner.group}/{owner.version}/namespaces/{pod.namespace}/{kind.plural}/{quote(owner.name, safe='')}"
    if (found := await _find_if_permitted(client, path)) is None:
        return f"its {owner.kind} cannot be read"
    return "its maxSurge is 0" if value_at_path(found, kind.max_surge) in (0, "0", "0%") else ""


async def _why_queue_is_full(client: KubeClient, pod: Pod) -> CreateRefusal | None:
    """Check the quota of Kueue, which admits a Deployment's pods one by one. A queue in a cohort may borrow quota."""
    name = pod.labels.get("kueue.x-k8s.io/cluster-queue-name")
    for version in KUEUE_VERSIONS if name else ():
        if queue := await _find_if_permitted(client, f"/apis/{KUEUE}/{version}/clusterqueues/{name}"):
            may_borrow = queue["spec"].get("cohortName") or queue["spec"].get("cohort")
            groups = () if may_borrow else queue["spec"].get("resourceGroups") or ()
            if all(any(_has_quota(queue, flavor, pod) for flavor in group["flavors"]) for group in groups):
                return None
            message = f"exceeded quota of Kueue's ClusterQueue {name}"
            return CreateRefusal(message=message, only_beside_the_old_pod=True)
    return None


def _has_quota(queue: Json, flavor: Json, pod: Pod) -> bool:
    reservations = queue.get("status", {}).get("flavorsReservation") or ()
    usages = (usage for usage in reservations if usage["name"] == flavor["name"])
    used = parse_resources({entry["name"]: entry["total"] for usage in usages for entry in usage["resources"]})
    quota = parse_resources({entry["name"]: entry["nominalQuota"] for entry in flavor["resources"]})
    wanted = pod.needs.requests
    return all(used[name] + wanted[name] <= amount for name, amount in quota.items() if wanted.get(name))


async def _find_if_permitted(client: KubeClient, path: str) -> Json | None:
    try:
        return await client.find(path)
    except ApiError as error:
        if not error.is_rbac_denial:
            raise
        return None


def _next_pod(controller: Json, pod: Pod) -> Json:
    template, name = controller["spec"]["template"], controller["metadata"]["name"]
    owner = {"apiVersion": controller["apiVersion"], "kind": controller["kind"], "name": name, "controller": True}
    meta = {**template.get("metadata", {}), "ownerReferences": [{**owner, "uid": controller["metadata"]["uid"]}]}
    meta = {key: value for key, value in meta.items() if key not in ("name", "namespace")}
    if controller["kind"] != "StatefulSet":
        return {"metadata": {**meta, "generateName": f"{name}-"}, "spec": template["spec"]}
    volumes = {volume["name"]: volume for volume in template["spec"].get("volumes") or ()}
    for claim in (volume["metadata"]["name"] for volume in controller["spec"].get("volumeClaimTemplates") or ()):
        volumes[claim] = {"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{pod.name}"}}
    spec = {**template["spec"], "volumes": list(volumes.values())}
    return {"metadata": {**meta, "name": pod.name, "labels": dict(pod.labels)}, "spec": spec}


def _quota_is_only_full(message: str) -> bool:
    """Tell whether the quota is full but not exceeded, as it is when someone has lowered it."""
    if not (figures := _QUOTA_FIGURES.search(message)):
        return False
    used, limit = (parse_resources(dict(pair.split("=") for pair in text.split(","))) for text in figures.groups())
    return used <= limit
