"""Lists a pod's containers, and normalises image names: pods use short names, and runtimes report full ones."""

from functools import lru_cache

from drover.kube.client import Json

_DEFAULT_REGISTRY = ("docker.io/library/", "docker.io/")


def containers_of(pod_spec: Json) -> tuple[Json, ...]:
    return (*pod_spec["containers"], *(pod_spec.get("initContainers") or ()))


def pod_images(spec: Json) -> tuple[str, ...]:
    pulled = (container for container in containers_of(spec) if container.get("imagePullPolicy") != "Never")
    return _with_tags(tuple(container.get("image", "") for container in pulled))


def node_images(status: Json) -> frozenset[str]:
    return _as_set(tuple(name for image in status.get("images") or () for name in image.get("names") or ()))


@lru_cache(maxsize=1024)
def _with_tags(names: tuple[str, ...]) -> tuple[str, ...]:
    """Add `:latest` to untagged names. The cache lets all pods of one template share the result."""
    tagged = {name if "@" in name or ":" in name.rpartition("/")[2] else f"{name}:latest" for name in names}
    return tuple(sorted(tagged))


@lru_cache(maxsize=256)
def _as_set(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(name.removeprefix(prefix) for name in names for prefix in ("", *_DEFAULT_REGISTRY))
