"""Who asks, and for what."""

import getpass
from typing import Any

from drover.control.shares import Asked


def asked(kind: type[Asked], **fields: Any) -> Asked:
    """Checks the flags before anything is started. `Share.own` fills in the node."""
    return kind.parse({kind.bare_string: "any", "by": operator(), **fields})


def operator() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
