"""Manifests for the stand-in model server on real nodes. Use them with `workloads.service` and `workloads.pdb`.

The server listens on port 8000. `/short` answers at once, `/stream?seconds=N` streams for that long, and both end
with `END_MARKER`. `/ready` is for probes, and `/metrics` has vLLM's gauges of running and waiting requests.
"""

from typing import Literal, Unpack

from drover.kube.client import Json
from drover.lab.manifests import workloads
from drover.lab.real import images, layout

PORT = 8000
END_MARKER = b"done\n"


class ServerOptions(workloads.PodOptions, total=False):
    start_seconds: float  # how long it takes to start listening; 0 by default
    on_sigterm: Literal["exit", "finish"]  # exit at once like vLLM (the default), or finish its requests like uvicorn


def template(name: str, **options: Unpack[ServerOptions]) -> Json:
    """Return the pod template. It selects the real nodes, because a simulated node would run no server."""
    made: Json = workloads.pod_template(name, options)
    made["spec"].setdefault("nodeSelector", {layout.LABEL: "true"})
    made["spec"]["containers"][0] |= {
        "image": options.get("image", images.MODEL_SERVER),
        "ports": [{"name": "http", "containerPort": PORT}],
        "env": [
            {"name": "START_SECONDS", "value": str(options.get("start_seconds", 0))},
            {"name": "ON_SIGTERM", "value": options.get("on_sigterm", "exit")},
        ],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": PORT}, "periodSeconds": 1, "timeoutSeconds": 10},
    }
    return made


def pod(name: str, **options: Unpack[ServerOptions]) -> Json:
    made = template(name, **options)
    return workloads.pod(name) | {"metadata": {"name": name, **made["metadata"]}, "spec": made["spec"]}


def deployment(name: str, replicas: int = 1, spec: Json | None = None, **options: Unpack[ServerOptions]) -> Json:
    return workloads.deployment(name, replicas, {"template": template(name, **options), **(spec or {})})


def stateful_set(name: str, replicas: int = 1, spec: Json | None = None, **options: Unpack[ServerOptions]) -> Json:
    return workloads.stateful_set(name, replicas, {"template": template(name, **options), **(spec or {})})
