import re
import sys
from contextlib import suppress

import psutil

from drover.servers.process import clean_environment
from tests.support.processes.commands import run


def cells(output, label):
    [line] = [line for line in output.splitlines() if line.startswith(f"{label}  ")]
    return re.split(r"\s{2,}", line.strip())[1:]


def outages(output, label):
    return [float(cell.removesuffix(" s")) for cell in cells(output, label)]


def processes_in(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(str(folder)):
                found.append(process)
    return found


async def test_the_demo_repairs_a_node_through_a_killed_worker_beats_kubectl_and_leaves_nothing_behind(tmp_path):
    env = clean_environment() | {"TMPDIR": str(tmp_path)}

    demo = await run(sys.executable, "-m", "starters.cli", "demo", env=env, cwd=tmp_path, status=0)

    story = ["xid-79", "alert: Xid 79", "gpu-0 is cordoned for repair", "/workflows/recall-gpu-0"]
    story += ["kill -KILL", "gpu-0 is empty", "asks the cloud to reboot", "has booted", "back in production"]
    assert re.search(".*".join(map(re.escape, story)), demo.output), demo.stdout
    assert re.search("gpu-0 is cordoned for repair.*batch has lost its GPU.*back in production", demo.output), (
        demo.stdout
    )
    assert cells(demo.stdout, "Node drained") == ["yes", "no: llm stays", "yes"]
    drover, with_budget, without_budget = outages(demo.stdout, "Model server outage")
    assert drover == with_budget == 0 < without_budget
    assert all(outages(demo.stdout, "StatefulSet outage"))
    assert re.fullmatch(r"runs on gpu-[123],failed,failed", ",".join(cells(demo.stdout, "Job")))
    assert "No invariant was broken" in demo.stdout
    assert "\x1b" not in demo.stdout
    assert not list(tmp_path.iterdir())
    assert not processes_in(tmp_path)
