"""Checks a job's siblings, such as the other groups of a LeaderWorkerSet. A sibling serves only if it is all Ready."""

from collections import defaultdict

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.jobs.job import Job


def sibling_readiness(fleet: Fleet, job: Job) -> dict[str, bool]:
    """Return, for each sibling by name, whether all its pods are Ready."""
    kind = fleet.owners.gang_kind_for_labels(job.labels) if job.family else None
    if kind is None:
        return {}
    groups: dict[str, list[Pod]] = defaultdict(list)
    for pod in fleet.pods.where(label=f"{kind.together_by}={job.labels[kind.together_by]}"):
        index = pod.labels.get(kind.part_label, "")
        if pod.namespace == job.namespace and index != job.labels[kind.part_label]:
            groups[f"group {index}"].append(pod)
    return {name: sum(pod.ready for pod in pods) >= _size_of(pods) for name, pods in groups.items()}


def _size_of(group: list[Pod]) -> int:
    return max(pod.gang_size for pod in group) or max(1, sum(pod.live for pod in group))


def unready_siblings(fleet: Fleet, job: Job) -> list[str]:
    return sorted(name for name, whole in sibling_readiness(fleet, job).items() if not whole)
