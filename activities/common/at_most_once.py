"""Sends a cloud call that must be carried out once: it is recorded first, and only whoever recorded it sends it."""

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

# Replaces the first intent by the second, by compare-and-set. False if the first is no longer there.
IntentSwap = Callable[[Intent | None, Intent | None], Awaitable[bool]]


async def send_once(
    deps: Dependencies, swap: IntentSwap, seen: Intent | None, intent: Intent, send: Callable[[], Awaitable[None]]
) -> None:
    """A worker that is frozen between recording and sending, for longer than the settling time, can still repeat it."""
    await deps.halt.require_not_halted()
    await deps.liveness.require_activity_current("It was cancelled before the cloud was told.")
    mine = intent.model_copy(update={"attempt": uuid4().hex, "sent_at": datetime.now(UTC), "accepted": False})
    if not await swap(seen, mine):
        return
    try:
        await send()
    except DroverError as error:
        if not (isinstance(error, CloudError) and error.may_have_succeeded):  # which says nothing of an earlier attempt
            earlier = seen if seen and seen.deed is mine.deed and seen.sent_at else None
            undone = (earlier or mine).model_copy(
                update={"attempt": mine.attempt, "sent_at": earlier and earlier.sent_at}
            )
            await swap(mine, undone)
        raise
    await swap(mine, mine.model_copy(update={"accepted": True}))


def is_intent_settling(intent: Intent | None, account: BaseAccount, *, may_be_queued: bool = False) -> bool:
    """Whether it may have been taken, and not show in the cloud's lists yet."""
    if not (intent and intent.sent_at):
        return False
    slow = may_be_queued or (intent.accepted and intent.deed is CloudAction.RELEASE)
    return datetime.now(UTC) < intent.sent_at + (account.reboot_settle if slow else account.settle)


def reusable_token(intent: Intent | None) -> str | None:
    """A call that got no answer is sent again under its token. Any other needs a new one, or it would be ignored."""
    return intent.token if intent and intent.sent_at and not intent.accepted else None


def group_intent_swap(deps: Dependencies, ref: GroupRef, check: Callable[[Group], object]) -> IntentSwap:
    """`check` may veto a new attempt."""

    async def swap(old: Intent | None, new: Intent | None) -> bool:
        group = await deps.groups.edit(ref, lambda group, status: _replace(status, old, new, lambda: check(group)))
        return group.status.intent == new

    return swap


def node_intent_swap(deps: Dependencies, ref: NodeRef, check: Callable[[Node], object]) -> IntentSwap:
    """`check` may veto a new attempt."""

    async def swap(old: Intent | None, new: Intent | None) -> bool:
        try:
            node = await deps.nodes.edit(ref, lambda node, record: _replace(record, old, new, lambda: check(node)))
        except DroverError as error:
            if error.code is Code.NODE_GONE:  # as it may be the moment that its machine is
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
