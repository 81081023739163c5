"""Describes a group's autoscaling for `drover groups`."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel

from drover.model.autoscaling.spec import Scaler
from drover.model.autoscaling.status import BackOff, ConsolidationStatus, UnderusedNode
from drover.model.common.text import join_some, pluralise
from drover.plan.autoscaling.scopes import AutoscalingScope, is_in_service

_MAX_UNDERUSED_SHOWN = 10


class ConsolidationView(BaseModel):
    running: dict[str, str]  # what the running operation does, by its workflow id
    underused: dict[str, UnderusedNode]  # by node, leaving out those that are being released
    paused: list[str]  # the back-offs after a failure

    def reasons(self) -> Iterator[str]:
        yield from self.paused
        by_reason = defaultdict[str, list[str]](list)
        for name, node in self.underused.items():
            by_reason[node.why or "The release is about to start."].append(name)
        for why, names in list(by_reason.items())[:_MAX_UNDERUSED_SHOWN]:
            yield f"{join_some(names, 3)} {'is' if len(names) == 1 else 'are'} underused. {why}"
        if (more := sum(map(len, list(by_reason.values())[_MAX_UNDERUSED_SHOWN:]))) > 0:
            yield f"The JSON output lists {pluralise(more, 'more underused node')}."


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
    consolidation: ConsolidationView | None = None  # None unless the group consolidates

    def lines(self) -> Iterator[str]:
        facts = [f"by {'Drover' if self.owner is Scaler.DROVER else 'its cloud'}"]
        facts += ["consolidates"] if self.consolidation else []
        facts += [f"{self.gpus} of at most {pluralise(self.gpu_limit, 'GPU')}"] if self.gpu_limit is not None else []
        facts += [f"{pluralise(self.arriving, 'node')} on the way"] if self.arriving else []
        facts += [f"{pluralise(len(self.idle_since), 'node')} idle"] if self.idle_since else []
        yield "; ".join(facts)
        for back_off in self.back_offs:
            where = " in ".join(filter(None, [back_off.group, back_off.zone]))
            yield f"{where} is not scaled up until {back_off.until:%H:%M:%S} UTC. {back_off.cause}"
        if self.consolidation:
            yield from (f"{summary} ({workflow_id})." for workflow_id, summary in self.consolidation.running.items())
            yield from self.consolidation.reasons()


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
        consolidation=_describe_consolidation(scope.status.consolidation, now) if spec.consolidates else None,
    )


def _describe_consolidation(status: ConsolidationStatus, now: datetime) -> ConsolidationView:
    leaving = status.running.nodes if status.running else []
    back_offs = {"defragmentation": status.defrag_back_off, "underused node's release": status.release_back_off}
    return ConsolidationView(
        running={status.running.id: status.running.summary} if status.running else {},
        underused={name: node for name, node in status.underused.items() if name not in leaving},
        paused=[
            f"No {what} starts until {back_off.until:%H:%M:%S} UTC. {back_off.cause}"
            for what, back_off in back_offs.items()
            if back_off and back_off.until > now
        ],
    )
