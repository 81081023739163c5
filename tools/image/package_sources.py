"""Lends a build this machine's settings for apt and pip. They are mounted, so none of them ends up in the image."""

import ast
import configparser
import shutil
import ssl
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

_APT = Path("/etc/apt")
_KEYRINGS = Path("/usr/share/keyrings")
_AUTHORITIES_IN_BUILD = Path("/run/authorities.crt")
_PIP_LOCATIONS = ("index-url", "extra-index-url", "find-links")
_PIP_CERTIFICATES = ("cert", "client-cert")
_PIP_OPTIONS = (*_PIP_LOCATIONS, *_PIP_CERTIFICATES, "no-index", "trusted-host", "proxy", "timeout", "default-timeout")
# In pip's order: a later section overrides an earlier one.
_PIP_SECTIONS = ("global", "install", ":env:")


def apt_source_files() -> list[Path]:
    parts = _APT / "sources.list.d"
    files = [_APT / "sources.list", *sorted(parts.glob("*.list")), *sorted(parts.glob("*.sources"))]
    return [file for file in files if file.is_file() and file.stat().st_size]


def apt_download_settings() -> str:
    """Return apt's download settings, such as proxies.

    Its other settings would run hooks that only this machine has.
    """
    return subprocess.check_output(["apt-config", "dump", "--no-empty", "Acquire"], text=True)


def pip_download_settings(listing: str) -> dict[str, str]:
    """Pick the options that say where packages come from out of what `pip config list` printed."""
    listed = dict(line.split("=", 1) for line in listing.splitlines())
    return {
        option: ast.literal_eval(listed[f"{section}.{option}"])
        for section in _PIP_SECTIONS
        for option in _PIP_OPTIONS
        if f"{section}.{option}" in listed
    }


def build_mounts(scratch: Path) -> dict[Path, Path]:
    """Write the settings into `scratch`, and return the local path to mount on each path in the build."""
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    return _apt_mounts(scratch / "apt") | pip_mounts(pip_download_settings(listing), scratch / "pip.conf")


def _apt_mounts(copy: Path) -> dict[Path, Path]:
    shutil.copytree(_APT, copy, ignore=shutil.ignore_patterns("apt.conf", "apt.conf.d"), ignore_dangling_symlinks=True)
    mounts, settings = {_APT: copy, _KEYRINGS: _KEYRINGS}, apt_download_settings()
    if authorities := ssl.get_default_verify_paths().cafile:
        mounts[_AUTHORITIES_IN_BUILD] = Path(authorities)
        settings += f'Acquire::https::CAInfo "{_AUTHORITIES_IN_BUILD}";\n'
    (copy / "apt.conf.d").mkdir()
    (copy / "apt.conf").write_text(settings + 'Dir::Cache::pkgcache "";\nDir::Cache::srcpkgcache "";\n')
    return mounts


def pip_mounts(settings: dict[str, str], file: Path) -> dict[Path, Path]:
    """Write `file` as the build's pip.conf, and return the mounts of that file and of each local path that it names."""
    # A certificate cannot keep its path, which may be one that the build writes to.
    certificates = {option: Path("/run", f"pip-{option}") for option in _PIP_CERTIFICATES if option in settings}
    mounts = {Path("/etc/pip.conf"): file} | {path: Path(settings[option]) for option, path in certificates.items()}
    for option in _PIP_LOCATIONS:
        for location in map(urlsplit, settings.get(option, "").split()):
            folder = Path(location.path)
            if option != "find-links" and len(folder.parents) > 2:
                folder = folder.parent  # An index links to files that lie beside it.
            if location.scheme in ("", "file") and folder.is_absolute() and folder.exists():
                mounts[folder] = folder
    parser = configparser.RawConfigParser()
    parser["global"] = settings | {option: str(path) for option, path in certificates.items()}
    with file.open("w") as output:
        parser.write(output)
    return mounts
