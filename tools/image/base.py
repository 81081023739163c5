"""A stand-in for the Dockerfile's base image, made from the packages of this machine's Debian release."""

import platform
from hashlib import sha256

from tools.image.builder import ImageBuilder
from tools.image.package_sources import apt_download_settings, apt_source_files

BASE = "docker.io/library/python:3.11-slim"
_PACKAGES = ("ca-certificates", "netbase", "tzdata", "python3", "python3-pip", "python3-venv")
_LEFT_OUT = ("/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*")
# The original has `python` and `pip` in /usr/local/bin, and no bytecode. Files that name this machine or its package
# sources are also removed.
_FINISH = (
    'ln -s /usr/bin/python3 "$1/usr/local/bin/python"',
    'ln -s /usr/bin/pip3 "$1/usr/local/bin/pip"',
    'find "$1/usr" -name __pycache__ -prune -exec rm -r {} +',
    'cd "$1/etc" && rm -f apt/sources.list apt/sources.list.d/* apt/apt.conf.d/99mmdebstrap hostname resolv.conf',
)
_ENVIRONMENT = ("PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8")


def ensure_base_image(builder: ImageBuilder) -> None:
    """Store the stand-in under the original's name in the builder's storage. It is built once for each recipe."""
    recipe = [
        *("--mode=root", "--variant=apt", f"--include={','.join(_PACKAGES)}", "--dpkgopt=force-unsafe-io"),
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in _LEFT_OUT),
        *(f"--customize-hook={command}" for command in _FINISH),
        platform.freedesktop_os_release()["VERSION_CODENAME"],
    ]
    label = f"recipe={sha256(repr((recipe, _ENVIRONMENT)).encode()).hexdigest()}"
    if builder.buildah_output("images", "--quiet", f"--filter=label={label}", f"--filter=reference={BASE}"):
        return
    settings, files = builder.scratch / "apt.conf", builder.scratch / "base.tar"
    settings.write_text(apt_download_settings())
    builder.run("mmdebstrap", f"--aptopt={settings}", *recipe, files, *apt_source_files())
    container = builder.buildah_output("from", "scratch")
    builder.buildah("add", container, files, "/")
    builder.buildah("config", f"--label={label}", *(f"--env={variable}" for variable in _ENVIRONMENT), container)
    builder.buildah("commit", "--rm", container, BASE)
