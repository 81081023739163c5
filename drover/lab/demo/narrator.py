"""Says what happens to the sick node, as a watch on it shows. It tells only what it has seen."""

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
    def __init__(self, scene: DemoContext, name: str) -> None:
        self.mirror = Mirror(scene.kube, NODES, self._changed, fieldSelector=f"metadata.name={name}")
        self.node: Node | None = None
        self._screen = scene.screen
        self._began = time.monotonic()
        self._told: set[str] = set()

    def has_returned(self) -> bool:
        recall = self.node.record.recall if self.node else None
        if recall and recall.needs_person:
            raise DroverError(Code.LAB_FAILED, f"The repair asked for a person. {recall.needs_person}")
        if "returned" in self._told and "rebooted" not in self._told:
            raise DroverError(Code.LAB_FAILED, "The node returned to production without its reboot.")
        return "returned" in self._told

    def _changed(self, item: Json, _: bool) -> None:
        before, node = self.node, decode_node(item)
        self.node, name, record = node, node.name, node.record
        if record.recall and node.cordoned:
            trouble = record.recall.reason.partition(": ")[0]
            self._once("alert", f"Its agent reports it, and a check raises the alert: {trouble}.")
            self._once("held", f"{name} is held, {time.monotonic() - self._began:.1f} s after the fault.", "yellow")
        if record.recall and record.stage is not Stage.RECALLED:
            self._once("empty", f"The new worker finished the move. {name} is empty.", "green")
        if record.intent and record.intent.sent_at:
            self._once("asked", "The cloud is asked to reboot the machine.", waiting_for="the machine to boot")
        if before and before.boot_id != node.boot_id:
            self._once("rebooted", f"{name} has booted, and is held until fresh checks pass.", waiting_for="the gate")
        if "held" in self._told and not (record.recall or node.cordoned):
            self._once("returned", f"{name} passed the gate, and is back in production. Nobody was woken.", "green")

    def _once(self, event: str, line: str, style: str = "", waiting_for: str = "") -> None:
        if event not in self._told:
            self._told.add(event)
            self._screen.narrate(line, style)
            if waiting_for:
                self._screen.waiting_for(waiting_for)
