"""Tests `drover lab` by running it as a user would."""

import shutil
import signal
import sys

import psutil
import pytest

from drover.lab.folder import LabFolder
from drover.lab.runtime.record import ProcessId, SupervisorRecord
from drover.lab.waiting import until
from drover.servers.process import running_process
from drover.servers.programs import KUBERNETES, TEMPORAL, find_programs
from tests.support.clients.alert_senders import AlertSender
from tests.support.processes.commands import Command, run
from tests.support.processes.lab_command import LAB, environment, lab, processes_of

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a child's life to its parent's")


async def forked_lab(verb, directory, *words, status=0):
    """Run a command that starts no lab in a fork, which saves the second that its imports take."""
    words = (verb, "--dir", directory, *words)
    command = await Command.start_module("starters.lab", *words, env=environment(), cwd=directory.parent)
    return await command.finished(status)


@pytest.fixture
async def directory(tmp_path):
    directory = tmp_path / "my lab's files"
    yield directory
    await forked_lab("down", directory)


async def test_a_user_brings_a_lab_up_uses_it_and_takes_it_down(directory):
    directory.mkdir()
    (directory / "notes.txt").write_text("mine")
    assert "up, with 2 nodes" in (await lab("up", directory, "--nodes", "2", "--no-worker")).output
    assert "already running" in (await lab("up", directory)).output

    exports = (await lab("env", directory)).stdout
    script = f'{exports}\nkubectl get nodes -o name && temporal operator cluster health && cat "$DROVER_CONFIG"'
    used = await run("sh", "-c", script, env=environment(KUBECACHEDIR=str(directory / "cache")), status=0)
    assert used.output.startswith("node/gpu-0 node/gpu-1 SERVING accounts:")
    assert "ui_url: http://127.0.0.1:" in used.output
    said = dict(line.removeprefix("export ").split("=", 1) for line in exports.splitlines())
    async with AlertSender.to(said["DROVER_URL"], said["DROVER_ALERT_TOKEN"]) as sender:
        assert (await sender.post("generic", {"node": "gpu-0"})).status == 200
    assert "There is no power-off" in (await forked_lab("cloud", directory, "power-off", status=2)).output
    assert "xid-79" in (await forked_lab("fault", directory, "gpu-0", "xid-97", status=2)).output
    assert "--real-nodes" in (await forked_lab("run", directory, "true", status=2)).output
    sockets = [found for process in processes_of(directory) for found in process.net_connections()]
    assert {end.ip for found in sockets for end in (found.laddr, found.raddr) if end} == {"127.0.0.1"}

    assert "down" in (await lab("down", directory)).output
    assert processes_of(directory) == []
    assert (directory / "notes.txt").read_text() == "mine"
    assert not LabFolder.under(directory).data.exists()
    assert "No lab was running" in (await lab("down", directory)).output
    assert "drover lab up" in (await forked_lab("env", directory, status=1)).output


async def test_a_failed_start_names_the_cause_and_leaves_no_process(directory, tmp_path):
    programs = tmp_path / "programs"
    programs.mkdir()
    for bundle in (KUBERNETES, TEMPORAL):
        for name in set(bundle.programs) - {"kube-scheduler"}:
            (programs / name).symlink_to(await find_programs(bundle) / name)
    (programs / "kube-scheduler").write_text("#!/bin/sh\necho 'no such flag' >&2\nexit 7\n")
    (programs / "kube-scheduler").chmod(0o755)

    failed = await lab("up", directory, status=1, DROVER_SERVERS_DIR=str(programs))

    assert "kube-scheduler exited with status 7" in failed.output
    assert "no such flag" in failed.output
    assert "Traceback" not in failed.output
    assert processes_of(directory) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
async def test_an_interrupted_start_leaves_no_process(directory, how):
    starting = await Command.start(*LAB, "up", "--dir", directory, env=environment())
    await until((LabFolder.under(directory).logs / "kube-apiserver.log").exists, "the API server's log", timeout=200)
    starting.signal(how)
    await starting.finished()
    await until(lambda: not processes_of(directory), "the lab's processes to end")


@linux_only
async def test_a_lab_whose_supervisor_is_killed_leaves_no_process(directory):
    await lab("up", directory, "--nodes", "0", "--no-worker", "--no-server")
    SupervisorRecord.read(LabFolder.under(directory)).supervisor.find().kill()
    await until(lambda: not processes_of(directory), "the lab's processes to end")
    await forked_lab("env", directory, status=1)


async def test_down_does_not_kill_an_unrelated_process_that_has_the_old_pid_of_the_lab(directory, tmp_path):
    folder = LabFolder.under(directory)
    folder.data.mkdir(parents=True)
    async with running_process("stranger", [shutil.which("sleep"), "600"], tmp_path / "stranger.log") as stranger:
        earlier = ProcessId(pid=stranger.pid, started=ProcessId.of(psutil.Process(stranger.pid)).started - 60)
        SupervisorRecord(supervisor=earlier, children=[earlier]).write(folder)
        assert "No lab was running" in (await forked_lab("down", directory)).output
        assert stranger.running


BAD_OPTIONS = ("--nodes -1", "--pod-start nan", "--real-nodes 17", "--fleet big", "--nodes 21 --fleet mixed")


@pytest.mark.parametrize("words", [line.split() for line in (*BAD_OPTIONS, "--cloud gcp --fleet mixed")], ids=" ".join)
async def test_a_bad_option_is_named_and_nothing_is_made(directory, words):
    assert words[0] in (await forked_lab("up", directory, *words, status=2)).output
    assert not directory.exists()


async def test_a_folder_of_the_labs_name_that_no_lab_made_is_left_alone(directory):
    theirs = LabFolder.under(directory).data / "results.csv"
    theirs.parent.mkdir(parents=True)
    theirs.touch()
    assert "no lab made" in (await forked_lab("up", directory, status=2)).output
    await forked_lab("down", directory)
    assert theirs.exists()
