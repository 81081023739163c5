"""A group's node budget and maintenance windows, as people write them in settings and manifests."""

import re
from datetime import datetime, time, timedelta
from enum import StrEnum
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from drover.model.common.config_base import ONE_OR_MORE, ManifestModel
from drover.model.common.errors import did_you_mean
from drover.model.common.text import shorten


class Day(StrEnum):
    MON = "mon"
    TUE = "tue"
    WED = "wed"
    THU = "thu"
    FRI = "fri"
    SAT = "sat"
    SUN = "sun"


_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# Abbreviations that are in wide use for more than one offset, such as CST, IST and BST, are left out.
_ZONE_ABBREVIATIONS = {
    "America/Los_Angeles": ("PST", "PDT"),
    "America/Denver": ("MDT",),
    "America/New_York": ("EDT",),
    "Europe/Berlin": ("CEST",),
    "Asia/Tokyo": ("JST",),
    "Australia/Sydney": ("AEST", "AEDT"),
}


def _day(value: object) -> object:
    typed = str(value).strip().lower()
    return next((name[:3] for name in _DAY_NAMES if len(typed) >= 3 and name.startswith(typed)), value)


def _share(value: object) -> int | str:
    found = re.fullmatch(r"([0-9]{1,5}) ?(%?)", str(value).strip())
    if not found or not 1 <= int(found[1]) <= (100 if found[2] else 10_000):
        raise ValueError(f"{shorten(str(value), 40)!r} is not a number of nodes from 1, or a share from 1% to 100%")
    return f"{int(found[1])}%" if found[2] else int(found[1])


def _clock(value: object) -> str:
    found = re.fullmatch(r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])(:00)?", str(value).strip())
    if not found:
        raise ValueError(f"{shorten(str(value), 40)!r} is not a time of day such as 22:30")
    return f"{int(found[1]) % 24:02}:{found[2]}"


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        known = available_timezones()
    if same := next((zone for zone in known if zone.lower() == name.lower()), None):
        return same
    problem = f"{shorten(name, 40)!r} is not a time zone. Use an IANA name"
    # A similar spelling would suggest the wrong offset for these: MST for PST, or Etc/GMT+2 (UTC-2) for GMT+2.
    if re.fullmatch(r"[A-Za-z]{1,4}|[A-Z]+|.*[0-9].*", name):
        meant = next((zone for zone, short in _ZONE_ABBREVIATIONS.items() if name.upper() in short), None)
        raise ValueError(f"{problem}. Did you mean {meant}?" if meant else f"{problem}, of the form Area/City.")
    raise ValueError(f"{problem}, of the form Area/City. {did_you_mean(name, known)}")


CountOrPercent = Annotated[int | str, BeforeValidator(_share)]
TimeOfDay = Annotated[str, BeforeValidator(_clock)]


class Window(ManifestModel):
    days: Annotated[list[Annotated[Day, BeforeValidator(_day)]], ONE_OR_MORE] = []
    """The days on which the window opens. Default: every day."""
    start: TimeOfDay
    """The time of day at which the window opens, such as 22:30."""
    end: TimeOfDay
    """The time of day at which the window closes. A time at or before `start` is on the next day."""
    time_zone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The IANA time zone of `start` and `end`, such as Europe/Berlin."""

    def opens_at(self, now: datetime) -> datetime:
        """Return when the window next opens, or `now` if it is open."""
        zone = ZoneInfo(self.time_zone)
        start, end = time.fromisoformat(self.start), time.fromisoformat(self.end)
        day = now.astimezone(zone).date() - timedelta(days=1)
        while True:
            # Compare timestamps, because datetimes in one zone compare by the wall clock, which repeats an hour a year.
            opens = datetime.combine(day, start, zone).timestamp()
            closes = datetime.combine(day + timedelta(days=end <= start), end, zone).timestamp()
            if list(Day)[day.weekday()] in (self.days or Day) and max(opens, now.timestamp()) < closes:
                return now if opens <= now.timestamp() else datetime.fromtimestamp(opens, now.tzinfo)
            day += timedelta(days=1)


class BudgetRules(ManifestModel):
    """A group's node budget. A field that a group leaves out comes from the settings."""

    max_disrupted: CountOrPercent | None = None
    """How many nodes may be disrupted at once: a number, or a percentage. Default: 10%."""
    max_out_of_service: CountOrPercent | None = None
    """How many nodes may be cordoned, by anyone, or not Ready before automatic actions stop. Default: 20%."""
    windows: Annotated[list[Window], Field(max_length=20)] | None = None
    """A list of the times when work that is not urgent may begin. With none, it may begin at any time."""

    def with_defaults(self, defaults: "BudgetRules") -> "BudgetRules":
        return defaults.model_copy(update={name: value for name, value in self if value is not None})

    def slot_limit(self, nodes: int) -> int:
        return _nodes(self.max_disrupted or "10%", nodes)

    def out_of_service_limit(self, nodes: int) -> int:
        return _nodes(self.max_out_of_service or "20%", nodes)

    def opens_at(self, now: datetime) -> datetime:
        return min((window.opens_at(now) for window in self.windows or ()), default=now)


def _nodes(share: int | str, of: int) -> int:
    """Convert a percentage to a number of nodes, rounded down but at least one."""
    return share if isinstance(share, int) else max(1, of * int(share.removesuffix("%")) // 100)
