"""Simulates image pulls. A pull takes as long as the Node's annotation says, and happens once on each machine."""

import time

from drover.kube.client import Json, KubeClient
from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES

_SIZE = 20 * 10**9  # large enough for the scheduler to prefer a node that has it


class ImagePuller:
    def __init__(self, kube: KubeClient) -> None:
        self._kube = kube
        self._pulled_at: dict[tuple[str, str], float] = {}  # by node UID and image

    async def pull(self, node: Json, pod: Json) -> float:
        """Start the pod's pulls, list the images on the Node once they have arrived, and return the seconds left."""
        present = [name for image in node["status"].get("images") or () for name in image["names"]]
        containers = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
        wanted = {_with_tag(container.get("image", "")) for container in containers}
        slow = {_with_tag(image): seconds for image, seconds in lab_marks.pull_seconds(node).items()}
        missing = sorted(image for image in wanted & slow.keys() if image not in present)
        if not missing:
            return 0
        now, uid = time.time(), objects.uid(node)
        left = max(self._pulled_at.setdefault((uid, image), now + slow[image]) for image in missing) - now
        if left <= 0:
            pulled = [{"names": [image], "sizeBytes": _SIZE} for image in missing]
            metadata = {"uid": uid, "resourceVersion": str(objects.version(node))}
            patch = {"metadata": metadata, "status": {"images": [*node["status"].get("images", ()), *pulled]}}
            await self._kube.patch(f"{NODES}/{objects.name(node)}/status", patch)
        return max(0, left)


def _with_tag(image: str) -> str:
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"
