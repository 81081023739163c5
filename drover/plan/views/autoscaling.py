"""Describes a group's autoscaling for `drover groups`."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel

from drover.model.autoscaling.spec import Scaler
from drover.model.autoscaling.status import BackOff
from drover.model.common.text import pluralise
from drover.plan.autoscaling.scopes import AutoscalingScope, is_in_service


class AutoscalingView(BaseModel):
    """A group's autoscaling state. For a GPU pool, it covers all the child groups."""

    owner: Scaler
    gpu_limit: int | None
    nodes: int
    gpus: int
    arriving: int  # nodes that were bought and are not in service yet
    idle_since: dict[str, datetime]  # by node
    back_offs: list[BackOff]
    accelerators: list[str]  # the GPU models that a GPU pool may buy
    parts: list[str]  # a GPU pool's child groups

    def lines(self) -> Iterator[str]:
        facts = [f"by {'Drover' if self.owner is Scaler.DROVER else 'its cloud'}"]
        facts += [f"{self.gpus} of at most {pluralise(self.gpu_limit, 'GPU')}"] if self.gpu_limit is not None else []
        facts += [f"{pluralise(self.arriving, 'node')} on the way"] if self.arriving else []
        facts += [f"{pluralise(len(self.idle_since), 'node')} idle"] if self.idle_since else []
        yield "; ".join(facts)
        for back_off in self.back_offs:
            where = " in ".join(filter(None, [back_off.group, back_off.zone]))
            yield f"{where} is not scaled up until {back_off.until:%H:%M:%S} UTC. {back_off.cause}"


def describe_autoscaling(scope: AutoscalingScope, now: datetime) -> AutoscalingView:
    spec = scope.owner.spec
    nodes = [(group, node) for name, group in scope.groups.items() for node in scope.nodes[name]]
    pools = [group.pool_for_labels(node.labels) for group, node in nodes]
    starting = sum(node.name in scope.provisioning_nodes and not is_in_service(group, node) for group, node in nodes)
    unjoined = sum(scope.count_unjoined(request) for request in scope.status.purchases if not request.returning)
    return AutoscalingView(
        owner=Scaler.DROVER if scope.scaled_by_drover else Scaler.CLOUD,
        gpu_limit=spec.gpu_limit,
        nodes=len(nodes),
        gpus=sum(pool.gpu.count for pool in pools if pool and pool.gpu),
        arriving=starting + unjoined,
        idle_since={node.name: node.record.idle_since for _, node in nodes if node.record.idle_since},
        back_offs=[back_off for back_off in scope.status.back_offs if back_off.until > now],
        accelerators=spec.gpu_pool.accelerators if spec.gpu_pool else [],
        parts=list(scope.groups) if spec.gpu_pool else [],
    )
