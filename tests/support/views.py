"""Wraps Kubernetes JSON, with short names for what tests read from it."""

from drover.lab.invariants.cluster_state import is_detached, read_mark
from drover.lab.kube import objects
from drover.model.common import marks


class Item(dict):
    name = property(objects.name)
    uid = property(objects.uid)
    labels = property(objects.labels)
    annotations = property(objects.annotations)
    terminating = property(objects.terminating)

    def condition(self, kind):
        """Return "True", "False" or "Unknown", or None if the object has no such condition."""
        return objects.condition(self, kind).get("status")


class Node(Item):
    ready = property(objects.is_ready)
    taints = property(objects.taint_keys)

    @property
    def cordoned(self):
        return bool(self["spec"].get("unschedulable"))

    @property
    def stage(self):
        return self.labels.get(marks.STAGE, "production")

    @property
    def holds(self):
        return [hold["kind"] for hold in read_mark(self, marks.HOLDS) or []]

    @property
    def claim(self):
        return read_mark(self, marks.CLAIM)

    @property
    def history(self):
        return read_mark(self, marks.HISTORY) or []

    @property
    def actions(self):
        return [entry["action"] for entry in self.history]

    @property
    def gpus(self):
        return objects.allocatable(self)[objects.GPU] // 1000

    def __repr__(self):
        cordon = "cordoned" if self.cordoned else "schedulable"
        claim = self.claim and self.claim["operation"]["workflow_id"]
        marked = f"holds={self.holds} claim={claim} taints={self.taints}"
        return f"<{self.name} ready={self.ready} {self.stage} {cordon} {marked}>"


class Pod(Item):
    node = property(objects.node_of)
    detached = property(is_detached)

    @property
    def ready(self):
        return objects.is_ready(self) and not self.terminating

    @property
    def phase(self):
        return self["status"]["phase"]

    @property
    def container(self):
        """Return the first container's status, which is empty until the kubelet reports one."""
        return self["status"].get("containerStatuses", [{}])[0]

    def __repr__(self):
        flags = [flag for flag in ("ready", "terminating", "detached") if getattr(self, flag)]
        why = objects.condition(self, "PodScheduled").get("message")
        return f"<{objects.full_name(self)} on {self.node or 'no node'} {' '.join([self.phase, *flags, why or ''])}>"
