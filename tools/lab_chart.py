"""`python -m tools.lab_chart`: builds the image, and installs the chart on the real nodes of a running lab."""

import asyncio
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
import yaml

from drover.kube.client import Json
from drover.lab.access import Lab
from drover.lab.kube.cluster import LabCluster
from drover.lab.real import layout
from drover.lab.runtime.background import require_lab
from drover.model.common.enums import Cloud
from drover.model.common.errors import Code, DroverError
from drover.servers.programs import ProgramBundle, find_programs
from drover.settings import DEFAULT_NAMESPACE
from starters._support.run import run
from starters.lab import Directory
from tools.image.build import REPOSITORY, ROOT, build_image

CHART = ROOT / "deploy" / "chart"
HELM = ProgramBundle("helm", ("kubernetes-helm 4.*",), ("helm",))
RELEASE = "drover"
_SECRET = "lab"
_MOUNTED = f"/run/drover/secrets/{_SECRET}"


async def install_chart(lab: Lab, more_values: Sequence[Path] = ()) -> str:
    """Install or upgrade the chart from the current source, and return Helm's notes once every pod is Ready."""
    real, settings = lab.require_real(), yaml.safe_load(lab.folder.settings.read_text())
    if settings["default_account"] != Cloud.AWS:
        cause = f"This lab's nodes are on {settings['default_account']}, and pods can use only its emulated AWS."
        raise DroverError(Code.BAD_INPUT, cause, "Stop it, and start it again without --cloud.")
    archive = lab.folder.data / "drover-image.tar"
    try:
        tag = await asyncio.to_thread(build_image, archive)
        if not (loaded := archive.with_name(f"drover-image-{tag}.loaded")).exists():
            await real.load_image(archive)
            loaded.touch()
    finally:
        archive.unlink(missing_ok=True)
    async with lab.admin() as kube:
        await LabCluster(kube, DEFAULT_NAMESPACE).create(_secret(lab, settings))
    await real.run_agents(False)  # The DaemonSet needs their port.
    return await _upgrade(lab, await _values(lab, settings, tag), more_values)


def _secret(lab: Lab, settings: Json) -> Json:
    """Return a Secret with the lab's own tokens, so that the tokens which `drover lab env` sets are accepted."""
    files = {
        "tokens.yaml": settings["server"]["sign_in"]["tokens_file"],
        "aws-credentials": settings["accounts"][Cloud.AWS]["credentials_file"],
        "aws.crt": lab.folder.data / f"{Cloud.AWS}.crt",
    }
    data = {key: Path(file).read_text() for key, file in files.items()} | {"alerts": lab.alert_token}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": _SECRET}, "stringData": data}


async def _values(lab: Lab, settings: Json, tag: str) -> Json:
    real, on_real_nodes = lab.require_real(), {"nodeSelector": {layout.LABEL: "true"}}
    account = settings["accounts"][Cloud.AWS] | {
        "endpoint": f"https://{await real.expose(lab.cloud_tls_ports[Cloud.AWS])}",
        "credentials_file": f"{_MOUNTED}/aws-credentials",
    }
    trust = {"name": "AWS_CA_BUNDLE", "value": f"{_MOUNTED}/aws.crt"}
    return {
        "image": {"repository": REPOSITORY, "tag": tag, "pullPolicy": "Never"},
        "temporal": {"address": f"{layout.ROUTER}:{urlsplit(f'//{lab.temporal_address}').port}"},
        "tokensSecret": _SECRET,
        "settings": {
            "accounts": {Cloud.AWS: account},
            "automation": settings["automation"],
            "health": {"agent": False, "groups": {layout.GROUP: {"agent": True}}},
            "ui_url": settings["ui_url"],
        },
        "worker": {**on_real_nodes, "secrets": [_SECRET], "env": [trust]},
        "server": {**on_real_nodes, "signIn": {"tokensSecret": _SECRET}},
        "agent": on_real_nodes,
    }


async def _upgrade(lab: Lab, values: Json, more_values: Sequence[Path]) -> str:
    """Run Helm. The lab already has the CRD, a PriorityClass and the cutover's policy, so Helm takes those over."""
    command: list[str | Path] = [
        await find_programs(HELM) / "helm",
        "upgrade",
        "--install",
        RELEASE,
        CHART,
        "-n",
        DEFAULT_NAMESPACE,
    ]
    command += ["--take-ownership", "--force-conflicts", "--wait", "--values=-"]
    command += [f"--values={file}" for file in more_values]
    done = await asyncio.to_thread(
        lambda: subprocess.run(command, input=json.dumps(values), env=lab.environment(), capture_output=True, text=True)
    )
    if done.returncode:
        hint = f"`kubectl -n {DEFAULT_NAMESPACE} get pods` shows any pod that did not start."
        errors = [line for line in done.stderr.splitlines() if not line.startswith("level=INFO")]
        raise DroverError(Code.LAB_FAILED, f"Helm failed: {' '.join(errors)}", hint)
    return done.stdout


def main(
    directory: Directory = None,
    values: Annotated[
        list[Path] | None, typer.Option(exists=True, dir_okay=False, help="A file of your own values for the chart.")
    ] = None,
) -> None:
    """Build Drover's image, and install or upgrade the chart on the lab's real nodes."""
    lab = require_lab(directory)
    typer.echo("Building the image and installing the chart. The first time takes a few minutes.", err=True)
    typer.echo(asyncio.run(install_chart(lab, values or ())))


if __name__ == "__main__":
    run(main, "python -m tools.lab_chart")
