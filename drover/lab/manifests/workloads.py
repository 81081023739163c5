"""Manifests for the demo, the benchmarks and the tests. Each workload's pods have the label `app: <its name>`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from drover.kube.client import Json
from drover.lab.kube.objects import GPU, IMAGE


class PodOptions(TypedDict, total=False):
    gpus: int  # 1 unless given
    image: str
    requests: Mapping[str, str]  # other resources
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    claims: Sequence[str]  # PersistentVolumeClaims to mount
    host_paths: Sequence[str]  # directories of its node to mount writable
    claim_template: str  # a ResourceClaimTemplate, in place of `gpus`
    resource_claim: str  # a ResourceClaim, in place of `gpus`
    pod_spec: Json  # merged over the pod's spec


def pod(name: str, **options: Unpack[PodOptions]) -> Json:
    template = pod_template(name, options)
    return _manifest("v1", "Pod", name, template["spec"]) | {"metadata": {"name": name, **template["metadata"]}}


def deployment(name: str, replicas: int = 1, spec: Json | None = None, **options: Unpack[PodOptions]) -> Json:
    """Return a Deployment. Here and in the functions below, `spec` is merged over the workload's own spec."""
    return _manifest("apps/v1", "Deployment", name, {"replicas": replicas, **_selected(name, options), **(spec or {})})


def stateful_set(name: str, replicas: int = 1, spec: Json | None = None, **options: Unpack[PodOptions]) -> Json:
    own = {"replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel", **_selected(name, options)}
    return _manifest("apps/v1", "StatefulSet", name, own | (spec or {}))


def daemon_set(name: str, spec: Json | None = None, **options: Unpack[PodOptions]) -> Json:
    """Return a DaemonSet. Unlike the other workloads, it requests no GPU by default."""
    options.setdefault("gpus", 0)
    return _manifest("apps/v1", "DaemonSet", name, _selected(name, options) | (spec or {}))


def job(name: str, spec: Json | None = None, **options: Unpack[PodOptions]) -> Json:
    """Return a Job, which runs until its pod is given the `finish-seconds` annotation."""
    template = pod_template(name, options)
    template["spec"].setdefault("restartPolicy", "Never")
    return _manifest("batch/v1", "Job", name, {"template": template, **(spec or {})})


def indexed_job(name: str, ranks: int, spec: Json | None = None, **options: Unpack[PodOptions]) -> Json:
    """Return a training job. By default each rank fills a node, and the loss of one rank fails the Job."""
    options.setdefault("gpus", 8)
    own = {"completionMode": "Indexed", "completions": ranks, "parallelism": ranks, "backoffLimit": 0}
    return job(name, own | (spec or {}), **options)


def service(name: str, selector: Mapping[str, str] | None = None) -> Json:
    return _manifest("v1", "Service", name, {"selector": dict(selector or {"app": name}), "ports": [{"port": 8000}]})


def pdb(name: str, app: str | None = None, **spec: Any) -> Json:
    """Return a PodDisruptionBudget, as in `pdb("llm", minAvailable=1)`."""
    return _manifest("policy/v1", "PodDisruptionBudget", name, {"selector": _selector(app or name), **spec})


def priority_class(name: str, value: int, **fields: Any) -> Json:
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return {**kind, "metadata": {"name": name}, "value": value, **fields}


def claim_template(name: str, count: int = 1, device_class: str = "gpu.nvidia.com", cel: str = "") -> Json:
    """Return a ResourceClaimTemplate for `count` devices of the class, which the selector `cel` may narrow."""
    spec = resource_claim(name, count, device_class, cel)["spec"]
    return _manifest("resource.k8s.io/v1", "ResourceClaimTemplate", name, {"spec": spec})


def resource_claim(name: str, count: int = 1, device_class: str = "gpu.nvidia.com", cel: str = "") -> Json:
    selectors = {"selectors": [{"cel": {"expression": cel}}]} if cel else {}
    request = {"name": "gpu", "exactly": {"deviceClassName": device_class, "count": count, **selectors}}
    return _manifest("resource.k8s.io/v1", "ResourceClaim", name, {"devices": {"requests": [request]}})


def _manifest(api_version: str, kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _selector(app: str) -> Json:
    return {"matchLabels": {"app": app}}


def _selected(name: str, options: PodOptions) -> Json:
    return {"selector": _selector(name), "template": pod_template(name, options)}


def pod_template(name: str, options: PodOptions) -> Json:
    template, shared = options.get("claim_template"), options.get("resource_claim")
    devices = [{"name": "devices-0", "resourceClaimTemplateName": template}] if template else []
    devices += [{"name": "devices-1", "resourceClaimName": shared}] if shared else []
    used = {"claims": [{"name": claim["name"]} for claim in devices]} if devices else {}
    claimed = {"resourceClaims": devices} if devices else {}
    gpus = 0 if devices else options.get("gpus", 1)
    resources = {**({GPU: str(gpus)} if gpus else {}), **options.get("requests", {})}
    claims = options.get("claims", ())
    host_paths = {f"host-{number}": path for number, path in enumerate(options.get("host_paths", ()))}
    mounts = {claim: f"/{claim}" for claim in claims} | host_paths
    container = {
        "name": "main",
        "image": options.get("image", IMAGE),
        "resources": {"requests": resources, "limits": dict(resources), **used},
        "volumeMounts": [{"name": volume, "mountPath": path} for volume, path in mounts.items()],
    }
    volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    volumes += [{"name": volume, "hostPath": {"path": path}} for volume, path in host_paths.items()]
    metadata = {"labels": {"app": name, **options.get("labels", {})}, "annotations": {**options.get("annotations", {})}}
    spec = {"containers": [container], "volumes": volumes, **claimed, **options.get("pod_spec", {})}
    return {"metadata": metadata, "spec": spec}
