"""Builds the Dockerfile into an archive that containerd, Docker and Podman can load."""

from pathlib import Path

from tools.image.base import ensure_base_image
from tools.image.builder import exclusive_builder
from tools.image.package_sources import build_mounts

ROOT = Path(__file__).parents[2]
REPOSITORY = "localhost/gpu-drover"


def build_image(archive: Path) -> str:
    """Write the image to `archive` and return its tag, which changes whenever the image does.

    buildah runs every time, and decides from the files' contents which layers it can take from its cache.
    """
    with exclusive_builder() as builder:
        ensure_base_image(builder)
        id_file = builder.scratch / "id"
        volumes = [f"--volume={source}:{target}:ro" for target, source in build_mounts(builder.scratch).items()]
        options = ("--layers", "--pull-never", "--isolation=chroot", f"--iidfile={id_file}", f"--tag={REPOSITORY}")
        # buildah 1.28 skips a stage that only an argument's default names.
        builder.buildah("build", *options, "--build-arg=PLUGIN=none", *volumes, ROOT)
        tag = id_file.read_text().removeprefix("sha256:")[:12]
        archive.unlink(missing_ok=True)
        builder.buildah("push", "--disable-compression", REPOSITORY, f"docker-archive:{archive}:{REPOSITORY}:{tag}")
        builder.buildah("rmi", "--prune")
    return tag
