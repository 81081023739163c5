"""Protects a node from release. A release commits by compare-and-set on the same Node, so only one of them wins."""

from contextlib import suppress

from temporalio import activity

from activities.common.dependencies import Activities, now
from activities.nodes.machine_lookup import cloud_hazard_warnings
from activities.nodes.pause import node_result
from activities.nodes.retained_marks import reconcile_retained_marks, retained_marks_are_stale
from drover.kube.cluster_api import sync_remediation_veto
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import SKIP_REMEDIATION
from drover.model.common.results import NodeResult
from drover.model.common.revisions import require_same_marks
from drover.model.nodes.payloads import NodeChangeInput
from drover.model.nodes.record import NodeRecord
from drover.plan.nodes.retained_marks import restore_retained_marks


class ProtectionActivities(Activities):
    @activity.defn(name="protect")
    async def protect(self, change: NodeChangeInput) -> NodeResult:
        node = await self._set_protected(change, protected=True)
        if node.record.claim and not change.dry_run:  # a release that waits in the queue stops at once
            await self._deps.liveness.wake(node.record.claim.operation)
        message = f"{node.name} {'would be' if change.dry_run else 'is'} protected: Drover will not release it."
        result = node_result(node, message, dry_run=change.dry_run)
        result.warnings = await cloud_hazard_warnings(self._deps, node) + await self._veto_remediation(node)
        return result

    @activity.defn(name="unprotect")
    async def unprotect(self, change: NodeChangeInput) -> NodeResult:
        node = await self._set_protected(change, protected=False)
        message = f"{node.name} {'would not be' if change.dry_run else 'is not'} protected: it can be released."
        return node_result(node, message, dry_run=change.dry_run)

    async def _veto_remediation(self, node: Node) -> list[str]:
        """Keep Cluster API from replacing the node. Return a warning if its Machine is in another cluster."""
        if not node.cluster_api_machine:
            return []
        try:
            if await sync_remediation_veto(self._deps.cache.client, node):
                return []
            why = "Its Machine is not in this cluster."
        except DroverError as error:
            why = error.cause
        namespace, _, name = node.cluster_api_machine.partition("/")
        command = f"kubectl annotate machine -n {namespace} {name} {SKIP_REMEDIATION}="
        return [f"A MachineHealthCheck could still replace {node.name}. {why} In the management cluster, `{command}`."]

    async def _set_protected(self, change: NodeChangeInput, *, protected: bool) -> Node:
        deps = self._deps
        target, action = change.target, "protected" if protected else "unprotected"
        entry = target.history_entry(action, action, target.reason, now())

        def mark(node: Node, record: NodeRecord) -> None:
            if protected and (intent := record.committed_release):
                cause = f"It is too late to protect {node.name}: {intent.operation} has told the cloud to release it."
                raise DroverError(Code.RELEASE_COMMITTED, cause)
            restore_retained_marks(deps.fleet, now(), node, record)  # or the clean-up would undo an `unprotect`
            if record.protected != protected and not record.has_entry(entry.key):
                require_same_marks(node, target)
                record.protected = protected
                record.add_entry(entry)

        node, _ = await deps.nodes.edit_or_preview(target.node, mark, dry_run=change.dry_run)
        group = deps.fleet.group_with_pool(node)
        if group and not change.dry_run and retained_marks_are_stale(deps.fleet, group):
            with suppress(DroverError):  # the periodic clean-up tries again
                await reconcile_retained_marks(deps, group)
        return node
