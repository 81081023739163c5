"""Fakes for a recall: the part of a Node's record that its activities read and write."""

import asyncio
from contextlib import suppress

from tests.support.runbooks.harness import from_now, refusal
from tests.support.runbooks.nodes import DRAIN, NODE, READINESS_GATE, node_result


class FakeRecalledNode:
    def __init__(self, runbooks):
        self._runbooks = runbooks
        self.stage = "production"
        self.occupied_by = ["default/web-1"]
        self.recall = {"since": from_now(), "stage_since": from_now(), "auto": False}
        self.rules = {"enabled": True}
        self.under_repair = {}  # the fields of a snapshot that only an automatic repair has
        self.surge = None
        self._changes = 0
        self._changed = asyncio.Event()
        runbooks.fakes |= DRAIN | READINESS_GATE
        runbooks.fakes |= {
            "open_recall": self._open,
            "review_recall": self._review,
            "keep_vigil": self._watch,
            "change_stage": self._change_stage,
            "finish_drain": self._finish_drain,
        }

    def change(self, **attributes):
        """Change the node, as someone other than its recall would. That ends the recall's watch."""
        vars(self).update(attributes)
        self._changes += 1
        self._changed.set()
        self._changed = asyncio.Event()

    async def start_recall(self, stage="production", **options):
        """Recall the node. In a later stage the node is already drained, and the workflow adopts its recall."""
        if stage != "production":
            self.stage, self.occupied_by = stage, []
        return await self._runbooks.start("RecallNode", NODE | options)

    async def until_watched(self, stage):
        def watches():
            return [watch for watch in self._runbooks.inputs("keep_vigil") if watch.stage == stage]

        return (await self._runbooks.until(watches, f"a watch in stage {stage}"))[-1]

    def _open(self, opening):
        if self.stage == "production":
            if opening.adopt_only:
                return refusal("WrongStage")
            self.stage = "recalled"
        self.recall |= {"operation": opening.target.operation}
        self.recall.setdefault("reason", opening.target.reason)
        if opening.auto is not None:
            self.recall |= {"auto": opening.auto, "unattended": False, "needs_person": ""}
        return {"stage": self.stage, "recall": self.recall}

    def _review(self, _):
        if self.stage == "production":
            return {"stage": self.stage}
        if self.stage == "recalled" and not self.occupied_by:
            self.stage = "ready-to-repair"
        found = {"stage": self.stage, "recall": self.recall, "occupied_by": self.occupied_by}
        if self.recall["auto"] and not self.recall.get("needs_person"):
            found |= {"rules": self.rules, **self.under_repair}
        return found | {"gist": str(self._changes)}

    async def _watch(self, watch):
        if watch.gist == str(self._changes):
            with suppress(TimeoutError):
                async with asyncio.timeout((watch.until - from_now()).total_seconds()):
                    await self._changed.wait()

    def _change_stage(self, change):
        if change.move == "production" and change.gate.findings and not change.request.override:
            return refusal("NodeUnhealthy")
        self.stage = "repairing" if change.move == "repair" else "production"
        return node_result(change, stage=self.stage, surge=self.surge if self.stage == "production" else None)

    def _finish_drain(self, end):
        if end.emptied:
            self.occupied_by = []
        return node_result(end, stage=self.stage, cordoned=True)
