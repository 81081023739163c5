"""Machines that are coming for nobody: a cloud's own replacement, or those of an operation that was cancelled."""

from collections.abc import Mapping

from drover.model.autoscaling.payloads import ProvisionItem
from drover.model.autoscaling.status import AutoscalerStatus
from drover.model.clouds.pools import Machine, MachineState, Pool, machine_key
from drover.model.cluster.objects import Node


def unrequested_machines(
    pool: Pool, nodes: Mapping[str, Node], status: AutoscalerStatus, lot: ProvisionItem
) -> list[Machine]:
    """Those that the decision did not know of, though some may have joined since. `nodes` is by provider id."""
    known = {*lot.counted, *status.given_up, *(key for each in status.purchases for key in each.machines or ())}

    def is_unclaimed(machine: Machine) -> bool:
        node = nodes.get(machine.provider_id.lower())
        coming = machine.has_reliable_provider_id and machine.state in (MachineState.BOOTING, MachineState.RUNNING)
        return (
            coming and (not node or node.created >= lot.counted_since) and machine_key(machine.provider_id) not in known
        )

    return [machine for machine in pool.live if is_unclaimed(machine)][: lot.nodes]
