"""Invariant I7: an operation's temporary marks and objects are gone once the operation has ended."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from drover.kube.client import Json
from drover.lab.invariants.cluster_state import claim_on, is_drover_pod, job_move_in, read_mark
from drover.lab.invariants.evidence import Violation, WorkflowRunRef
from drover.lab.invariants.group_rules import slots_in
from drover.lab.kube import objects
from drover.model.common import marks

TEMPORARY_MARKS = (
    marks.CLAIM,
    marks.ASSIST,
    marks.DRAINING_TAINT,
    marks.FENCE_PREFIX,
    marks.DETACHED,
    marks.SURPLUS,
    marks.HANDOVER,
    marks.SUSPENDED_BY,
    marks.INTENT,
    marks.CHECKPOINT_REQUESTED,
    marks.OUT_OF_TRAFFIC,
    marks.RESET_PAUSE,
)


@dataclass(frozen=True)
class _Leftover:
    what: str
    made_by: Any  # an operation, or a mark that names one


def find_leftovers(items: Mapping[str, Iterable[Json]]) -> list[Violation]:
    """Return every temporary mark on `items`, keyed by resource. Each is a violation unless one of its runs is open."""
    present = {name: [item for item in found if not objects.terminating(item)] for name, found in items.items()}
    moves = _runs_of_job_moves(present.get("configmaps", []), present.get("nodes", []))
    violations = []
    for resource, found in present.items():
        for item in found:
            for left in _left_on(resource, item):
                run = _run_of(left.made_by)
                runs = moves.get(run.run_id, (run,)) if run else ()
                what = f"{left.what} is left on {resource} {objects.full_name(item)}"
                violations.append(Violation("I7", what, excused_by=runs))
    return violations


def _run_of(marked: Any) -> WorkflowRunRef | None:
    operation = marked.get("operation", marked) if isinstance(marked, dict) else None
    if not (isinstance(operation, dict) and operation.get("run_id")):
        return None
    return WorkflowRunRef(operation.get("workflow_id", ""), operation["run_id"])


def _runs_of_job_moves(config_maps: list[Json], nodes: list[Json]) -> dict[str, tuple[WorkflowRunRef, ...]]:
    """Return the runs that excuse each job move: its driver, and whatever claims or holds a node that the job left."""
    runs = {}
    for move in filter(None, map(job_move_in, config_maps)):
        left = (node for node in nodes if objects.name(node) in move.get("leaving", ()))
        keepers = [move.get("driver"), *(keeper for node in left for keeper in (claim_on(node), *_holds_on(node)))]
        runs[move["mark"]["run_id"]] = tuple(filter(None, map(_run_of, keepers)))
    return runs


def _left_on(resource: str, item: Json) -> Iterator[_Leftover]:
    for key in objects.annotations(item):
        if key.startswith(TEMPORARY_MARKS):
            yield _Leftover(f"annotation {key}", read_mark(item, key))
    if resource == "nodes":
        yield from _left_on_node(item)
    elif resource == "pods" and is_drover_pod(item):
        made_by = read_mark(item, marks.RESERVATION) or read_mark(item, marks.VALIDATION) or read_mark(item, marks.PULL)
        made_by = made_by or read_mark(item, marks.RESET_PAUSE)
        yield _Leftover("the label of one of Drover's own pods", made_by)
    elif resource == "configmaps":
        yield from _left_in_config_map(item)
    elif resource == "nodegroups":
        yield from _left_in_status(item.get("status", {}))


def _left_on_node(node: Json) -> Iterator[_Leftover]:
    claim = claim_on(node)
    for taint in node["spec"].get("taints") or ():
        if taint["key"].startswith(marks.FENCE_PREFIX):
            yield _Leftover(f"the fence {taint['key']}", read_mark(node, taint["key"]))
        elif taint["key"].startswith(TEMPORARY_MARKS) or taint.get("value") == marks.OUT_OF_SERVICE_TAINT["value"]:
            yield _Leftover(f"taint {taint['key']}", claim)
    for label, value in objects.labels(node).items():
        if value == marks.PAUSED_FOR_RESET:
            yield _Leftover(f"the paused label {label}", read_mark(node, marks.RESET_PAUSE))
    for hold in _holds_on(node):
        if hold.get("provisional"):
            yield _Leftover("a provisional hold", hold)
    for asked in read_mark(node, marks.EVICTIONS) or ():  # The other entries are a memory, which expires.
        if asked.get("state") == "moving":
            yield _Leftover(f"a waiting eviction of {asked['pod']}", read_mark(node, marks.ASSIST))
    if objects.condition(node, marks.DRAIN_IN_PROGRESS).get("status") == "True":
        yield _Leftover(f"condition {marks.DRAIN_IN_PROGRESS}", claim)


def _left_in_config_map(config_map: Json) -> Iterator[_Leftover]:
    if marks.JOB_MOVE in objects.labels(config_map):
        yield _Leftover("the record of a job's move", job_move_in(config_map).get("mark"))
    if objects.name(config_map) == marks.CAPACITY_LEDGER:
        for key, text in (config_map.get("data") or {}).items():
            booking = None
            with suppress(ValueError):
                booking = json.loads(text)
            yield _Leftover(f"entry {key}", booking)
    slots = slots_in(config_map)
    for ticket in (*slots.get("holders", ()), *slots.get("queue", ())):
        yield _Leftover(f"a slot or a place in the queue for {ticket['node']}", ticket)


def _left_in_status(status: Json) -> Iterator[_Leftover]:
    if lock := status.get("sizing"):
        yield _Leftover("the resize lock", lock)
    if intent := status.get("intent"):
        # A newer resize takes over the older one's intent together with the lock.
        yield _Leftover("its intent", lock or intent)
    for name in ("deletion", "hibernation", "replacement"):
        phase = status.get(name) or {}
        if phase.get("operation") and not phase.get("deleted_at"):
            yield _Leftover(f"the operation of its {name}", phase)


def _holds_on(node: Json) -> list[Json]:
    holds = read_mark(node, marks.HOLDS)
    return [hold for hold in holds if isinstance(hold, dict)] if isinstance(holds, list) else []
