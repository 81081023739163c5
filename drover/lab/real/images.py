"""Builds the stub NVML and the images that every real node has. No registry is involved."""

import asyncio
import io
import json
import platform
import tarfile
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from drover.kube.client import Json
from drover.lab.real.layout import RealFolder
from drover.lab.real.prerequisites import program_path
from drover.lab.real.shell import run_command

Image = tuple[Json, list[bytes]]  # its configuration and its layers

PAUSE = "registry.k8s.io/pause:3.10"  # the name that Drover's placeholders use by default
BUSYBOX = "lab.invalid/busybox:1"
MODEL_SERVER = "lab.invalid/model-server:1"  # it has busybox too
STUB_NVML_SOURCE = Path(__file__).with_name("c") / "nvml_stub.c"
_SOURCES = STUB_NVML_SOURCE.parent


async def build(folder: RealFolder) -> None:
    folder.images.mkdir(parents=True)
    applets, pause, server, _ = await asyncio.gather(
        run_command("busybox", "--list"),
        _compile("pause", folder),
        _compile("model_server", folder),
        run_command("gcc", "-shared", "-fPIC", "-o", folder.stub_nvml, STUB_NVML_SOURCE),
    )
    links = {f"bin/{applet}": "busybox" for applet in applets.split() if applet != "busybox"}
    busybox = tar_of({"bin": None, "tmp": None, "bin/busybox": Path(program_path("busybox")), **links})
    images: dict[str, Image] = {
        PAUSE: ({"Entrypoint": ["/pause"], "User": "65535:65535"}, [tar_of({"pause": pause})]),
        BUSYBOX: ({"Cmd": ["sh"]}, [busybox]),
        MODEL_SERVER: ({"Cmd": ["/model-server"]}, [busybox, tar_of({"model-server": server})]),
    }
    (folder.images / "0-built-in.tar").write_bytes(archive_of(images))


def archive_of(images: Mapping[str, Image]) -> bytes:
    """Return a Docker archive of the images, which are keyed by name."""
    files: dict[str, bytes] = {}
    manifest = []
    for name, (config, layers) in images.items():
        description = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine()),
            "os": "linux",
            "config": {"Env": ["PATH=/bin"], **config},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{_digest(layer)}" for layer in layers]},
        }
        encoded = json.dumps(description).encode()
        files |= {_digest(content): content for content in (encoded, *layers)}
        manifest.append({"Config": _digest(encoded), "RepoTags": [name], "Layers": list(map(_digest, layers))})
    return tar_of({**files, "manifest.json": json.dumps(manifest).encode()})


async def _compile(name: str, folder: RealFolder) -> Path:
    await run_command("gcc", "-O1", "-static", "-pthread", "-s", "-o", folder.path / name, _SOURCES / f"{name}.c")
    return folder.path / name


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()


def tar_of(entries: Mapping[str, Path | bytes | str | None]) -> bytes:
    """Return a tar archive. A string entry is a symlink's target, and None is a world-writable folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, source in entries.items():
            member, content = tarfile.TarInfo(name), b""
            if source is None:
                member.type, member.mode = tarfile.DIRTYPE, 0o1777
            elif isinstance(source, str):
                member.type, member.linkname = tarfile.SYMTYPE, source
            else:
                content = source.read_bytes() if isinstance(source, Path) else source
                member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
