"""Checks that this machine can run real nodes, and names whatever is missing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from drover.lab.real import cgroups
from drover.model.common.errors import Code, DroverError

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CNI_FOLDERS = ("/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin")
_PACKAGES = {  # Debian's and Ubuntu's, with the programs that each gives
    "containerd": ("containerd", "containerd-shim-runc-v2", "ctr"),
    "runc": ("runc",),
    "iproute2": ("ip",),
    "iptables": ("iptables", "iptables-restore"),
    "util-linux": ("unshare", "nsenter", "findmnt"),
    "gcc": ("gcc",),
}
_SIMULATED_HINT = "Simulated nodes need none of this."


def program_path(name: str) -> str:
    """Find the program in the system's own folders, because a node sees no others."""
    return shutil.which(name, path=PATH) or name


def cni_folder() -> Path | None:
    folders = map(Path, _CNI_FOLDERS)
    return next((folder for folder in folders if (folder / "ptp").exists()), None)


def require_host() -> None:
    if sys.platform != "linux":
        raise DroverError(Code.LAB_FAILED, "Real nodes need Linux.", _SIMULATED_HINT)
    if os.geteuid() != 0:
        cause = "Real nodes need root, because they run kubelets and containers."
        raise DroverError(Code.LAB_FAILED, cause, f"Run the command as root. {_SIMULATED_HINT}")
    if missing := _missing_packages():
        cause = f"Real nodes need programs that are not installed: {', '.join(missing)}."
        raise DroverError(Code.LAB_FAILED, cause, f"On Debian or Ubuntu: apt-get install {' '.join(missing)}")
    trial = _run("unshare", "--net", "--mount", "--pid", "--fork", "true")
    if trial.returncode:
        cause = f"Real nodes need namespaces, and root is not allowed to create them here: {trial.stderr.strip()}."
        raise DroverError(Code.LAB_FAILED, cause, "In a container, run it privileged.")
    parents = cgroups.parents().values()
    if not parents or not all(os.access(parent, os.W_OK) for parent in parents):
        cause = f"Real nodes need a writable cgroup that passes on the controllers {', '.join(cgroups.NEEDED_IN_V2)}."
        way_out = "Under cgroup v2, enable them in /sys/fs/cgroup/cgroup.subtree_control."
        raise DroverError(Code.LAB_FAILED, cause, way_out)


def require_disk(folder: Path) -> None:
    """Raise unless containerd can mount overlays in the folder, which Linux forbids on another overlay or on NFS."""
    if (kind := _run("findmnt", "-no", "FSTYPE", "--target", str(folder)).stdout.strip()) in ("overlay", "nfs", "nfs4"):
        cause = f"Real nodes cannot keep their disks in {folder}, whose file system is {kind}."
        raise DroverError(Code.BAD_INPUT, cause, "Give a --dir on a local disk or a volume.")


def _missing_packages() -> list[str]:
    missing = [package for package, programs in _PACKAGES.items() if not all(map(_is_installed, programs))]
    if not cni_folder():
        missing.append("containernetworking-plugins")
    if not _is_installed("busybox") or "=>" in _run("ldd", program_path("busybox")).stdout:
        missing.append("busybox-static")
    if "gcc" in missing or not Path(_run("gcc", "-print-file-name=libc.a").stdout.strip()).is_absolute():
        missing.append("libc6-dev")
    return missing


def _is_installed(name: str) -> bool:
    return bool(shutil.which(name, path=PATH))


def _run(name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([program_path(name), *arguments], capture_output=True, text=True)
