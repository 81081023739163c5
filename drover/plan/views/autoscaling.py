"""What `drover groups` says of a group's autoscaling."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel

from drover.model.autoscaling.spec import Scaler
from drover.model.autoscaling.status import BackOff
from drover.model.common.text import pluralise
from drover.plan.autoscaling.scopes import AutoscalingScope, is_in_service


class AutoscalingView(BaseModel):
    """For a GPU pool, of all its parts together."""

    owner: Scaler
    gpu_limit: int | None
    nodes: int
    gpus: int
    arriving: int  # nodes that were bought, and do not serve yet
    idle_since: dict[str, datetime]  # by node
    back_offs: list[BackOff]
    accelerators: list[str]  # that a GPU pool may buy
    parts: list[str]  # the groups that were made for it

    def lines(self) -> Iterator[str]:
        facts = [f"by {'Drover' if self.owner is Scaler.DROVER else 'its cloud'}"]
        facts += [f"{self.gpus} of at most {pluralise(self.gpu_limit, 'GPU')}"] if self.gpu_limit is not None else []
        facts += [f"{pluralise(self.arriving, 'node')} on the way"] if self.arriving else []
        facts += [f"{pluralise(len(self.idle_since), 'node')} idle"] if self.idle_since else []
        yield "; ".join(facts)
        for each in self.back_offs:
            where = " in ".join(filter(None, [each.group, each.zone]))
            yield f"{where} is passed over until {each.until:%H:%M:%S} UTC. {each.cause}"


def describe_autoscaling(estate: AutoscalingScope, now: datetime) -> AutoscalingView:
    spec = estate.owner.spec
    nodes = [(group, node) for name, group in estate.groups.items() for node in estate.nodes[name]]
    pools = [group.pool_for_labels(node.labels) for group, node in nodes]
    starting = sum(node.name in estate.provisioning_nodes and not is_in_service(group, node) for group, node in nodes)
    return AutoscalingView(
        owner=Scaler.DROVER if estate.scaled_by_drover else Scaler.CLOUD,
        gpu_limit=spec.gpu_limit,
        nodes=len(nodes),
        gpus=sum(pool.gpu.count for pool in pools if pool and pool.gpu),
        arriving=starting + sum(estate.count_unjoined(each) for each in estate.status.purchases if not each.returning),
        idle_since={node.name: node.record.idle_since for _, node in nodes if node.record.idle_since},
        back_offs=[each for each in estate.status.back_offs if each.until > now],
        accelerators=spec.gpu_pool.accelerators if spec.gpu_pool else [],
        parts=list(estate.groups) if spec.gpu_pool else [],
    )
