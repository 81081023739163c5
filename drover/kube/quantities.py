"""Resource quantities, and a pod's requests as the scheduler adds them up."""

from collections import Counter
from functools import lru_cache
from math import ceil

from drover.kube.client import Json
from drover.model.cluster.objects import Resources
from drover.model.cluster.quantities import parse_quantity


def parse_resources(quantities: Json | None) -> Counter[str]:
    return Counter({name: _parse(str(text), name == "cpu") for name, text in (quantities or {}).items()})


def format_resources(resources: Resources) -> dict[str, str]:
    return {name: f"{amount}m" if name == "cpu" else str(amount) for name, amount in resources.items()}


def pod_requests(spec: Json) -> dict[str, int]:
    """Return the effective requests. Init containers run one at a time, and sidecars run beside all that follow."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            running += _requests(container)
        else:
            peak |= running + _requests(container)
    for container in spec["containers"]:
        running += _requests(container)
    requests = Counter({**(running | peak), **_requests(spec)})
    return {**(requests + parse_resources(spec.get("overhead"))), "pods": 1}


def _requests(holder: Json) -> Counter[str]:
    return parse_resources((holder.get("resources") or {}).get("requests"))


@lru_cache(maxsize=4096)
def _parse(text: str, in_thousandths: bool) -> int:
    return ceil(parse_quantity(text) * (1000 if in_thousandths else 1))
