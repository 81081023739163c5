"""The common form of an alert from any source, which is the payload of `AlertRouter`'s signal."""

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
NOTICE_LABEL = "notice"  # Its value is a `CloudNotice`.
REMEDY_LABEL = "remedy"  # Its value is a `Remedy`.
INSTANCE_ID_LABEL = "instance_id"  # Its value is the last part of a Node's provider id.


class AlertSource(StrEnum):
    ALERTMANAGER = "alertmanager"
    GRAFANA = "grafana"
    AWS = "aws"
    GENERIC = "generic"
    AGENT = "agent"  # An agent can only ask for a check of its node's GPUs.
    CHECKS = "checks"
    NODE = "node"  # A cloud's notice that was found on the Node.
    SIGNAL = "signal"


class CloudNotice(StrEnum):
    SPOT = "spot"
    MAINTENANCE = "maintenance"
    REBALANCE = "rebalance"


class AlertStatus(StrEnum):
    FIRING = "firing"
    RESOLVED = "resolved"


def _line(text: object, most: int = 300) -> object:
    """Shorten the text instead of refusing it, because a long description is no reason to leave a node broken."""
    if isinstance(text, bool | int | float):
        text = str(text).lower()
    return shorten(printable(text[: most + 1]).strip(), most) if isinstance(text, str) else text


def _id(text: object) -> object:
    """Prefix a long id with its hash, because two ids may differ only in the part that is cut off."""
    return _line(f"{fingerprint(text)}/{text}" if isinstance(text, str) and len(text) > 300 else text)


def _labels(labels: object) -> object:
    if not isinstance(labels, dict):
        return labels
    if len(labels) > MAX_LABELS:
        raise ValueError(f"there are {len(labels)}, and at most {MAX_LABELS} are taken")
    return {_line(name, 100): _line(value) for name, value in labels.items() if value is not None}


def _in_utc(moment: datetime | None) -> datetime | None:
    """Convert the time to UTC. Senders written in Go use the zero time to mean that there is none."""
    if moment is None or moment.year <= 1970:
        return None
    if moment.year > 9000:
        raise ValueError("is too far in the future")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


AlertText = Annotated[str, BeforeValidator(_line)]
AlertTime = Annotated[datetime | None, AfterValidator(_in_utc)]


class Alert(Request):
    example: ClassVar[str] = '{"node": "gpu-3", "labels": {"alertname": "GpuXid", "xid": "79"}}'

    node: AlertText = ""  # By default, the node is found from the labels.
    labels: Annotated[dict[str, str], BeforeValidator(_labels)] = {}
    status: Annotated[AlertStatus, BeforeValidator(strip_and_lower)] = AlertStatus.FIRING
    summary: AlertText = ""
    source: Annotated[AlertSource, BeforeValidator(strip_and_lower)] = AlertSource.SIGNAL
    # Equal for every repeat of one occurrence and for its resolution. By default, the labels and start time serve.
    id: Annotated[str, BeforeValidator(_id)] = ""
    starts_at: AlertTime = None
    deadline: AlertTime = None  # When the cloud takes the machine.
    unusable: AlertText = ""  # Why the source could not parse the alert. Such an alert is only recorded.

    @property
    def name(self) -> str:
        return self.label(NAME_LABEL) or "An alert"

    @property
    def key(self) -> str:
        return fingerprint(self.id or repr((self.node, sorted(self.labels.items()), self.starts_at)))

    def label(self, *names: str) -> str:
        """Return the value of the first of these labels that is set, ignoring the case of its name."""
        known = {name.lower(): value for name, value in self.labels.items()}
        return next((known[name] for name in names if known.get(name)), "")
