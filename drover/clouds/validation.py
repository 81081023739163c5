"""Builds the blockers that the providers' manifest validation returns."""

from collections.abc import Iterator

from drover.model.common.enums import Capacity
from drover.model.common.errors import Code
from drover.model.common.text import printable
from drover.model.drain.plan import Blocker

Blockers = Iterator[Blocker]


def refused(cause: str, way_out: str) -> Blocker:
    return Blocker(code=Code.FIELD_NOT_ACCEPTED, cause=printable(cause), way_out=printable(way_out))


def missing(cause: str, way_out: str) -> Blocker:
    return Blocker(code=Code.FIELD_MISSING, cause=printable(cause), way_out=printable(way_out))


def unused_reservation(capacity: Capacity, choices: str) -> Blocker:
    return refused(f"`reservation` has no effect on {capacity}.", f"Remove it, or use `capacityType` {choices}.")
