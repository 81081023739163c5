"""Attributes a request to the user who runs the command."""

import getpass
from typing import Any

from drover.control.subject_change import RequestT


def build_request(kind: type[RequestT], **fields: Any) -> RequestT:
    """Validate the flags before anything starts. The subject is a dummy, which is replaced for each node or group."""
    return kind.parse({kind.default_field: "any", "by": current_username(), **fields})


def current_username() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
