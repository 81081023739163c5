"""Fakes for a defragmentation that moves one pod off `gpu-1`, so that a Pending pod fits there."""

from tests.support.runbooks.harness import from_now
from tests.support.runbooks.nodes import RELEASE, move, node_ref

PLACEMENT = {"pod": "default/big", "uid": "uid-big", "node": "gpu-1"}


def step(*nodes, **fields):
    """Return a fake that drains one pod off each of the nodes."""

    def answer(defrag):
        first = {
            "goal": {"count": 1, "moves": 1, "placements": [PLACEMENT]},
            "plan": {"goal": "pending"},
            "recent": {"key": "key", "workloads": [], "since": from_now(), "until": from_now()},
        }
        drains = [{"node": node_ref(name), "moves": [move(source=name)], "waves": {"uid-web-1": 3}} for name in nodes]
        return {"progress": defrag.progress.model_dump(mode="json") | first, "drains": drains, **fields}

    return answer


def ended(end, **fields):
    made = end.progress.moves_made
    return {"group": "h100", "message": "Done.", "goal_met": bool(made), "moves_made": made, **fields}


DEFRAG = RELEASE | {
    "find_defrag_scope": lambda lookup: {"operation": lookup.operation},
    "preview_defrag": {"group": "h100", "message": "One pod would move.", "dry_run": True},
    "prepare_defrag_step": lambda defrag: (step() if defrag.progress.goal else step("gpu-1"))(defrag),
    "hand_over_room": lambda defrag: defrag.progress,
    "end_defrag": ended,
}
