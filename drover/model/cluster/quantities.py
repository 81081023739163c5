"""Parses Kubernetes quantities, such as `500m` and `80Gi`."""

import re
from decimal import Decimal

_QUANTITY = re.compile(r"(.*?)([KMGTPE]i|[numkMGTPE])?", re.DOTALL)
_SCALES = {suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)}
_SCALES |= {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", start=1)}


def parse_quantity(text: str) -> Decimal:
    """Return the quantity's value, or raise ArithmeticError if the text is not a quantity."""
    parts = _QUANTITY.fullmatch(text)
    assert parts
    return Decimal(parts[1]) * _SCALES[parts[2] or ""]
