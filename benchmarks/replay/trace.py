"""Reads a trace: one JSON array of the events at which faults start and end."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from itertools import count, groupby
from math import inf
from pathlib import Path
from typing import Annotated
from unicodedata import normalize

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from drover.model.common.config_base import ConfigModel, any_spelling
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import shorten
from drover.model.common.validation import describe_errors
from drover.yaml_files import YamlDocument, read_documents

_LAST_DAY = 36_500


class _EventType(StrEnum):
    START = "fault_start"
    END = "fault_end"


class FaultType(ConfigModel):
    model_config = ConfigDict(extra="ignore", frozen=True)

    level: Annotated[str, Field(max_length=200)] = ""
    class_: Annotated[str, Field(max_length=200)] = ""
    desc: Annotated[str, Field(max_length=1000)] = ""


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a number of days, not {str(value).lower()}")
    return value


class _Event(ConfigModel):
    model_config = ConfigDict(extra="ignore")

    node_id: Annotated[str, Field(min_length=1, max_length=253)]
    event_time: Annotated[float, BeforeValidator(_reject_boolean), Field(ge=0, le=_LAST_DAY, allow_inf_nan=False)]
    event_type: Annotated[_EventType, any_spelling(_EventType)]
    fault_type: FaultType

    @property
    def pairs_by(self) -> tuple[str, ...]:
        parts = self.node_id, self.fault_type.level, self.fault_type.class_, self.fault_type.desc
        return tuple(normalize("NFKC", part).casefold() for part in parts)


@dataclass(frozen=True, kw_only=True)
class TraceFault:
    node: str
    type: FaultType
    start: float  # Times are in days.
    end: float
    start_turn: int  # The position among all events, which orders those of one instant.
    end_turn: int
    # The days since the node's last fault ended. It is `inf` for a first fault, and negative while another fault lasts.
    after: float

    @property
    def days(self) -> float:
        return self.end - self.start


def fault_events(faults: Iterable[TraceFault]) -> list[tuple[TraceFault, bool]]:
    """Return each fault twice, in event order: with True at its start, and with False at its end."""
    events = [(fault, starts) for fault in faults for starts in (True, False)]
    return sorted(events, key=lambda event: event[0].start_turn if event[1] else event[0].end_turn)


def read_trace(path: Path) -> list[TraceFault]:
    """Return the faults in order of their start. A fault that never ends lasts until the last event."""
    documents = read_documents(path, Code.BAD_INPUT, keep_words=True)
    if len(documents) != 1 or not isinstance(documents[0].value, list) or not documents[0].value:
        raise DroverError(
            Code.BAD_INPUT, f"{path} is not one JSON array of events.", "docs/project/replay.md has the format."
        )
    [document] = documents
    events = [(number, _event(path, document, number)) for number in range(len(document.value))]
    pairing = _Pairing()
    for _, instant in groupby(sorted(events, key=lambda pair: pair[1].event_time), lambda pair: pair[1].event_time):
        # A fault of no length may be listed with its end first.
        for number, event in [pair for pair in instant if not pairing.take(pair[1])]:
            if not pairing.take(event):
                what = f"a fault of node {shorten(event.node_id, 40)} ends on day {event.event_time:g}"
                cause = f"{path}, line {document.line_of([number])}: {what}, but none of its type has started there."
                raise DroverError(Code.BAD_INPUT, cause, "Add its `fault_start`, or take the event out.")
    return pairing.finish(max(event.event_time for _, event in events))


def _event(path: Path, document: YamlDocument, number: int) -> _Event:
    if not isinstance(item := document.value[number], dict):
        raise DroverError(Code.BAD_INPUT, f"{path}, line {document.line_of([number])}: an event is a JSON object.")
    try:
        return _Event.model_validate(item)
    except ValidationError as error:
        line = document.line_of([number, *error.errors()[0]["loc"]])
        raise DroverError(Code.BAD_INPUT, f"{path}, line {line}: {describe_errors(_Event, error.errors())}") from None


class _Pairing:
    """Pairs each end event with the oldest open fault of the same node and type."""

    def __init__(self) -> None:
        self._order = count()
        self._open: defaultdict[tuple[str, ...], deque[tuple[_Event, int, float]]] = defaultdict(deque)
        self._open_by_node: defaultdict[str, int] = defaultdict(int)
        self._last_end: dict[str, float] = {}
        self._faults: list[TraceFault] = []

    def take(self, event: _Event) -> bool:
        """Record the event. Return False if it is an end that has no start."""
        key = event.pairs_by
        if event.event_type is _EventType.START:
            after = -1 if self._open_by_node[key[0]] else event.event_time - self._last_end.get(key[0], -inf)
            self._open[key].append((event, next(self._order), after))
            self._open_by_node[key[0]] += 1
        elif self._open[key]:
            self._close(key, event.event_time)
        else:
            return False
        return True

    def finish(self, last_day: float) -> list[TraceFault]:
        for key, waiting in self._open.items():
            while waiting:
                self._close(key, last_day)
        return sorted(self._faults, key=lambda fault: fault.start_turn)

    def _close(self, key: tuple[str, ...], day: float) -> None:
        node, (began, position, after) = key[0], self._open[key].popleft()
        self._open_by_node[node] -= 1
        self._last_end[node] = day
        self._faults.append(
            TraceFault(
                node=node,
                type=began.fault_type,
                start=began.event_time,
                end=day,
                start_turn=position,
                end_turn=next(self._order),
                after=after,
            )
        )
