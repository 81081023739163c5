"""Gives each new machine its group's current tags, if it was launched from a template that has older ones."""

from activities.common.dependencies import Dependencies, account_and_pool_spec
from activities.groups.update_in_place import tag_machines
from drover.model.common.enums import GroupKind
from drover.model.groups.status import Group


class MachineTagger:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._tagged: dict[str, set[str]] = {}  # Provider ids by group. A new worker checks each machine once.

    def has_untagged_machines(self, group: Group) -> bool:
        pool = group.status.pool
        if not pool or pool.outdated or pool.template_tags in (None, pool.spec.tags):
            self._tagged.pop(group.uid, None)
            return False
        is_writable = group.kind is GroupKind.CUSTOMER and not (group.unreadable or group.status.deletion)
        return is_writable and not self._members(group) <= self._tagged.get(group.uid, set())

    async def reconcile(self, group: Group) -> None:
        account, wanted = account_and_pool_spec(self._deps, await self._deps.groups.read(group.ref))
        members = self._members(group)
        new, pool = members - self._tagged.get(group.uid, set()), await account.require_pool(wanted.name)
        await tag_machines(account, wanted, [machine for machine in pool.live if machine.provider_id.lower() in new])
        self._tagged[group.uid] = members

    def _members(self, group: Group) -> set[str]:
        return {node.provider_id.lower() for node in self._deps.fleet.nodes if group.selects(node.labels)}
