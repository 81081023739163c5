"""Validates and copies an image archive that a user supplies."""

import json
import shutil
import tarfile
from pathlib import Path

from drover.model.common.errors import Code, DroverError

_WAY_OUT = "Give an uncompressed archive of a tagged image, as `docker save NAME:TAG` writes it."
_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")


def copy_image_archive(archive: Path, copy: Path) -> list[str]:
    """Copy the archive, and return the names of the images in it."""
    try:
        with tarfile.open(archive, "r:") as opened:
            names = _image_names(opened)
        if names:
            shutil.copyfile(archive, copy)
    except OSError as error:
        raise DroverError(Code.BAD_INPUT, f"Cannot read {archive}: {error.strerror}.", _WAY_OUT) from None
    except (tarfile.TarError, LookupError, TypeError, ValueError, AttributeError):
        raise DroverError(Code.BAD_INPUT, f"{archive} is not an OCI or Docker image archive.", _WAY_OUT) from None
    if not names:
        raise DroverError(Code.BAD_INPUT, f"No image in {archive} has a name, so no pod could use it.", _WAY_OUT)
    return names


def _image_names(archive: tarfile.TarFile) -> list[str]:
    members = {Path(member.name): member for member in archive}
    is_docker = Path("manifest.json") in members
    listing = archive.extractfile(members[Path("manifest.json" if is_docker else "index.json")])
    content = json.loads(listing.read() if listing else b"")
    if is_docker:
        return [tag for image in content for tag in image.get("RepoTags") or []]
    annotations = (image.get("annotations", {}) for image in content["manifests"])
    names = (next(filter(None, map(found.get, _NAME_ANNOTATIONS)), "") for found in annotations)
    return [name for name in names if "/" in name]  # a bare tag names no repository
