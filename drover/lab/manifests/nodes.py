"""Node objects for simulated machines. Creating one is all it takes to add the machine."""

import time
from collections.abc import Mapping
from uuid import uuid4

from drover.kube.client import Json
from drover.lab import lab_marks
from drover.lab.gpu_setups import SETUPS, setup_name
from drover.lab.kube.objects import IMAGE, ZONE, timestamp
from drover.model.common.marks import HOSTNAME

REGION = "us-west-2"
ZONES = tuple(REGION + letter for letter in "ab")


def node(
    name: str,
    *,
    gpus: int = 8,
    devices: str = "",
    zone: str | None = None,
    labels: Mapping[str, str] = {},
    annotations: Mapping[str, str] = {},
    capacity: Mapping[str, str] = {},
    taints: list[Json] | None = None,
) -> Json:
    """Return a Node for a new machine, with its own provider id. The zone alternates with the number in the name.

    The Node has no address, so that the API server has nothing to dial for `kubectl logs` or `exec`.
    `devices` names one of `gpu_setups.SETUPS`, such as `dra`.
    """
    labels = {**labels, lab_marks.DEVICES: devices} if devices else labels
    setup = SETUPS[devices or setup_name(labels)]
    annotations = annotations if setup.resource else {lab_marks.CARDS: str(gpus), **annotations}
    number = name.rpartition("-")[2]
    zone = zone or ZONES[int(number) % len(ZONES) if number.isdecimal() else 0]
    resources = {"cpu": "192", "memory": "2Ti", "ephemeral-storage": "20Ti", "pods": "250"}
    resources |= {**setup.capacity(gpus), **capacity}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                lab_marks.SIMULATED: "true",
                HOSTNAME: name,
                ZONE: zone,
                "topology.kubernetes.io/region": REGION,
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64",
                **({"nvidia.com/gpu.present": "true"} if gpus and not setup.resource.startswith("amd") else {}),
                **setup.labels,
                **labels,
            },
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true", **annotations},
        },
        "spec": {"providerID": f"lab:///{zone}/{uuid4().hex[:17]}", "taints": taints or []},
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": conditions(ready=True),
            "images": [{"names": [f"{IMAGE}:latest"], "sizeBytes": 1}],
            "nodeInfo": {
                "bootID": str(uuid4()),
                "machineID": uuid4().hex,
                "operatingSystem": "linux",
                "architecture": "amd64",
                "kubeletVersion": "v1.34.0-simulated",
            },
        },
    }


def conditions(*, ready: bool) -> list[Json]:
    """Return the node conditions that a kubelet reports."""
    now = timestamp(time.time())
    states = [
        ("MemoryPressure", False, "KubeletHasSufficientMemory"),
        ("DiskPressure", False, "KubeletHasNoDiskPressure"),
        ("PIDPressure", False, "KubeletHasSufficientPID"),
        ("Ready", ready, "KubeletReady" if ready else "KubeletNotReady"),
    ]
    common = {"message": "", "lastHeartbeatTime": now, "lastTransitionTime": now}
    return [{"type": kind, "status": str(status), "reason": reason, **common} for kind, status, reason in states]
