"""Gives back the machines that were bought for an operation which has ended without doing so.

The periodic clean-up only starts a `ScaleGroup`, so every rule of a graceful release applies.
"""

import time

from activities.common.dependencies import Dependencies, now
from activities.drain.surge import is_surge_node_surplus
from activities.groups.pools import read_merged_pool
from drover.model.clouds.pools import Machine, machine_key
from drover.model.cluster.objects import Node
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.common.requests import as_note
from drover.model.common.temporal_names import SCALE_GROUP, operation_id
from drover.model.common.text import join_some
from drover.model.groups.status import Group, GroupPhase, GroupRef, GroupStatus, SurplusRecord
from drover.model.nodes.record import NodeRecord
from drover.model.scaling.requests import ScaleRequest
from drover.plan.nodes.preconditions import nodes_being_released
from drover.plan.scaling.surplus import machines_to_release, workflows_since_surge
from drover.temporal.starting import start_workflow

_BY = "the clean-up"
_MOST_AT_ONCE = 100
_RETRY_SECONDS = 600  # after a release that was refused or cancelled


async def release_surplus_machines(deps: Dependencies, seen: Group) -> None:
    """Starts one operation at a time. A record stays until its machines have gone."""
    group = await deps.groups.read(seen.ref)
    if group.status.sizing or group.status.phase is not GroupPhase.ACTIVE:
        return
    for record in group.status.surplus:
        if record.workflow_id and await deps.liveness.is_running(record.workflow_id):
            return
    for record in group.status.surplus:
        if await _give_back(deps, group, record):
            return


async def _give_back(deps: Dependencies, group: Group, record: SurplusRecord) -> bool:
    """Says whether it asked for a release that it had not asked for before."""
    keys, workflow_id = machines_to_release(deps.fleet, group, record), record.workflow_id
    told = record.told
    if keys and record.due <= now():
        pool = await read_merged_pool(deps, group)
        being_released = {node.provider_id.lower() for node in nodes_being_released(deps.fleet, pool)}
        live = [machine for machine in pool.live if machine.provider_id.lower() not in being_released]
        going = [machine for machine in live if machine_key(machine.provider_id) in keys]
        only = [machine.id for machine in going[:_MOST_AT_ONCE]]
        size = max(len(live) - len(only), record.down_to)
        keys = [key for machine in pool.live if (key := machine_key(machine.provider_id)) in keys]
        if going and size >= len(live):  # the group has become so small that it needs them
            keys = []
        elif going:
            told = await _tell_of_refusal(deps, group, record, going, len(live))
            request = ScaleRequest(group=group.name, count=size, only=only, idle_only=record.unless_serving)
            attempt = f"{group.name}-{group.uid[:8]}-{record.key}-{size}-{time.time() // _RETRY_SECONDS:.0f}"
            workflow_id = await _start(deps, attempt, request, record.reason)

    def note(_: Group, status: GroupStatus) -> None:
        for stored in status.surplus:
            if stored.key == record.key:
                stored.machines, stored.workflow_id, stored.told = keys, workflow_id, told
        status.surplus = [stored for stored in status.surplus if stored.machines]

    if (keys, workflow_id, told) != (record.machines, record.workflow_id, record.told):
        await deps.groups.edit(group.ref, note)
    return workflow_id != record.workflow_id


async def _tell_of_refusal(
    deps: Dependencies, group: Group, record: SurplusRecord, going: list[Machine], size: int
) -> list[str]:
    """Tell people why the last attempt failed, once for each code. Return the codes that they have been told of."""
    error = await deps.liveness.failure_of(record.workflow_id) if record.workflow_id else None
    if error is None:
        return record.told
    refusal = (error.details.get("blockers") or [error.to_json()])[0]
    if refusal["code"] in record.told:
        return record.told
    nodes = deps.fleet.nodes_by_provider_id()
    names = [node.name if (node := nodes.get(machine.provider_id.lower())) else machine.id for machine in going]
    ways_out = [refusal["way_out"], f"Drover tries again every {_RETRY_SECONDS // 60} minutes."]
    if node := nodes.get(going[0].provider_id.lower()):
        ways_out.append(f"To pass an option, run `drover release {node.name}` yourself.")
    ways_out.append(f"To keep every machine, run `drover scale {group.name} {size}`.")
    message = Message(
        key=f"surplus-{group.uid}-{record.key}-{record.due.timestamp()}-{refusal['code']}",
        topic=NotificationTopic.NEEDS_PERSON,
        at=now(),
        title=f"Group {group.name} could not give back {join_some(names)}, and still pays for that",
        cause=f"{record.reason}. {refusal['cause']}",
        way_out=" ".join(filter(None, ways_out)),
        group=group.name,
        workflow_id=record.workflow_id,
    )
    await deps.notifier.notify(message)
    return [*record.told, refusal["code"]]


async def release_unused_surge(deps: Dependencies, seen: Node) -> None:
    """For a node that is back in service, though nothing gave back the node that was bought for its work."""
    node = await deps.nodes.read(seen.ref)
    if not (surge := node.record.surge) or node.record.claim:
        return
    for workflow_id in workflows_since_surge(node):
        if await deps.liveness.is_running(workflow_id):
            return
    surplus = await is_surge_node_surplus(deps, node.ref, surge)
    if surplus is None or (await deps.nodes.read(node.ref)).record != node.record:
        return

    def note(group: Group, status: GroupStatus) -> None:
        key, reason = machine_key(surge.node.provider_id), f"It was bought for the work of {node.name}"
        scaled = status.last_target_at is not None and status.last_target_at >= surge.at
        if not scaled and all(key not in record.machines for record in status.surplus):
            floor = group.spec.min_nodes
            status.surplus.append(
                SurplusRecord(key=f"surge-{key}", machines=[key], reason=reason, due=now(), down_to=floor)
            )

    if surplus:  # the group's record stays until the machine has gone
        await deps.groups.edit(GroupRef(name=surge.group), note)

    def forget(_: Node, record: NodeRecord) -> None:
        if record.surge == surge:
            record.surge = None

    await deps.nodes.edit_unless_gone(node.ref, forget)


async def _start(deps: Dependencies, key: str, request: ScaleRequest, reason: str) -> str:
    """The id is the same in every worker, so only one of them starts it."""
    queue = deps.settings.task_queue
    workflow_id, request.reason, request.by = operation_id(queue, "give-back", key), as_note(reason), _BY
    await start_workflow(deps.temporal, queue, SCALE_GROUP, workflow_id, request, f"{request.subject}: {reason}")
    return workflow_id
