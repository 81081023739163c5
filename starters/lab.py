"""The `drover lab` commands, which run a GPU fleet on this machine."""

import shlex
import shutil
import sysconfig
from pathlib import Path
from typing import Annotated

import typer

from starters._support.options import CLOUDS, Node

app = typer.Typer(
    help="Run a GPU fleet on this machine: real Temporal and Kubernetes, simulated or real nodes.", no_args_is_help=True
)

Directory = Annotated[
    Path | None, typer.Option("--dir", metavar="DIR", help="The directory for the lab's files. Each lab needs its own.")
]


@app.command()
def up(
    directory: Directory = None,
    nodes: Annotated[int, typer.Option(metavar="N", help="The number of simulated nodes, with 8 GPUs each.")] = 4,
    real_nodes: Annotated[int, typer.Option(metavar="N", help="Add N nodes with real kubelets. Needs root.")] = 0,
    pod_start: Annotated[float, typer.Option(metavar="SECONDS", help="How long a bound pod takes to be Ready.")] = 3,
    cloud: Annotated[str, typer.Option(metavar=CLOUDS, help="The emulated cloud that hosts the nodes.")] = "aws",
    devices: Annotated[
        str,
        typer.Option(
            metavar="KIND",
            help="How the simulated nodes offer their GPUs: nvidia, dra, dra-mig, mig, shared, gke-shared or amd. "
            "Default: nvidia.",
        ),
    ] = "",
    fleet: Annotated[
        str,
        typer.Option(
            metavar="KIND",
            help="`group` makes the group gpu. `mixed` makes no group, but five pools of --nodes nodes each: an EKS "
            "node group, a Karpenter NodePool, a Cluster API deployment, an Auto Scaling group and bare metal.",
        ),
    ] = "group",
    worker: Annotated[bool, typer.Option(help="Also run a Drover worker.")] = True,
    server: Annotated[bool, typer.Option(help="Also run `drover serve`, with its console.")] = True,
    assist_drains: Annotated[
        bool, typer.Option("--assist-drains", help="Let Drover move the pods that other tools, such as kubectl, evict.")
    ] = False,
) -> None:
    """Start a lab in the background, and return when it is ready."""
    from drover.lab.runtime.background import find_lab, start_lab
    from drover.lab.runtime.running import LabOptions
    from drover.model.common.text import pluralise

    options = LabOptions(
        nodes,
        pod_start,
        worker,
        cloud.lower(),
        server,
        real_nodes=real_nodes,
        devices=devices.lower(),
        fleet=fleet.lower(),
        assist_drains=assist_drains,
    )
    if lab := find_lab(directory):
        typer.echo("The lab is already running, and is left as it is.")
    else:
        announce_download(real_nodes=bool(real_nodes))
        lab = start_lab(directory, options)
        size = pluralise(options.simulated_nodes, "simulated node" if real_nodes else "node")
        if real_nodes:
            size += f"{' and' if worker else ','} {pluralise(real_nodes, 'real node')}"
        typer.echo(f"The lab is up, with {size}{'' if worker else ' and no worker'}.")
    show_lab_instructions(directory, lab.console_link, lab.ui_url, lab.folder.logs)


@app.command()
def env(directory: Directory = None) -> None:
    """Print the `export` lines that point drover, kubectl and temporal at the lab."""
    from drover.lab.runtime.background import require_lab

    for name, value in require_lab(directory).variables().items():
        typer.echo(f"export {name}={shlex.quote(value)}")


@app.command()
def fault(
    node: Node,
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND",
            help="The fault: xid-79, xid-48, xid-31, overheat, gpu-missing, nvml-hang, disk-full, power-off and "
            "others, or clear.",
        ),
    ],
    gpu: Annotated[
        int | None, typer.Option(metavar="N", help="The index of the faulty GPU, from 0. Default: the first.")
    ] = None,
    lasting: Annotated[bool, typer.Option("--lasting", help="Make the fault survive reboots and resets.")] = False,
    directory: Directory = None,
) -> None:
    """Inject a fault into a node's machine, or clear all its faults."""
    import asyncio

    from drover.lab.agents.fault_injection import inject_fault
    from drover.lab.runtime.background import require_lab
    from drover.model.common.requests import NodeRequest
    from starters._output.terminal import print_line

    lab, name = require_lab(directory), NodeRequest.parse(node).node

    async def inject() -> None:
        async with lab.admin() as kube:
            await inject_fault(lab, kube, name, kind.lower(), lasting=lasting, gpu=gpu)

    asyncio.run(inject())
    print_line(f"Done. `drover check {name}` shows what the agent finds, and `drover history {name}` what Drover does.")


@app.command()
def cloud(
    command: Annotated[
        str,
        typer.Argument(
            metavar="WHAT",
            help="drop-reply, throttle, out-of-stock, out-of-quota, no-gpus, never-join, clear or ledger.",
        ),
    ],
    count: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            help="How many calls or machines are affected, or how many machines are sold before a shortage.",
        ),
    ] = None,
    on: Annotated[str | None, typer.Option(metavar=CLOUDS, help="The cloud. Default: the lab's.")] = None,
    directory: Directory = None,
) -> None:
    """Make an emulated cloud misbehave, or list the actions that it has carried out (`ledger`)."""
    import asyncio
    import time

    from drover.lab.clouds.control_client import send_control_command
    from drover.lab.runtime.background import require_lab
    from starters._output.terminal import print_line, show_table

    entries = asyncio.run(send_control_command(require_lab(directory), on and on.lower(), command.lower(), count))
    if command.lower() != "ledger":
        print_line("The cloud behaves." if command.lower() == "clear" else "Done, until `drover lab cloud clear`.")
        return
    rows = [
        (time.strftime("%X", time.localtime(row["at"])), row["deed"], row["pool"], row["machine"], row["node"])
        for row in entries
    ]
    show_table(("AT", "ACTION", "POOL", "MACHINE", "NODE"), rows)


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND...", help="A program and its arguments.")],
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Run the command on this real node instead.")] = None,
    directory: Directory = None,
) -> None:
    """Run a command in the real nodes' network, from which it can reach Services and pods."""
    import os

    from drover.lab.runtime.background import require_lab

    lab = require_lab(directory)
    argv = lab.require_real().command(command, node=node)
    os.execve(argv[0], argv, lab.environment())


@app.command()
def load(
    archive: Annotated[Path, typer.Argument(metavar="ARCHIVE", help="A tar file, as `docker save` writes it.")],
    directory: Directory = None,
) -> None:
    """Load the images in an OCI or Docker archive onto every real node."""
    import asyncio

    from drover.lab.runtime.background import require_lab
    from starters._output.terminal import print_line

    names = asyncio.run(require_lab(directory).require_real().load_image(archive))
    print_line(f"The real nodes have {', '.join(names)}.")


@app.command()
def expose(
    port: Annotated[int, typer.Argument(metavar="PORT", help="A TCP port on 127.0.0.1.")], directory: Directory = None
) -> None:
    """Let pods on real nodes reach a loopback port of this machine, and print the address that they use."""
    import asyncio

    from drover.lab.runtime.background import require_lab

    typer.echo(asyncio.run(require_lab(directory).require_real().expose(port)))


@app.command("lose-temporal")
def lose_temporal(directory: Directory = None) -> None:
    """Replace Temporal's namespace with an empty one, to try `drover recover`."""
    import asyncio

    from drover.lab.runtime.background import require_lab
    from drover.lab.runtime.temporal_loss import replace_namespace
    from drover.temporal.connection import connect

    async def lose() -> None:
        await replace_namespace(await connect({"target_host": require_lab(directory).temporal_address}))

    asyncio.run(lose())
    typer.echo("Temporal has lost every workflow. `drover doctor` shows what they left.")


@app.command()
def down(directory: Directory = None) -> None:
    """Stop the lab and delete its cluster. The logs are kept."""
    from drover.lab.runtime.background import stop_lab

    typer.echo("The lab is down." if stop_lab(directory) else "No lab was running.")


def announce_download(*, real_nodes: bool = False) -> None:
    """Say so if the servers must be downloaded. First raise if real nodes are wanted and this host cannot run them."""
    from drover.lab.real.prerequisites import require_host
    from drover.servers.programs import KUBERNETES, NODE, TEMPORAL, needs_download

    if real_nodes:
        require_host()
    if needs_download(KUBERNETES) or needs_download(TEMPORAL) or (real_nodes and needs_download(NODE)):
        typer.echo("Fetching Temporal and Kubernetes from conda-forge. This happens once.", err=True)


def show_lab_instructions(directory: Path | None, console_link: str, ui_url: str, logs: Path) -> None:
    where = f" --dir {shlex.quote(str(directory))}" if directory else ""
    if not shutil.which("drover"):  # as after `make demo`
        typer.echo(f'  First        export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"')
    if console_link:
        typer.echo(f"  Console      {console_link}")
    typer.echo(f"  Temporal UI  {ui_url}")
    typer.echo(f"  Logs         {logs}")
    typer.echo(f'  Use it       eval "$(drover lab env{where})"')
    typer.echo(f"  Stop it      drover lab down{where}")


if __name__ == "__main__":
    from starters._support.run import run as run_command

    run_command(app)
