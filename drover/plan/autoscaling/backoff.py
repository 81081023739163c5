"""How long the autoscaler avoids a group after a node request has failed."""

from datetime import datetime, timedelta

from drover.model.autoscaling.payloads import ProvisionItem
from drover.model.autoscaling.status import AutoscalerStatus, BackOff, ProvisionRecord
from drover.model.common.text import shorten
from drover.model.drain.plan import Blocker

_MAX_DOUBLINGS = 5
_FORGOTTEN_AFTER = timedelta(hours=3)


def find_back_off(status: AutoscalerStatus, group: str, zone: str) -> BackOff | None:
    return next((back_off for back_off in status.back_offs if (back_off.group, back_off.zone) == (group, zone)), None)


def record_back_off(
    status: AutoscalerStatus,
    item: ProvisionItem,
    failure: Blocker,
    first_delay: timedelta,
    now: datetime,
    job: str = "",
    spare: int = 0,
) -> None:
    """Start or extend a back-off. Requests that fail during the same back-off count as one failure."""
    status.back_offs = [back_off for back_off in status.back_offs if now < back_off.until + _FORGOTTEN_AFTER]
    last = find_back_off(status, item.group, item.zone)
    new = next_back_off(last, item.group, failure, first_delay, now)
    new.zone, new.job, new.spare = item.zone, job, spare
    status.back_offs = [*(back_off for back_off in status.back_offs if back_off is not last), new]


def next_back_off(last: BackOff | None, group: str, failure: Blocker, first_delay: timedelta, now: datetime) -> BackOff:
    failures = last.failures + (last.until <= now) if last and now < last.until + _FORGOTTEN_AFTER else 1
    until = now + first_delay * 2 ** min(failures - 1, _MAX_DOUBLINGS)
    return BackOff(group=group, until=until, failures=failures, cause=shorten(f"{failure.code}: {failure.cause}", 300))


def clear_expired_back_off(status: AutoscalerStatus, record: ProvisionRecord, now: datetime) -> None:
    """Forget past failures after a success. A back-off that still runs is for a later failure or a larger job."""
    if (last := find_back_off(status, record.group, record.zone)) and last.until <= now:
        status.back_offs.remove(last)
