"""Decodes Deployments, ReplicaSets, StatefulSets, DaemonSets and Jobs, and their PDBs and namespaces."""

from typing import Any

from drover.kube.client import Json
from drover.kube.decode.meta import controller_of, find_condition, identity_fields, read_mark
from drover.kube.decode.pods import decode_pod
from drover.model.cluster.objects import DaemonSet, JobFacts, Namespace, Pdb, Workload
from drover.model.common import marks
from drover.model.drain.pod_marks import OperationMark
from drover.model.owners.known import KUEUE_QUEUE_NAME

_JOB_HAS_ENDED = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")


def decode_deployment(item: Json) -> Workload:
    strategy = item["spec"].get("strategy", {})
    rolling = strategy.get("rollingUpdate") or {}
    if strategy.get("type") == "Recreate":
        return _workload("Deployment", item, no_surge="its strategy is Recreate")
    if rolling.get("maxSurge") in (0, "0%"):
        limit = rolling.get("maxUnavailable", 1)
        pods = item["spec"].get("replicas", 1) * int(limit.rstrip("%")) // 100 if isinstance(limit, str) else limit
        return _workload("Deployment", item, no_surge="its maxSurge is 0", max_unavailable=max(1, pods))
    return _workload("Deployment", item)


def decode_replica_set(item: Json) -> Workload:
    failure = find_condition(item, "ReplicaFailure")
    failed = failure.get("status") == "True" and failure.get("reason") == "FailedCreate"
    return _workload("ReplicaSet", item, create_failure=failure.get("message", "FailedCreate") if failed else "")


def decode_stateful_set(item: Json) -> Workload:
    ordered = item["spec"].get("podManagementPolicy") != "Parallel"
    first = item["spec"].get("ordinals", {}).get("start", 0)
    return _workload("StatefulSet", item, max_unavailable=1 if ordered else None, first_ordinal=first)


def decode_daemon_set(item: Json) -> DaemonSet:
    spec = item["spec"]["template"]["spec"]
    containers = {key: list(map(_default_requests, spec.get(key) or ())) for key in ("containers", "initContainers")}
    meta = {key: item["metadata"][key] for key in ("name", "namespace")}
    return DaemonSet(**identity_fields(item), pod=decode_pod({"metadata": meta, "spec": spec | containers}))


def _default_requests(container: Json) -> Json:
    """Use each limit that has no request as the request. Kubernetes does this for a pod, but not for a template."""
    resources = container.get("resources") or {}
    return container | {"resources": {"requests": (resources.get("limits") or {}) | (resources.get("requests") or {})}}


def decode_job(item: Json) -> Workload:
    spec, status = item["spec"], item.get("status", {})
    succeeded = status.get("succeeded", 0)
    wanted = spec.get("parallelism", 1)
    if "completions" in spec:
        wanted = min(wanted, spec["completions"] - succeeded)
    elif succeeded:  # A work queue starts no pod after its first success.
        wanted = 0
    if any(find_condition(item, name).get("status") == "True" for name in _JOB_HAS_ENDED):
        wanted = 0
    facts = JobFacts(
        suspended=spec.get("suspend", False),
        suspended_by=read_mark(item, marks.SUSPENDED_BY, OperationMark),
        indexed=spec.get("completionMode") == "Indexed",
        completed_indexes=status.get("completedIndexes", ""),
        evictions_survived=_evictions_survived(spec, status),
        managed_by=_manager(item),
        queued=KUEUE_QUEUE_NAME in item["metadata"].get("labels", {}),
        per_index="backoffLimitPerIndex" in spec,
        has_deadline="activeDeadlineSeconds" in spec,
    )
    return _workload("Job", item, replicas=max(0, wanted), job=facts)


def _workload(kind: str, item: Json, replicas: int | None = None, **more: Any) -> Workload:
    spec = item["spec"]
    replicas = spec.get("replicas", 1) if replicas is None else replicas
    template = spec.get("template", {}).get("spec", {})
    return Workload(
        **identity_fields(item) | more,
        kind=kind,
        owner=controller_of(item),
        replicas=0 if item["metadata"].get("deletionTimestamp") else replicas,
        selector=spec.get("selector"),
        min_ready_seconds=spec.get("minReadySeconds", 0),
        pinned_to=template.get("nodeName", ""),
        selected_host=(template.get("nodeSelector") or {}).get(marks.HOSTNAME, ""),
    )


def _evictions_survived(spec: Json, status: Json) -> int | None:
    for rule in spec.get("podFailurePolicy", {}).get("rules", ()):
        patterns = [pattern for pattern in rule.get("onPodConditions") or () if pattern["type"] == "DisruptionTarget"]
        on_eviction = any(pattern.get("status", "True") == "True" for pattern in patterns)
        if on_eviction and rule["action"] == "Ignore":
            return None
        # The first rule that matches decides, and we cannot know what exit code SIGTERM will bring.
        if rule["action"] in ("FailJob", "FailIndex") and (on_eviction or "onExitCodes" in rule):
            return 0
        if on_eviction:
            break
    if "backoffLimitPerIndex" in spec:
        return 0
    failed = status.get("failed", 0) + len(status.get("uncountedTerminatedPods", {}).get("failed") or ())
    return int(spec.get("backoffLimit", 6) - failed)


def _manager(item: Json) -> str:
    owner = controller_of(item)
    if owner and owner.kind != "CronJob":
        return f"{owner.kind} {owner.name}"
    manager: str = item["spec"].get("managedBy", "")
    return "" if manager == "kubernetes.io/job-controller" else manager


def decode_pdb(item: Json) -> Pdb:
    status = item.get("status", {})
    is_current = status.get("observedGeneration", 0) >= item["metadata"].get("generation", 1)
    counted = is_current and status.get("expectedPods")
    allowing = find_condition(item, "DisruptionAllowed")
    return Pdb(
        **identity_fields(item),
        selector=item["spec"].get("selector"),
        max_disruptions=status["expectedPods"] - status.get("desiredHealthy", 0) if counted else None,
        allowed=status.get("disruptionsAllowed", 0),
        healthy=status.get("currentHealthy", 0),
        sync_error=allowing.get("message", "") if allowing.get("reason") == "SyncFailed" else "",
        desired_healthy=status.get("desiredHealthy", 0),
        evicts_unready=item["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


def decode_namespace(item: Json) -> Namespace:
    meta = item["metadata"]
    return Namespace(**identity_fields(item), labels=meta.get("labels", {}), terminating="deletionTimestamp" in meta)
