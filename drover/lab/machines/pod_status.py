"""The status that a kubelet reports for each state of a pod."""

import time
from dataclasses import dataclass
from enum import Enum, auto

from drover.kube.client import Json
from drover.lab.kube import objects

LOST_EXIT = 255  # what containerd reports for a container that was running when its machine went down


class PodRunState(Enum):
    CREATING = auto()
    READY = auto()
    UNREADY = auto()
    CRASHING = auto()
    RESTARTING = auto()  # after a reboot
    EXITED = auto()
    ABANDONED = auto()  # deleted before its containers had started


@dataclass(frozen=True)
class PodReport:
    state: PodRunState
    restarts: int = 0
    exit_code: int = 0
    gates_open: bool = True

    @property
    def ready(self) -> bool:
        return self.state is PodRunState.READY and self.gates_open

    def is_shown_by(self, pod: Json) -> bool:
        """Return whether the pod's readiness is as reported. Anyone who may write `pods/status` can change it."""
        containers = (status["ready"] for status in pod["status"].get("containerStatuses", ()))
        shown = {objects.condition(pod, "ContainersReady").get("status") == "True", *containers}
        return objects.is_ready(pod) == self.ready and shown == {self.state is PodRunState.READY}


def gates_are_open(pod: Json) -> bool:
    gates = pod["spec"].get("readinessGates", ())
    return all(objects.condition(pod, gate["conditionType"]).get("status") == "True" for gate in gates)


def status_patch(pod: Json, report: PodReport, address: str, admitted_at: float) -> Json:
    """Return the status for a strategic merge patch, which keeps the conditions that others have set."""
    now = objects.timestamp(time.time())
    started = objects.timestamp(admitted_at)
    ready = report.state is PodRunState.READY
    created = report.state not in (PodRunState.CREATING, PodRunState.ABANDONED)
    phase = "Running" if created else "Pending"
    if report.state is PodRunState.EXITED:
        phase = "Failed" if report.exit_code else "Succeeded"
    why_not = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(phase, "ContainersNotReady")
    if report.state is PodRunState.ABANDONED:
        phase = "Failed"

    def condition(kind: str, holds: bool, reason: str | None = None) -> Json:
        before = objects.condition(pod, kind)
        since = before.get("lastTransitionTime") if before.get("status") == str(holds) else now
        return {"type": kind, "status": str(holds), "lastTransitionTime": since, "reason": reason, "message": None}

    def container(spec: Json, report: PodReport) -> Json:
        return {
            "name": spec["name"],
            "image": spec.get("image", ""),
            "imageID": "",
            "ready": report.state is PodRunState.READY,
            "started": report.state in (PodRunState.READY, PodRunState.UNREADY),
            "restartCount": report.restarts,
            **({"containerID": f"lab://{objects.uid(pod)}-{spec['name']}"} if created else {}),
            **_container_state(report, started, now),
        }

    def init_report(spec: Json) -> PodReport:
        return report if not created or spec.get("restartPolicy") == "Always" else PodReport(PodRunState.EXITED)

    return {
        "phase": phase,
        "startTime": started,
        "conditions": [
            condition("PodReadyToStartContainers", phase == "Running" and report.state is not PodRunState.RESTARTING),
            condition("Initialized", True, why_not if phase == "Succeeded" else None),
            condition("ContainersReady", ready, None if ready else why_not),
            condition("Ready", report.ready, None if report.ready else "ReadinessGatesNotReady" if ready else why_not),
            condition("PodScheduled", True),
        ],
        "containerStatuses": [container(spec, report) for spec in pod["spec"]["containers"]],
        "initContainerStatuses": [container(spec, init_report(spec)) for spec in pod["spec"].get("initContainers", [])],
        **({"podIP": address, "podIPs": [{"ip": address}]} if created else {}),
    }


def rejection_patch(rejection: Json, admitted_at: float) -> Json:
    """Return a rejected pod's status, as a patch that also removes what the kubelet reported before a reboot."""
    owned = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready", "PodScheduled")
    return {
        "phase": "Failed",
        "startTime": objects.timestamp(admitted_at),
        "conditions": [{"type": kind, "$patch": "delete"} for kind in owned],
        **dict.fromkeys(("containerStatuses", "initContainerStatuses", "podIP", "podIPs")),
        **rejection,
    }


def _container_state(report: PodReport, started: str, now: str) -> Json:
    def exited(code: int) -> Json:
        reason = {0: "Completed", LOST_EXIT: "Unknown"}.get(code, "Error")
        return {"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}}

    match report.state:
        case PodRunState.CREATING:
            return {"state": {"waiting": {"reason": "ContainerCreating"}}}
        case PodRunState.CRASHING:
            waiting = {"reason": "CrashLoopBackOff", "message": "back-off restarting failed container"}
            return {"state": {"waiting": waiting}, "lastState": exited(1)}
        case PodRunState.RESTARTING:
            return {"state": exited(LOST_EXIT)}
        case PodRunState.ABANDONED:
            return {"state": {"terminated": {"exitCode": report.exit_code, "reason": "ContainerStatusUnknown"}}}
        case PodRunState.EXITED:
            return {"state": exited(report.exit_code)}
        case _:
            return {"state": {"running": {"startedAt": now}}}
