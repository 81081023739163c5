"""Finds machines that no operation is waiting for: a cloud's own replacements, or those of a cancelled operation."""

from collections.abc import Mapping

from drover.model.autoscaling.payloads import ProvisionItem
from drover.model.autoscaling.status import AutoscalerStatus
from drover.model.clouds.pools import Machine, MachineState, Pool, machine_key
from drover.model.cluster.objects import Node


def unrequested_machines(
    pool: Pool, nodes: Mapping[str, Node], status: AutoscalerStatus, item: ProvisionItem
) -> list[Machine]:
    """Return the machines that the decision did not count, even if they have joined. `nodes` is by provider id."""
    known = {*item.counted, *status.given_up, *(key for record in status.purchases for key in record.machines or ())}

    def is_unrequested(machine: Machine) -> bool:
        node, key = nodes.get(machine.provider_id.lower()), machine_key(machine.provider_id)
        usable = machine.has_reliable_provider_id and machine.state in (MachineState.BOOTING, MachineState.RUNNING)
        return usable and (not node or node.created >= item.counted_since) and key not in known

    return [machine for machine in pool.live if is_unrequested(machine)][: item.nodes]
