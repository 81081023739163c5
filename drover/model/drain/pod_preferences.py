"""Parses the annotations in which a workload says what must happen before one of its pods is stopped."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from drover.model.common import marks
from drover.model.common.durations import parse_delay, parse_duration
from drover.model.common.errors import did_you_mean
from drover.model.common.text import printable, shorten

_CHECKPOINT_SECONDS = 300.0
_PATH = re.compile(r"/(?!/)[-A-Za-z0-9._~/]{0,200}")
_PRE_STOP = (marks.CHECKPOINT, marks.CHECKPOINT_PORT, marks.CHECKPOINT_PATH, marks.CHECKPOINT_TIMEOUT, marks.LET_FINISH)
_CUTOVER_TIMES = (marks.CUTOVER_TIMEOUT, marks.CUTOVER_WAIT, marks.CUTOVER_DELAY)
_CUTOVER = (*_CUTOVER_TIMES, marks.CUTOVER_METRIC, marks.CUTOVER_METRIC_PORT, marks.CUTOVER_METRIC_PATH)
_KNOWN = (*_PRE_STOP, *_CUTOVER, marks.CHECKPOINT_REQUESTED, marks.CHECKPOINT_CONFIRMED)
_STEMS = (marks.CHECKPOINT, marks.LET_FINISH.removesuffix("finish"), marks.CUTOVER_WAIT.removesuffix("-wait"))
_METRIC = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]{0,200}")
_MAX_METRICS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class CutoverPreferences:
    """Times are in seconds. None means that the settings decide."""

    timeout: float | None = None
    wait: float | None = None
    delay: float | None = None
    metrics: tuple[str, ...] = ()  # the gauges that add up to the pod's running requests
    port: int = 0  # the port of the metrics; 0 means a port of the pod's Services
    path: str = "/metrics"


@dataclass(frozen=True, slots=True, kw_only=True)
class PodPreferences:
    checkpoint_seconds: float = 0  # how long a checkpoint may take; 0 means that the pod wants none
    port: int = 0  # the port at which to ask for a checkpoint; 0 means by annotation alone
    path: str = "/checkpoint"
    finish_seconds: float = 0  # how long the pod is left to finish
    cutover: CutoverPreferences = CutoverPreferences()
    parse_error: str = ""  # what is wrong with the annotations


NO_PREFERENCES = PodPreferences()


def parse_preferences(annotations: Mapping[str, str], ports: Iterable[tuple[str, int]]) -> PodPreferences:
    """Parse a pod's annotations. `ports` has the name and number of each port that its containers declare."""
    values = {key.lower(): value.strip() for key, value in annotations.items() if key.lower().startswith(_STEMS)}
    if not values:
        return NO_PREFERENCES
    try:
        declared = list(ports)
        return replace(_read_pre_stop(values, declared), cutover=_read_cutover(values, declared))
    except ValueError as error:
        return PodPreferences(parse_error=printable(str(error)))


def _read_pre_stop(values: dict[str, str], ports: Sequence[tuple[str, int]]) -> PodPreferences:
    if unknown := sorted(set(values) - set(_KNOWN)):
        suggestion = did_you_mean(unknown[0], (*_PRE_STOP, *_CUTOVER))
        raise ValueError(f"there is no annotation {unknown[0]}. {suggestion}".strip())
    channel, finish = values.get(marks.CHECKPOINT, "").lower(), _seconds(values, marks.LET_FINISH, 0)
    if marks.CHECKPOINT not in values:
        if orphan := next((key for key in _PRE_STOP[1:4] if key in values), None):
            raise ValueError(f"{orphan} needs {marks.CHECKPOINT}, as `annotation` or `http`")
        return PodPreferences(finish_seconds=finish)
    if channel not in ("annotation", "http"):
        raise ValueError(f"{marks.CHECKPOINT} is {shorten(channel, 40)!r}, not `annotation` or `http`")
    limit = _seconds(values, marks.CHECKPOINT_TIMEOUT, _CHECKPOINT_SECONDS)
    if channel == "annotation":
        return PodPreferences(checkpoint_seconds=limit, finish_seconds=finish)
    port = _port(values, marks.CHECKPOINT_PORT, ports)
    path = _path(values, marks.CHECKPOINT_PATH, PodPreferences().path)
    return PodPreferences(checkpoint_seconds=limit, port=port, path=path, finish_seconds=finish)


def _read_cutover(values: dict[str, str], ports: Sequence[tuple[str, int]]) -> CutoverPreferences:
    timeout, wait, delay = (_seconds(values, key, 0, parse_delay) if key in values else None for key in _CUTOVER_TIMES)
    metrics = tuple(values.get(marks.CUTOVER_METRIC, "").replace(",", " ").split())
    is_readable = 0 < len(metrics) <= _MAX_METRICS and all(map(_METRIC.fullmatch, metrics))
    if marks.CUTOVER_METRIC in values and not is_readable:
        given = shorten(values[marks.CUTOVER_METRIC], 40)
        raise ValueError(f"{marks.CUTOVER_METRIC} is {given!r}, not the names of 1 to {_MAX_METRICS} metrics")
    port = _port(values, marks.CUTOVER_METRIC_PORT, ports) if marks.CUTOVER_METRIC_PORT in values else 0
    path = _path(values, marks.CUTOVER_METRIC_PATH, CutoverPreferences().path)
    return CutoverPreferences(timeout=timeout, wait=wait, delay=delay, metrics=metrics, port=port, path=path)


def _port(values: dict[str, str], key: str, ports: Sequence[tuple[str, int]]) -> int:
    wanted = values.get(key, "").lower()
    port = next((number for name, number in ports if wanted and wanted in (name, str(number))), None)
    if port is None:
        raise ValueError(f"{key} is {shorten(wanted, 40)!r}, not a port that a container declares")
    return port


def _path(values: dict[str, str], key: str, default: str) -> str:
    if not _PATH.fullmatch(path := values.get(key, default)):
        raise ValueError(f"{key} is {shorten(path, 40)!r}, not a path such as {default}")
    return path


def _seconds(
    values: dict[str, str], key: str, default: float, parse: Callable[[str], timedelta] = parse_duration
) -> float:
    try:
        return parse(values[key]).total_seconds() if key in values else default
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
