"""An alert, whoever sent it, as `AlertRouter`'s signal takes it."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BeforeValidator

from drover.model.common.requests import Request, strip_and_lower
from drover.model.common.text import fingerprint, printable, shorten

MAX_LABELS = 64
MAX_ALERTS_PER_SIGNAL = 500
MAX_BYTES_PER_SIGNAL = 512 * 1024

# Labels that Drover reads, and that its own sources set.
NAME_LABEL = "alertname"
NOTICE_LABEL = "notice"  # a `CloudNotice`
REMEDY_LABEL = "remedy"  # a `Remedy`
INSTANCE_ID_LABEL = "instance_id"  # the end of a Node's provider id


class AlertSource(StrEnum):
    ALERTMANAGER = "alertmanager"
    GRAFANA = "grafana"
    AWS = "aws"
    GENERIC = "generic"
    AGENT = "agent"  # it only asks for its node's GPUs to be checked
    CHECKS = "checks"
    NODE = "node"  # a cloud's notice, on the Node
    SIGNAL = "signal"


class CloudNotice(StrEnum):
    SPOT = "spot"
    MAINTENANCE = "maintenance"
    REBALANCE = "rebalance"


class AlertStatus(StrEnum):
    FIRING = "firing"
    RESOLVED = "resolved"


def _line(text: object, most: int = 300) -> object:
    """Cut, and not refused: a long description is no reason to leave a node broken."""
    if isinstance(text, bool | int | float):
        text = str(text).lower()
    return shorten(printable(text[: most + 1]).strip(), most) if isinstance(text, str) else text


def _id(text: object) -> object:
    """Two long ids may differ only in their ends."""
    return _line(f"{fingerprint(text)}/{text}" if isinstance(text, str) and len(text) > 300 else text)


def _labels(labels: object) -> object:
    if not isinstance(labels, dict):
        return labels
    if len(labels) > MAX_LABELS:
        raise ValueError(f"there are {len(labels)}, and at most {MAX_LABELS} are taken")
    return {_line(name, 100): _line(value) for name, value in labels.items() if value is not None}


def _in_utc(moment: datetime | None) -> datetime | None:
    """Go's zero time stands for none."""
    if moment is None or moment.year <= 1970:
        return None
    if moment.year > 9000:
        raise ValueError("is too far in the future")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


AlertText = Annotated[str, BeforeValidator(_line)]
AlertTime = Annotated[datetime | None, AfterValidator(_in_utc)]


class Alert(Request):
    example: ClassVar[str] = '{"node": "gpu-3", "labels": {"alertname": "GpuXid", "xid": "79"}}'

    node: AlertText = ""  # default: the one that its labels name
    labels: Annotated[dict[str, str], BeforeValidator(_labels)] = {}
    status: Annotated[AlertStatus, BeforeValidator(strip_and_lower)] = AlertStatus.FIRING
    summary: AlertText = ""
    source: Annotated[AlertSource, BeforeValidator(strip_and_lower)] = AlertSource.SIGNAL
    # The same for each repeat of one occurrence, and for its end. Default: its labels and its start.
    id: Annotated[str, BeforeValidator(_id)] = ""
    starts_at: AlertTime = None
    deadline: AlertTime = None  # when the cloud takes the machine
    unusable: AlertText = ""  # why its source could not read it. It is only recorded

    @property
    def name(self) -> str:
        return self.label(NAME_LABEL) or "An alert"

    @property
    def key(self) -> str:
        return fingerprint(self.id or repr((self.node, sorted(self.labels.items()), self.starts_at)))

    def label(self, *names: str) -> str:
        """The first of those that it has, in any letter case."""
        known = {name.lower(): value for name, value in self.labels.items()}
        return next((known[name] for name in names if known.get(name)), "")
