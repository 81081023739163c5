"""Who asks, and for what."""

import getpass
from typing import Any

from drover.control.subject_change import RequestT


def build_request(kind: type[RequestT], **fields: Any) -> RequestT:
    """Checks the flags before anything is started. `Share.own` fills in the node."""
    return kind.parse({kind.default_field: "any", "by": current_username(), **fields})


def current_username() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
