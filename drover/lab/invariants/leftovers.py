"""I7: what must be gone once no operation is open."""

from collections.abc import Iterable, Iterator

from drover.kube.client import Json
from drover.lab import objects
from drover.lab.invariants.evidence import Violation
from drover.lab.invariants.group_rules import tickets_in
from drover.lab.invariants.world import is_drovers_own, mark
from drover.model import marks

_PASSING = (
    marks.CLAIM,
    marks.DRAINING_TAINT,
    marks.FENCE_PREFIX,
    marks.DETACHED,
    marks.SURPLUS,
    marks.SUSPENDED_BY,
    marks.INTENT,
    marks.CHECKPOINT_REQUESTED,
    marks.OUT_OF_TRAFFIC,
)


def leftovers(resource: str, items: Iterable[Json]) -> list[Violation]:
    return [
        Violation("I7", f"{what} is left on {resource} {objects.full_name(item)}")
        for item in items
        if not objects.terminating(item)
        for what in _left_on(resource, item)
    ]


def _left_on(resource: str, item: Json) -> Iterator[str]:
    yield from (f"annotation {key}" for key in objects.annotations(item) if key.startswith(_PASSING))
    if resource == "nodes":
        yield from (f"taint {key}" for key in objects.taint_keys(item) if key.startswith(_PASSING))
        yield from (
            "the out-of-service taint" for it in item["spec"].get("taints") or () if it.get("value") == "gpu-drover"
        )
        holds = mark(item, marks.HOLDS)
        if isinstance(holds, list) and any(isinstance(hold, dict) and hold.get("provisional") for hold in holds):
            yield "a provisional hold"
        if objects.condition(item, marks.DRAIN_IN_PROGRESS).get("status") == "True":
            yield f"condition {marks.DRAIN_IN_PROGRESS}"
    elif resource == "pods" and is_drovers_own(item):
        yield "the label of one of Drover's own pods"
    elif resource == "configmaps" and marks.JOB_MOVE in objects.labels(item):
        yield "the record of a job's move"
    elif resource == "configmaps" and objects.name(item) == marks.ROOM_LEDGER:
        yield from (f"entry {key}" for key in item.get("data") or {})
    elif resource == "configmaps":
        yield from (f"a slot or a place in the queue for {node}" for node in tickets_in(item))
    elif resource == "nodegroups":
        yield from (f"its {name}" for name in ("sizing", "intent") if item.get("status", {}).get(name))
        deletion, hibernation = (item.get("status", {}).get(name) or {} for name in ("deletion", "hibernation"))
        if (deletion and not deletion.get("deleted_at")) or hibernation.get("operation"):
            yield "a phase that only a running operation has"
        yield from ["a replacement's operation"] * ("operation" in item.get("status", {}).get("replacement", {}))
