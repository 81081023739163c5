"""Tests `drover lab up --real-nodes` as a user runs it, and what remains on the host when it is killed."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from drover.lab.folder import LabFolder
from drover.lab.real import model_server
from drover.lab.real.prerequisites import program_path
from drover.lab.runtime.record import SupervisorRecord
from drover.lab.waiting import until
from tests.support.processes.commands import run
from tests.support.processes.lab_command import environment, lab

DROVER = (sys.executable, "-m", "starters.cli")
# The kubelet and kube-proxy set these on a machine of their own.
SETTINGS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
    "kernel/hostname",
    "net/ipv4/ip_forward",
    "net/ipv4/ip_local_port_range",
    "net/ipv4/conf/all/route_localnet",
)


async def state_of_host(directory):
    commands = (("ip", "-brief", "address"), ("ip", "-4", "route", "show", "table", "all"), ("iptables", "-S"))
    state = {
        words: (await run(program_path(words[0]), *words[1:], env=environment(), status=0)).stdout for words in commands
    }
    return state | files_of_host(directory)


def files_of_host(directory):
    """Other programs mount things too, so only the mounts that a lab could have made are compared."""
    ours = (str(directory).replace(" ", r"\040"), "resolv.conf", "cgroup", "/proc/sys")
    mounts = [line for line in Path("/proc/self/mounts").read_text().splitlines() if any(map(line.__contains__, ours))]
    return {"mounts": mounts} | {name: Path("/proc/sys", name).read_text() for name in SETTINGS}


async def test_a_lab_with_both_kinds_of_node_changes_nothing_on_the_host_and_leaves_nothing_when_killed(tmp_path):
    directory = tmp_path / "a folder whose name is too long for the path of a Unix socket in it"
    before = await state_of_host(directory)
    try:
        started = await lab("up", directory, "--nodes", "1", "--real-nodes", "1", "--no-server", "--cloud", "gcp")
        assert "with 1 simulated node and 1 real node" in started.output
        (manifest := tmp_path / "pod.json").write_text(json.dumps(model_server.pod("llm")))
        script = """kubectl create -f "$0" && kubectl wait --for=condition=Ready --timeout=120s pod/llm &&
            kubectl exec llm -- hostname && curl -s "$(kubectl get pod llm -o jsonpath={.status.podIP}):8000/short" """
        assert (await lab("run", directory, "sh", "-c", script, manifest)).output.endswith("llm done")
        assert (await lab("run", directory, "--node", "real-0", "hostname")).output == "real-0"
        assert "not a real node" in (await lab("run", directory, "--node", "gpu-0", "true", status=2)).output
        assert "not an OCI or Docker image" in (await lab("load", directory, manifest, status=2)).output
        record = SupervisorRecord.read(LabFolder.under(directory))
        for node in ("gpu-0", "real-0"):
            checked = await run(*DROVER, "check", node, env=record.lab.environment(), status=0)
            assert "pci-gpus healthy" in checked.output
        assert await state_of_host(directory) == before

        supervisor = record.supervisor.find()
        processes, cgroups = supervisor.children(recursive=True), record.lab.real.cgroups
        assert cgroups
        assert all((cgroup / "real-0").exists() for cgroup in cgroups)
        supervisor.kill()

        await until(lambda: not any(map(is_alive, processes)), "every process of the lab to end")
        assert not any(cgroup.exists() for cgroup in cgroups)
        assert await state_of_host(directory) == before
    finally:
        await lab("down", directory)
    assert not LabFolder.under(directory).data.exists()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
