"""Images' names, spelt one way: pods write them short, and container runtimes in full."""

from functools import lru_cache

from drover.kube.client import Json

_DEFAULT_REGISTRY = ("docker.io/library/", "docker.io/")


def pod_images(spec: Json) -> tuple[str, ...]:
    containers = (*(spec.get("initContainers") or ()), *spec["containers"])
    return _spelt(tuple(each.get("image", "") for each in containers if each.get("imagePullPolicy") != "Never"))


def node_images(status: Json) -> frozenset[str]:
    return _as_set(tuple(name for image in status.get("images") or () for name in image.get("names") or ()))


@lru_cache(maxsize=1024)
def _spelt(names: tuple[str, ...]) -> tuple[str, ...]:
    """Cached so that all pods of one template share it."""
    return tuple(
        sorted({name if "@" in name or ":" in name.rpartition("/")[2] else f"{name}:latest" for name in names})
    )


@lru_cache(maxsize=256)
def _as_set(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(name.removeprefix(prefix) for name in names for prefix in ("", *_DEFAULT_REGISTRY))
