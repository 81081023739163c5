"""The demo's live status board: each node with its stage and pods, and each Service with its ready endpoints."""

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from drover.kube.client import Json, KubeClient
from drover.lab.demo.demo_workloads import SERVICES, DemoWorkloads
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES
from drover.lab.kube.mirror import Mirror
from drover.lab.measuring.outage import SERVICE_NAME, ready_endpoints
from drover.model.common import marks

_STAGE_STYLES = {"production": "green", "recalled": "yellow", "ready-to-repair": "cyan", "repairing": "magenta"}
_MAX_WIDTH = 100


class StatusBoard:
    def __init__(self, kube: KubeClient) -> None:
        self.nodes = Mirror(kube, NODES)
        self.pods = Mirror(kube, "/api/v1/pods")
        self.copies: list[DemoWorkloads] = []

    def draw(self, width: int) -> RenderableType:
        nodes = Table("NODE", "STAGE", "PODS", box=None, pad_edge=False, header_style="dim")
        for name, node in sorted(self.nodes.items.items()):
            pods = [pod for pod in self.pods.items.values() if objects.node_of(pod) == name]
            nodes.add_row(name, _stage(node), Text("  ").join(map(_pod, sorted(pods, key=objects.name))))
        services = Table("SERVICE", "READY ENDPOINTS", "OUTAGE", box=None, pad_edge=False, header_style="dim")
        for copy in self.copies:
            outages, slices = copy.meter.seconds_by_service(), copy.meter.mirror.items.values()
            for service in sorted(outages, key=SERVICES.index):
                ready = ready_endpoints(item for item in slices if objects.labels(item)[SERVICE_NAME] == service)
                endpoints = Text(str(ready), "green" if ready else "bold red")
                services.add_row(f"{copy.cluster.namespace}/{service}", endpoints, outage_text(outages[service]))
        legend = "● ready  ○ starting  ✕ stopping  ◇ capacity reserved"
        body = Group(nodes, "", services) if services.rows else nodes
        return Panel(body, subtitle=legend, border_style="dim", width=min(width, _MAX_WIDTH))


def outage_text(seconds: float) -> Text:
    return Text(f"{seconds:.1f} s", "red" if seconds else "green")


def _stage(node: Json) -> Text:
    stage = objects.labels(node).get(marks.STAGE, "production")
    cordoned = ", cordoned" if node["spec"].get("unschedulable") else ""
    text = Text.assemble((stage, _STAGE_STYLES[stage]), (cordoned, "yellow"))
    text.align("left", len("ready-to-repair, cordoned"))  # A fixed width keeps the pods from jumping sideways.
    return text


def _pod(pod: Json) -> Text:
    if marks.PLACEHOLDER in objects.labels(pod):
        return Text("◇ placeholder", "cyan")
    app = objects.labels(pod).get("app", objects.name(pod))
    if objects.terminating(pod) or objects.finished(pod):
        return Text(f"✕ {app}", "red")
    return Text(f"● {app}", "green") if objects.is_ready(pod) else Text(f"○ {app}", "yellow")
