"""Tests completion in real shells and the real kubectl, using the programs that an install puts on the PATH."""

import asyncio
import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from drover.lab.runtime.control_plane import write_kubeconfig
from starters.cli import app
from tests.support.groups import manifest, on_node
from tests.support.operations import start
from tests.support.processes.commands import run
from tests.support.servers.relay import relaying

NODES = ["gpu-0", "gpu-1", "gpu-2", "gpu-3"]
# Each takes the line as $LINE, and prints what Tab would offer.
SHELLS = {
    "bash": """
        source <(drover --show-completion; true)
        read -ra COMP_WORDS <<<"$LINE"; [[ $LINE == *" " ]] && COMP_WORDS+=("")
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p drover | cut -d" " -f5) drover; printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "fish": "drover --show-completion | source; complete --do-complete $LINE",
    "zsh": """
        compdef() { completer=$1 }; _arguments() { print -l ${(Q)${(z)${${1#*\\(\\(}%\\)\\)}}} }; _files() { }
        eval "$(drover --show-completion; true)"
        words=("${(@s: :)LINE}"); CURRENT=$#words; $completer
    """,
}


@pytest.fixture
def installed(fleet, tmp_path):
    """Return an environment that has this checkout's scripts, as pip writes them."""
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    for name, entry in project["scripts"].items():
        module, function = entry.split(":")
        (tmp_path / name).write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
        (tmp_path / name).chmod(0o755)
    return fleet.environment(HOME=str(tmp_path), PATH=f"{tmp_path}{os.pathsep}{fleet.environment()['PATH']}")


async def offered(shell, line, env):
    outcome = await run(shell, "-c", SHELLS[shell], env=env | {"LINE": line}, status=0)
    assert not outcome.stderr
    return [output_line.partition("\t")[0] for output_line in outcome.stdout.splitlines() if output_line]


@pytest.mark.parametrize("shell", SHELLS)
async def test_a_shell_completes_the_names_of_nodes(installed, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    assert await offered(shell, "drover drain gpu-2 gp", installed) == ["gpu-0", "gpu-1", "gpu-3"]


async def test_kubectl_runs_drover_and_completes_it(fleet, installed):
    async def kubectl(*words, status=0, **more):
        return await run(fleet.lab.kubectl, *words, env=installed | more, status=status)

    async def completes(*words, **more):
        *lines, directive = (await kubectl("__complete", "drover", *words, **more)).stdout.splitlines()
        return [line.partition("\t")[0] for line in lines], directive

    await fleet.create(manifest("h100", on_node("gpu-0")))
    for node, id in (("gpu-1", "pause-me"), ("gpu-2", "$(never offered)")):
        await start(fleet, "PauseNode", node, id=id, require_approval=True)
    await fleet.until(
        lambda: fleet.temporal.count_workflows("ExecutionStatus = 'Running' AND WorkflowType = 'PauseNode'"),
        lambda it: it.count == 2,
    )
    async with relaying() as silent:
        away = write_kubeconfig(
            Path(installed["HOME"]) / "away", {"server": f"https://{silent.address}"}, {"token": "x"}
        )
        listed, wrong, *answers = await asyncio.gather(
            kubectl("drover", "nodes", "--json"),
            kubectl("drover", "--install-completion", status=2),
            completes("hist"),
            completes("history", ""),
            completes("scale", "h"),
            completes("approve", ""),
            completes("drain", "--allow", "no-room,bare"),
            completes("history", "", KUBECONFIG=str(away)),
        )
    assert [node["node"] for node in listed.json["nodes"]] == NODES
    assert "Usage: kubectl drover" in wrong.output
    words = [["history"], NODES, ["h100"], ["pause-me"], ["no-room,bare-pods"]]
    assert answers == [*((word, ":4") for word in words), ([], ":0")]


def test_every_argument_that_names_a_node_or_a_group_completes():
    def parameters(command):
        yield from ((command.name, parameter) for parameter in command.params)
        for inner in getattr(command, "commands", {}).values():
            yield from parameters(inner)

    named = [pair for pair in parameters(typer.main.get_command(app)) if pair[1].metavar in ("NODE", "GROUP", "ID")]
    assert len(named) > 20
    lacking = [f"{command} {parameter.name}" for command, parameter in named if not parameter._custom_shell_complete]
    assert not lacking, "Give each `autocompletion=`, from starters/_support/completion.py."
