"""Brings the vetoes on Cluster API's Machines in line with their Nodes, in case an earlier write was lost."""

from activities.common.dependencies import Dependencies
from drover.kube.cluster_api import sync_remediation_veto


class RemediationVetoes:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._settled: set[tuple[str, bool]] = set()  # Each Node's UID, and whether it had a veto when last synced.

    async def reconcile(self) -> None:
        """Read each Machine once after this worker's start, and again whenever its node is held or let go."""
        nodes = [node for node in self._deps.fleet.nodes if node.cluster_api_machine and not node.unreadable]
        # Drover's history is on every node that it has ever held, and on no node that it only monitors.
        held = (node for node in nodes if node.record.history or node.our_keep_marks)
        due = {(node.uid, node.record.vetoes_autoscalers): node for node in held}
        self._settled &= due.keys()
        for key in sorted(due.keys() - self._settled):
            await sync_remediation_veto(self._deps.cache.client, due[key])
            self._settled.add(key)
