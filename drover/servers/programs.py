"""Finds the servers' programs: in the user's own folder, in the per-user cache, or else on conda-forge."""

import asyncio
import os
import platform
import shutil
import sys
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from filelock import AsyncFileLock
from platformdirs import user_cache_path

from drover.model.common.errors import Code, DroverError

SERVERS_DIR_VARIABLE = "DROVER_SERVERS_DIR"
# By default Go collects garbage whenever its heap has doubled, which wastes much CPU time on heaps this small.
GO_GC_ENV = {"GOGC": "300"}
_CHANNEL = "conda-forge"
_COMPLETE = ".complete"


@dataclass(frozen=True)
class ProgramBundle:
    """Programs that are fetched together."""

    name: str
    packages: tuple[str, ...]
    programs: tuple[str, ...]

    @property
    def prefix(self) -> Path:
        """The install directory. Each version has its own, so an upgrade never changes a running lab's programs."""
        digest = sha256(repr((sys.platform, platform.machine(), self.packages)).encode()).hexdigest()[:10]
        return user_cache_path("gpu-drover") / "servers" / f"{self.name}-{digest}"


TEMPORAL = ProgramBundle("temporal", ("temporalio-cli 1.7.*",), ("temporal",))
KUBERNETES = ProgramBundle(
    "kubernetes",
    ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd 3.4.*"),
    ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"),
)
NODE = ProgramBundle("node", ("kubernetes-node 1.34.*", "coredns >=1.8.4"), ("kubelet", "kube-proxy", "coredns"))


def needs_download(bundle: ProgramBundle) -> bool:
    return not os.environ.get(SERVERS_DIR_VARIABLE) and _missing_from_cache(bundle)


async def find_programs(bundle: ProgramBundle) -> Path:
    """Return the directory that holds the bundle's programs, downloading them first if necessary."""
    if configured := os.environ.get(SERVERS_DIR_VARIABLE):
        return _user_folder(configured, bundle)
    if _missing_from_cache(bundle):
        try:
            bundle.prefix.parent.mkdir(parents=True, exist_ok=True)
            async with AsyncFileLock(f"{bundle.prefix}.lock"):
                if _missing_from_cache(bundle):  # whoever held the lock may have fetched it
                    await _fetch(bundle)
        except Exception as error:  # rattler's errors share no base class
            raise _unavailable(bundle, str(error).strip() or type(error).__name__) from error
    return bundle.prefix / "bin"


def _user_folder(path: str, bundle: ProgramBundle) -> Path:
    folder = Path(path).expanduser().absolute()
    if missing := _missing(folder, bundle):
        cause = f"{SERVERS_DIR_VARIABLE} is {folder}, which has no {', '.join(missing)}."
        raise DroverError(Code.SERVERS_UNAVAILABLE, cause, "Put them there, or unset it to have them downloaded.")
    return folder


def _missing(folder: Path, bundle: ProgramBundle) -> list[str]:
    return [program for program in bundle.programs if not shutil.which(program, path=folder)]


def _missing_from_cache(bundle: ProgramBundle) -> bool:
    return not (bundle.prefix / _COMPLETE).exists() or bool(_missing(bundle.prefix / "bin", bundle))


async def _fetch(bundle: ProgramBundle) -> None:
    """Install in place, because conda packages may embed their prefix. A marker file records that it finished."""
    from rattler import Gateway, VirtualPackage, install, solve

    downloads = bundle.prefix.with_suffix(".downloads")
    for leftover in (bundle.prefix, downloads):
        await asyncio.to_thread(shutil.rmtree, leftover, ignore_errors=True)
    records = await solve(
        [_CHANNEL],
        list(bundle.packages),
        gateway=Gateway(cache_dir=downloads / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, bundle.prefix, cache_dir=downloads / "packages", show_progress=False)
    await asyncio.to_thread(shutil.rmtree, downloads, ignore_errors=True)
    if missing := _missing(bundle.prefix / "bin", bundle):
        raise FileNotFoundError(f"its packages have no {', '.join(missing)}")
    (bundle.prefix / _COMPLETE).touch()


def _unavailable(bundle: ProgramBundle, why: str) -> DroverError:
    cause = (
        f"{', '.join(bundle.packages)} cannot be fetched from {_CHANNEL} "
        f"for {sys.platform} on {platform.machine()}: {why[:600].rstrip('.')}."
    )
    way_out = f"Try again, or set {SERVERS_DIR_VARIABLE} to a folder that holds {', '.join(bundle.programs)}."
    return DroverError(Code.SERVERS_UNAVAILABLE, cause, way_out)
