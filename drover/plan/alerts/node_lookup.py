"""Finds the node that an alert is about."""

from collections import defaultdict
from functools import cached_property

from drover.model.alerts.alert import INSTANCE_ID_LABEL, Alert
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.marks import HOSTNAME
from drover.model.common.text import join_some, shorten

_HINTS = (INSTANCE_ID_LABEL, "hostname", "nodename", "kubernetes_node", "host", "instance")


class AlertNodeFinder:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def find(self, alert: Alert) -> Node | str:
        """Return the node, or the reason why there is none. If the alert names a node, other labels are ignored."""
        named = alert.node or alert.label("node")
        hints = [named] if named else [alert.label(name) for name in _HINTS]
        if not named and "kube-state-metrics" in alert.label("job", "service"):
            hints.pop()  # Its `instance` label names the exporter, not the node.
        for hint in filter(None, hints):
            found = self._matching(hint.lower())
            if len(found) == 1:
                return found[0]
            if found:
                return f"{shorten(hint, 80)} could be {join_some(sorted(node.name for node in found), 3)}"
        tried = join_some([shorten(hint, 80) for hint in hints if hint], 3, " or ")
        return f"no node is {tried}" if tried else "it names no node"

    def _matching(self, hint: str) -> list[Node]:
        host = _without_port(hint)
        node = self._fleet.nodes.get(host)
        return [node] if node else self._by_alias.get(host, [])

    @cached_property
    def _by_alias(self) -> dict[str, list[Node]]:
        found = defaultdict(list)
        for node in self._fleet.nodes:
            instance = node.provider_id.rpartition("/")[2]
            # Azure numbers the machines of every scale set from 0, so a bare number identifies none of them.
            for alias in {node.address, node.labels.get(HOSTNAME, ""), "" if instance.isdecimal() else instance} - {""}:
                found[alias.lower()].append(node)
        return found


def _without_port(address: str) -> str:
    if address.startswith("["):
        return address[1:].partition("]")[0]
    return address.partition(":")[0] if address.count(":") == 1 else address
