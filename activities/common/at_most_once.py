"""Makes a purchase, reboot, power-off or release happen exactly once, although Temporal may run an activity twice.

This module ensures "at most once", and the caller's retries supply "at least once". `send_once` does this:

1. It writes an `Intent` on the Node (for a purchase, on the NodeGroup) by compare-and-set. Of several workers that
   try at once, only the one whose write succeeds goes on.
2. It calls the cloud, which passes on the intent's idempotency token if it supports tokens.
3. It marks the intent as accepted, or as not sent if the cloud refused. With no answer, the intent stays as it is.

A retry reads the intent and the cloud first. It sends again only if the cloud shows no effect of the earlier call and
`is_intent_settling` is false. A worker that freezes between 1 and 2 for longer than that can still repeat a call.
"""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from uuid import uuid4

from activities.common.dependencies import Dependencies
from drover.model.clouds.common import BaseAccount
from drover.model.clouds.pools import CloudError
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.groups.status import Group, GroupRef, GroupStatus
from drover.model.nodes.record import CloudAction, Intent, NodeRecord, NodeRef

# Replaces the first intent with the second by compare-and-set. Returns False if the first is no longer stored.
IntentSwap = Callable[[Intent | None, Intent | None], Awaitable[bool]]


async def send_once(
    deps: Dependencies, swap: IntentSwap, seen: Intent | None, intent: Intent, send: Callable[[], Awaitable[None]]
) -> None:
    """Record `intent` in place of `seen`, the intent that the caller read, and call `send` only if that succeeds."""
    await deps.halt.require_not_halted()
    await deps.liveness.require_activity_current("The operation was cancelled before the call to the cloud was sent.")
    recorded = intent.model_copy(update={"attempt": uuid4().hex, "sent_at": datetime.now(UTC), "accepted": False})
    if not await swap(seen, recorded):
        return
    try:
        await send()
    except DroverError as error:
        if not (isinstance(error, CloudError) and error.may_have_succeeded):
            # This attempt was refused, but an earlier one may still take effect, so its record is put back.
            earlier = seen if seen and seen.deed is recorded.deed and seen.sent_at else None
            unsent = {"attempt": recorded.attempt, "sent_at": earlier and earlier.sent_at}
            await swap(recorded, (earlier or recorded).model_copy(update=unsent))
        raise
    await swap(recorded, recorded.model_copy(update={"accepted": True}))


async def send_once_for_node(
    deps: Dependencies, node: Node, intent: Intent, check: Callable[[Node], object], send: Callable[[], Awaitable[None]]
) -> float | None:
    """Run `send_once` with the intent on the Node. After a transient failure, return the cloud's retry delay."""
    try:
        await send_once(deps, node_intent_swap(deps, node.ref, check), node.record.intent, intent, send)
    except CloudError as error:
        if not error.transient:
            raise
        return error.retry_after
    return None


def is_intent_settling(intent: Intent | None, account: BaseAccount, *, may_be_queued: bool = False) -> bool:
    """Return whether the call was sent so recently that the cloud may have accepted it without listing it yet."""
    if not (intent and intent.sent_at):
        return False
    slow = may_be_queued or (intent.accepted and intent.deed is CloudAction.RELEASE)
    return datetime.now(UTC) < intent.sent_at + (account.reboot_settle if slow else account.settle)


def reusable_token(intent: Intent | None) -> str | None:
    """Return the token of a call that got no answer. Any other call needs a new token, or the cloud would ignore it."""
    return intent.token if intent and intent.sent_at and not intent.accepted else None


def group_intent_swap(deps: Dependencies, ref: GroupRef, check: Callable[[Group], object]) -> IntentSwap:
    """Return the swap for a NodeGroup's intent. `check` runs inside the write, and raises to prevent a new attempt."""

    async def swap(old: Intent | None, new: Intent | None) -> bool:
        group = await deps.groups.edit(ref, lambda group, status: _replace(status, old, new, lambda: check(group)))
        return group.status.intent == new

    return swap


def node_intent_swap(deps: Dependencies, ref: NodeRef, check: Callable[[Node], object]) -> IntentSwap:
    """Return the swap for a Node's intent. `check` runs inside the write, and raises to prevent a new attempt."""

    async def swap(old: Intent | None, new: Intent | None) -> bool:
        try:
            node = await deps.nodes.edit(ref, lambda node, record: _replace(record, old, new, lambda: check(node)))
        except DroverError as error:
            if error.code is Code.NODE_GONE:  # the Node may be deleted as soon as its machine is terminated
                return False
            raise
        return node.record.intent == new

    return swap


def _replace(
    record: GroupStatus | NodeRecord, old: Intent | None, new: Intent | None, check: Callable[[], object]
) -> None:
    if record.intent == old:
        if new and new.attempt != (old and old.attempt):
            check()
        record.intent = new
