"""Finds the Services that send requests to a pod, and checks whether they and its PDBs can do without it."""

from collections.abc import Callable, Iterable, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Labels, Pdb, Pod, Service
from drover.plan.scheduling.predicates import has_labels, pdbs_of, selector_matches


def services_selecting(fleet: Fleet, pod: Pod) -> list[Service]:
    """Return the Services and InferencePools that select the pod, except those that only list a workload's peers."""
    found = (*fleet.services.where(namespace=pod.namespace), *fleet.inference_pools.where(namespace=pod.namespace))
    selected = (service for service in found if service.selector and has_labels(pod.labels, service.selector))
    return sorted((service for service in selected if not (service.headless and service.ignores_readiness)), key=str)


def services_that_follow_readiness(fleet: Fleet, pod: Pod) -> list[Service]:
    """Return the Services and InferencePools that stop sending to the pod when it is not Ready."""
    return [service for service in services_selecting(fleet, pod) if not service.ignores_readiness]


def service_that_ignores_readiness(fleet: Fleet, pod: Pod) -> Service | None:
    return next((service for service in services_selecting(fleet, pod) if service.ignores_readiness), None)


def pods_behind(fleet: Fleet, service: Service) -> list[Pod]:
    return [pod for pod in _candidates(fleet, service.namespace, service.selector) if _is_behind(pod, service)]


def service_losing_all_pods(fleet: Fleet, pods: Sequence[Pod], remains: Callable[[Pod], bool]) -> Service | None:
    """Return a Service of these pods for which no pod `remains`."""
    services = (service for pod in pods for service in services_that_follow_readiness(fleet, pod))
    return next((service for service in services if not any(map(remains, pods_behind(fleet, service)))), None)


def violated_pdb(fleet: Fleet, pods: Sequence[Pod], remains: Callable[[Pod], bool]) -> Pdb | None:
    """Return a PodDisruptionBudget of these pods for which fewer pods remain than it demands."""
    for pdb in {pdb.key: pdb for pod in pods for pdb in pdbs_of(fleet, pod)}.values():
        candidates = _candidates(fleet, pdb.namespace, (pdb.selector or {}).get("matchLabels") or {})
        remaining = sum(remains(pod) and selector_matches(pdb.selector, pod.labels) for pod in candidates)
        if remaining < pdb.desired_healthy:
            return pdb
    return None


def _is_behind(pod: Pod, service: Service) -> bool:
    return not pod.finished and has_labels(pod.labels, service.selector)


def _candidates(fleet: Fleet, namespace: str, labels: Labels) -> Iterable[Pod]:
    """Return at least the pods of the namespace that have these labels."""
    by_label = [fleet.pods.where(label=f"{key}={value}") for key, value in labels.items()]
    pods = min(by_label, key=len) if by_label else fleet.pods.where(namespace=namespace)
    return (pod for pod in pods if pod.namespace == namespace)
