"""Narrates what happens to the faulty node. Each line is printed only once a watch on the Node has shown it."""

import time

from drover.kube.client import Json
from drover.kube.decode.nodes import decode_node
from drover.lab.demo.context import DemoContext
from drover.lab.kube.cluster import NODES
from drover.lab.kube.mirror import Mirror
from drover.model.cluster.objects import Node
from drover.model.common.enums import Stage
from drover.model.common.errors import Code, DroverError


class Narrator:
    def __init__(self, demo: DemoContext, name: str) -> None:
        self.mirror = Mirror(demo.kube, NODES, self._changed, fieldSelector=f"metadata.name={name}")
        self.node: Node | None = None
        self._screen = demo.screen
        self._began = time.monotonic()
        self._narrated: set[str] = set()

    def poll_returned(self) -> bool:
        """Return whether the node is back in production. Raise if the repair has gone wrong."""
        recall = self.node.record.recall if self.node else None
        if recall and recall.needs_person:
            raise DroverError(Code.LAB_FAILED, f"The repair stopped and needs a person. {recall.needs_person}")
        if "returned" in self._narrated and "rebooted" not in self._narrated:
            raise DroverError(Code.LAB_FAILED, "The node returned to production without being rebooted.")
        return "returned" in self._narrated

    def _changed(self, item: Json, _: bool) -> None:
        before, node = self.node, decode_node(item)
        self.node, name, record = node, node.name, node.record
        if record.recall and node.cordoned:
            fault, seconds = record.recall.reason.partition(": ")[0], time.monotonic() - self._began
            self._once("alert", f"The node's agent reports the fault, and a health check raises an alert: {fault}.")
            self._once("held", f"{name} is cordoned for repair, {seconds:.1f} s after the fault.", "yellow")
        if record.recall and record.stage is not Stage.RECALLED:
            self._once("drained", f"The new worker has finished the drain. {name} is empty.", "green")
        if record.intent and record.intent.sent_at:
            self._once("sent", "Drover asks the cloud to reboot the machine.", waiting_for="the machine to boot")
        if before and before.boot_id != node.boot_id:
            line = f"{name} has booted, and stays cordoned until it passes new health checks."
            self._once("rebooted", line, waiting_for="the health checks")
        if "held" in self._narrated and not (record.recall or node.cordoned):
            self._once("returned", f"{name} passed its checks and is back in production. Nobody was paged.", "green")

    def _once(self, event: str, line: str, style: str = "", waiting_for: str = "") -> None:
        if event not in self._narrated:
            self._narrated.add(event)
            self._screen.narrate(line, style)
            if waiting_for:
                self._screen.waiting_for(waiting_for)
