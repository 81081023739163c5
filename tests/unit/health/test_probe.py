"""Tests `drover probe` by running it as a user would, on a fake host."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from drover.health.kernel.saved_log import faults_in_file
from drover.model.health.results import HealthReport
from drover.model.health.rules import HealthThresholds
from tests.support.fakes.host import FakeHost, daemon, http

LOG = """[    1.000000] Linux version 6.8.0
[  812.000001] NVRM: Xid (PCI:0000:3b:00): 79, pid=41, name=train, GPU has fallen off the bus.
[  813.000001] NVRM: Xid (PCI:0000:5e:00): 31, pid=42, name=train, Ch 00000008
"""


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path / "host")


@pytest.fixture
def probe(environment, tmp_path):
    with daemon(http(200)) as kubelet:

        def run(*arguments, health=None, flags=(), stdin="", **limits):
            limits |= {"kubelet_url": kubelet.url, "runtime_sockets": ["/cri.sock"], "tailscale_socket": "/ts.sock"}
            (settings := tmp_path / "drover.yaml").write_text(json.dumps({"health": {"host": limits} | (health or {})}))
            environment(DROVER_CONFIG=settings)
            command = [sys.executable, *flags, "-m", "starters.probe", *map(str, arguments)]
            return subprocess.run(command, cwd=Path(__file__).parents[3], input=stdin, capture_output=True, text=True)

        yield run


def test_a_machine_with_no_gpu_passes_without_loading_kubernetes_or_temporal(probe, host):
    done = probe("--root", host.root, "--json", flags=["-X", "importtime"])
    report = HealthReport.model_validate_json(done.stdout)
    assert (done.returncode, report.boot_id) == (0, "first")
    assert {result.dimension for result in report.results} == {"gpu", "hardware", "system", "others"}
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"drover.health.runner", "kubernetes", "temporalio", "grpc"} == {"drover.health.runner"}


def test_a_failed_check_is_a_row_with_its_remedy_and_exits_1(probe, host):
    done = probe("--root", host.with_gpus().root, "--gpus", 8, "--only", "PCI-GPUS,os")
    assert done.returncode == 1
    assert done.stdout.splitlines()[1].split()[:3] == ["pci-gpus", "failed", "reboot"]
    assert "The PCI bus has 2 of 8 GPUs" in done.stdout
    assert done.stdout.endswith("1 failed, 1 healthy.\n")


def test_the_settings_give_the_limits_and_json_exits_1_too(probe, host):
    done = probe("--root", host.root, "--only", "cpu", "--json", min_cpus=96)
    assert (done.returncode, json.loads(done.stdout)["results"][0]["summary"]) == (1, "8 of 96 CPUs are online")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--only", "memroy"], "Did you mean memory?"),
        (["--only", "cpu", "--root", "no-such-folder"], "is not a folder"),
        (["--kmsg", "no-such.log"], "No such file"),
        (["--kmsg", "-", "--gpus", 0], "runs no check"),
    ],
)
def test_a_mistake_gives_an_error_message(probe, arguments, words):
    done = probe(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_the_faults_of_a_saved_log_are_classified_by_the_settings(probe, tmp_path):
    (log := tmp_path / "dmesg.log").write_text(LOG)
    done = probe("--kmsg", log, "--json", health={"xids": {31: "reset"}})
    assert done.returncode == 0
    assert [(fault["xid"], fault["sxid"], fault["pci"], fault["class"]) for fault in json.loads(done.stdout)] == [
        (79, None, "0000:3b:00", "reboot"),
        (31, None, "0000:5e:00", "reset"),
    ]


def test_a_log_on_standard_input_is_shown_as_a_table(probe):
    assert [line.split() for line in probe("--kmsg", "-", stdin=LOG).stdout.splitlines()] == [
        ["LINE", "XID", "SXID", "PCI", "CLASS"],
        ["2", "79", "-", "0000:3b:00", "reboot"],
        ["3", "31", "-", "0000:5e:00", "application"],
    ]


@pytest.mark.parametrize(("space", "end"), [("\xa0", "\n"), (" ", "\r")], ids=["no-break spaces", "carriage returns"])
def test_a_log_that_was_pasted_or_saved_oddly_reads_as_the_clean_one(tmp_path, space, end):
    lines = ["[1.0] usb 1-1: new device", "[2.0] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."]
    (tmp_path / "log").write_bytes(end.join(lines).replace(" ", space).encode())
    assert [(fault["line"], fault["xid"]) for fault in faults_in_file(tmp_path / "log", HealthThresholds())] == [
        (2, 79)
    ]
