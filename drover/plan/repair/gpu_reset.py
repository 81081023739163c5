"""Decides which pods must stop before a GPU can be reset, and when their pause is over."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.common.marks import AGENT_LABEL, PAUSED_FOR_RESET
from drover.model.common.text import join_some, printable
from drover.model.health.agent_api import GpuClient
from drover.model.repair.gpu_reset import ResetPause
from drover.plan.scheduling.predicates import pod_selects_node

# The GPU Operator runs each of these operands where its label is "true", and leaves any other value alone. DaemonSets
# of other origins opt in by selecting `client`.
_OPERANDS = ("device-plugin", "gpu-feature-discovery", "dcgm", "dcgm-exporter", "dcgm-dra", "dcgm-exporter-dra", "nvsm")
CLIENT_LABELS = tuple(f"nvidia.com/gpu.deploy.{operand}" for operand in (*_OPERANDS, "client"))
# Stopping a pod that runs one of these would unload the driver. The kernel keeps 15 characters of a process's name.
_DRIVER_DAEMONS = {name[:15] for name in ("nvidia-persistenced", "nv-fabricmanager", "nvidia-gridd")}


def labels_to_pause(node: Node) -> dict[str, str]:
    """Return the labels that pause the enabled operands. One that someone else has disabled or paused is left alone."""
    return {label: PAUSED_FOR_RESET for label in CLIENT_LABELS if node.labels.get(label) == "true"}


def labels_to_restore(node: Node) -> dict[str, str]:
    return {label: "true" for label in CLIENT_LABELS if node.labels.get(label) == PAUSED_FOR_RESET}


def pods_paused_by_label(fleet: Fleet, node: Node) -> list[Pod]:
    """Return the pods still on the node whose DaemonSets no longer select it because of the paused labels."""
    restored = replace(node, labels={**node.labels, **labels_to_restore(node)})
    normally_here = (daemon_set for daemon_set in fleet.daemon_sets if pod_selects_node(daemon_set.pod, restored))
    owners = {daemon_set.uid for daemon_set in normally_here if not pod_selects_node(daemon_set.pod, node)}
    pods = fleet.pods.where(node=node.name)
    return [pod for pod in pods if pod.owner and pod.owner.uid in owners and not pod.finished]


def pausable_clients(fleet: Fleet, node: Node, clients: list[GpuClient]) -> list[Pod]:
    """Return the DaemonSet pods that have a GPU open, except the driver's pod and Drover's agent."""
    drivers = {client.pod_uid for client in clients if client.name in _DRIVER_DAEMONS}
    holders = {client.pod_uid for client in clients} - drivers
    daemon_pods = (pod for pod in fleet.pods.where(node=node.name) if pod.owner and pod.owner.kind == "DaemonSet")
    return [pod for pod in daemon_pods if pod.uid in holders and not _must_keep_running(pod)]


def _must_keep_running(pod: Pod) -> bool:
    agent_key, _, agent_value = AGENT_LABEL.partition("=")
    return pod.labels.get(agent_key) == agent_value or "nvidia.com/gpu.deploy.driver" in pod.needs.node_selector


def describe_gpu_clients(fleet: Fleet, clients: Iterable[GpuClient]) -> str:
    """Name the pods and host processes that can block a reset, or return an empty string if there are none."""
    names = []
    for client in clients:
        if client.name not in _DRIVER_DAEMONS:
            pod = fleet.pods.get(client.pod_uid)
            names.append(f"pod {pod.key}" if pod else f"{printable(client.name)} (process {client.pid})")
    return join_some(list(dict.fromkeys(names)))


def is_reset_in_progress(pause: ResetPause, node: Node | None, now: datetime) -> bool:
    """Return whether the reset that made this mark is still running. Its recall may stay open for months longer."""
    if node is None or now >= pause.until:
        return False
    recall = node.record.recall
    if not (recall and recall.repairs_itself and recall.operation.key == pause.operation.key):
        return False
    return any(attempt.key == pause.treatment and not attempt.ended for attempt in node.record.repairs[-1:])
