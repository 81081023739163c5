"""Which machines were bought for an operation that can no longer give them back itself."""

from datetime import datetime

from drover.model.clouds.pools import Pool, machine_key
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.text import fingerprint
from drover.model.groups.status import Group, GroupStatus, SurplusRecord
from drover.plan.autoscaling.scopes import is_in_service


def record_leftover_surplus(fleet: Fleet, group: Group, status: GroupStatus, pool: Pool, now: datetime) -> None:
    """Notes as surplus what the turn's operation bought, and had not recorded anywhere when it ended."""
    sizing, replacement = status.sizing, status.replacement
    if not (sizing and sizing.loan) or sizing.abandoned:  # one that abandons its turn is still running
        return
    earlier = set(sizing.loan.earlier)
    lent = {node.record.surge.node.provider_id.lower() for node in fleet.nodes if node.record.surge}
    recorded = {*replacement.successors.values(), *replacement.unproven} if replacement else set()
    surplus = {key for record in status.surplus for key in record.machines}
    bought = [
        key
        for machine in pool.live
        if fingerprint(machine.id) not in earlier and machine.id not in recorded
        if machine.provider_id.lower() not in lent and (key := machine_key(machine.provider_id)) not in surplus
    ]
    if replacement and not sizing.loan.serve_within:  # a group that released first keeps what makes it whole again
        gone = [place for place in replacement.vacancies if all(machine.id != place for machine in pool.live)]
        filled = gone[: len(bought)] if sizing.loan.fills_vacancies else []
        replacement.vacancies = [place for place in replacement.vacancies if place not in filled]
        bought = bought[len(filled) :]
    if not bought:
        return
    record = SurplusRecord(
        key=sizing.operation.key, machines=bought, reason=f"{sizing.operation} was terminated", due=now
    )
    if sizing.loan.serve_within:
        record.due, record.unless_serving = now + sizing.loan.serve_within, True
    else:
        record.down_to = group.spec.min_nodes
    status.surplus.append(record)


def machines_to_release(fleet: Fleet, group: Group, record: SurplusRecord) -> list[str]:
    """Its machines, but for those that have been protected, or have come into service where that is enough."""
    wanted = {
        machine_key(node.provider_id)
        for node in fleet.nodes_in_group(group.name)
        if node.record.protected or (record.unless_serving and is_in_service(group, node))
    }
    wanted |= {key for key, kept in group.status.kept_machines.items() if kept.protected}
    return [key for key in record.machines if key not in wanted]


def has_unused_surge(node: Node) -> bool:
    """Whether a node was bought for this one's work, and this one is in service again."""
    record = node.record
    return bool(record.surge) and not (record.holds or record.claim or node.unreadable)


def workflows_since_surge(node: Node) -> set[str]:
    """The ids of the workflows that have acted on the node since its surge, any of which may be giving it back."""
    assert node.record.surge
    bought_at = node.record.surge.at.replace(microsecond=0)
    return {entry.workflow_id for entry in node.record.history if entry.at >= bought_at and entry.workflow_id}
