"""For how long a group is passed over after a purchase has failed."""

from datetime import datetime, timedelta

from drover.model.autoscaling.payloads import ProvisionItem
from drover.model.autoscaling.status import AutoscalerStatus, BackOff, ProvisionRecord
from drover.model.common.text import shorten
from drover.model.drain.plan import Blocker

_MOST_DOUBLINGS = 5
_FORGOTTEN_AFTER = timedelta(hours=3)


def find_back_off(status: AutoscalerStatus, group: str, zone: str) -> BackOff | None:
    return next((each for each in status.back_offs if (each.group, each.zone) == (group, zone)), None)


def record_back_off(
    status: AutoscalerStatus,
    lot: ProvisionItem,
    failure: Blocker,
    first: timedelta,
    now: datetime,
    job: str = "",
    spare: int = 0,
) -> None:
    """Purchases that fail together count as one failure."""
    status.back_offs = [each for each in status.back_offs if now < each.until + _FORGOTTEN_AFTER]
    last = find_back_off(status, lot.group, lot.zone)
    failures = last.failures + (last.until <= now) if last else 1
    pause = BackOff(
        group=lot.group,
        zone=lot.zone,
        until=now + first * 2 ** min(failures - 1, _MOST_DOUBLINGS),
        failures=failures,
        cause=shorten(f"{failure.code}: {failure.cause}", 300),
        job=job,
        spare=spare,
    )
    status.back_offs = [*(each for each in status.back_offs if each is not last), pause]


def clear_expired_back_off(status: AutoscalerStatus, purchase: ProvisionRecord, now: datetime) -> None:
    """After a purchase that worked. A pause that still runs is for a failure since, or for a larger job."""
    if (last := find_back_off(status, purchase.group, purchase.zone)) and last.until <= now:
        status.back_offs.remove(last)
