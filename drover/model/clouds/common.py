"""What each cloud's module fills in."""

from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from drover.model.clouds.hardware import MachineType
from drover.model.common.config_base import ConfigModel, ManifestModel
from drover.model.common.durations import Duration
from drover.model.common.enums import Capacity
from drover.model.common.validation import must_match


def _safe_address(url: str) -> str:
    """Credentials travel with every call. The value is not repeated, as it may hold a password."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ValueError("is not an address") from None
    if parts.username or parts.password:
        raise ValueError("must not hold a user name or a password")
    if not parts.hostname or not (parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(parts.hostname))):
        raise ValueError("must begin with https://, or with http:// for a loopback address")
    return url.rstrip("/")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _with_home(path: Path) -> Path:
    """Errors name a path, so a key that was pasted in its place must get no further."""
    if "\n" in str(path) or str(path).lstrip().startswith("{"):
        raise ValueError("must be a file's path, not what the file holds")
    try:
        return path.expanduser()
    except RuntimeError:
        return path


EndpointUrl = Annotated[str, AfterValidator(_safe_address)]
FilePath = Annotated[Path, AfterValidator(_with_home)]
Region = Annotated[str, must_match(r"[A-Za-z0-9][-A-Za-z0-9]{0,62}", "a region's name"), AfterValidator(str.lower)]


class BaseAccount(ConfigModel):
    """It says where credentials are, and never holds one."""

    region: Region
    """The cluster's. On Lambda, where machines are launched unless their group names another."""
    endpoint: EndpointUrl | None = None
    """Where the cloud's API is: `https://`, or `http://` on loopback. On AWS and Google Cloud it stands for all their
    services; on Azure it is a national cloud's Resource Manager. Default: the cloud's own."""
    settle: Duration = timedelta(seconds=60)
    """How long a call whose reply was lost may take to show in the cloud's lists. Only then is it sent again."""
    reboot_settle: Duration = timedelta(minutes=20)
    """Likewise for what a cloud may queue for a quarter of an hour: a reboot with no token, and a release it took."""
    poll: Duration = timedelta(seconds=5)
    """How often a waiting operation asks the cloud."""
    price_note: Annotated[str, Field(max_length=200)] = ""
    """Shown wherever this account's prices are."""


class BaseOptions(ManifestModel):
    def immutable_settings(self) -> object:
        """Equal for two blocks that give the same machines. Any other change replaces the nodes."""
        return self


class CloudConventions:
    """What plans know of a cloud's nodes without its SDK, as the autoscaler must before any exists."""

    can_choose_zone = False  # for one new machine; otherwise it chooses among its pool's
    has_autoscaler = False
    installs_drivers = True
    volume_zone_label = ""  # by which its CSI driver binds a volume to a zone
    spot_taints: tuple[dict[str, str], ...] = ()

    def node_labels(self, pool: str, capacity: Capacity, machine: MachineType) -> dict[str, str]:
        """That it gives a new node. It leaves out those that are empty here."""
        return {}
