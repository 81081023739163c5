"""Tests the commands that change nodes, with their output piped as it is in a script."""

import asyncio
import signal
import sys

import pytest

from drover.lab.manifests import workloads
from drover.servers.process import clean_environment
from tests.support.operations import assert_untouched, hold_new_pods, model_server
from tests.support.processes.commands import run
from tests.support.processes.terminal import let_children_be_interrupted


def only(outcome):
    [operation] = outcome.json["operations"]
    return operation


async def test_help_imports_none_of_the_slow_libraries():
    command = (sys.executable, "-X", "importtime", "-m", "starters.cli", "--help")
    shown = await run(*command, env=clean_environment(), status=0)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in shown.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"temporalio", "pydantic", "aiohttp", "kubernetes"}


async def test_each_command_also_runs_as_its_own_module(fleet):
    async def module(name, *words, status=0):
        return await fleet.drover(*words, "--json", module=f"starters.{name}", status=status)

    for name, holds in [("pause", ["pause"]), ("resume", []), ("drain", ["drain"])]:
        assert only(await module(name, "gpu-1"))["result"]["holds"] == holds
    for name, stage in [("recall", "ready-to-repair"), ("repair", "repairing"), ("production", "production")]:
        operation = only(await module(name, "gpu-0", "--reason", f"ticket for {name}"))
        assert (operation["workflow_id"], operation["result"]["stage"]) == ("recall-gpu-0", stage)
    nodes, history, ops, cancel = await asyncio.gather(
        module("nodes"), module("history", "gpu-0"), module("ops"), module("cancel", "none", status=2)
    )
    assert len(nodes.json["nodes"]) == 4
    details = " ".join(entry["detail"] for entry in history.json["history"])
    assert all(f"ticket for {name}" in details for name in ("recall", "repair", "production"))
    assert "operations" in ops.json
    assert cancel.json["error"]["code"] == "UnknownOperation"


async def test_a_dry_run_shows_the_plan_and_writes_nothing(fleet):
    await fleet.apply(*model_server(), on="gpu-0")
    await fleet.apply(workloads.pod("notebook"), on="gpu-1")
    drain, recall, pause, blocked = await asyncio.gather(
        fleet.drover("drain", "gpu-0", "--dry-run", status=0),
        fleet.drover("recall", "gpu-0", "--dry-run", "--json", status=0),
        fleet.drover("pause", "gpu-0", "--dry-run", status=0),
        fleet.drover("drain", "gpu-1", "--dry-run", status=3),
    )
    assert (await fleet.pod("llm")).name in drain.stdout
    assert only(recall)["result"]["dry_run"]
    assert "would" in pause.stdout
    assert "BarePod" in blocked.stdout
    assert "--allow bare-pods" in blocked.stdout
    assert fleet.writes() == []


async def test_a_drain_prints_its_link_and_plain_lines_and_detaches_on_an_interrupt(fleet):
    await fleet.apply(*model_server(), on="gpu-0")
    let_go = await hold_new_pods(fleet)
    let_children_be_interrupted()
    first = await fleet.drover_in_background("drain", "gpu-0", env={"FORCE_COLOR": "1"})
    await first.until_printed("llm-")
    first.signal(signal.SIGINT)
    detached = await first.finished(130)
    assert f"Started drain-gpu-0: {fleet.lab.ui_url}/namespaces/default/workflows/drain-gpu-0\n" in detached.stderr
    assert "again to attach" in detached.output
    assert "drover cancel drain-gpu-0" in detached.output
    assert not set("\x1b\r") & set(detached.stdout + detached.stderr)

    other = await fleet.drover("drain", "gpu-0", "--policy", "evict", "--json", status=3)
    assert "--policy graceful" in only(other)["error"]["cause"]

    again = await fleet.drover_in_background("drain", "gpu-0")
    await again.until_printed("Attached to drain-gpu-0")
    await let_go()
    done = await again.finished(0)
    assert (await fleet.pod("llm")).node in done.stdout


async def test_a_drain_that_is_not_waited_for_can_be_listed_and_cancelled(fleet):
    await fleet.apply(*model_server(), on="gpu-0")
    pod = await fleet.pod("llm")
    await hold_new_pods(fleet)
    assert "under way" in (await fleet.drover("drain", "gpu-0", "--no-wait", status=0)).stdout
    waiting = await fleet.drover_in_background("drain", "gpu-0", "--json")
    await waiting.until_printed("llm-")

    listed = await fleet.until(lambda: fleet.drover("ops", status=0), lambda shown: "llm-" in shown.stdout)
    assert "drain-gpu-0 DrainNode gpu-0 running" in listed.output
    mistyped, preview = await asyncio.gather(
        fleet.drover("cancel", "drian-gpu-0", status=2), fleet.drover("cancel", "drain-gpu-0", "--dry-run", status=0)
    )
    assert "Did you mean drain-gpu-0?" in mistyped.output
    assert "would be cancelled" in preview.stdout
    assert waiting.process.returncode is None

    assert "is cancelled" in (await fleet.drover("cancel", "drain-gpu-0", "--reason", "wrong node", status=0)).stdout
    await assert_untouched(fleet, pod)
    assert only(await waiting.finished(1))["error"]["code"] == "Cancelled"
    assert "has already ended: cancelled" in (await fleet.drover("cancel", "drain-gpu-0", status=3)).output
    await fleet.until(lambda: fleet.drover("ops", "--all"), lambda shown: "DrainNode gpu-0 cancelled" in shown.output)
    assert "No operation is running" in (await fleet.drover("ops", status=0)).stdout


async def test_a_selector_picks_the_nodes(fleet):
    for name in ("gpu-1", "gpu-2"):
        await fleet.patch(name, {"metadata": {"labels": {"rack": "7"}}})
    paused = await fleet.drover("pause", "-l", "rack=7", "--json", status=0)
    assert [operation["workflow_id"] for operation in paused.json["operations"]] == ["pause-gpu-1", "pause-gpu-2"]
    assert [node.name for node in await fleet.nodes() if node.cordoned] == ["gpu-1", "gpu-2"]


async def test_one_refused_node_sets_the_exit_status_and_the_others_are_still_done(fleet):
    await fleet.apply(workloads.pod("notebook"), on="gpu-1")
    blocked, done = (await fleet.drover("drain", "gpu-1", "gpu-2", "--json", status=3)).json["operations"]
    assert (blocked["result"], blocked["error"]["blockers"][0]["code"]) == (None, "BarePod")
    assert (done["error"], done["result"]["cordoned"]) == (None, True)


@pytest.mark.parametrize("locale", [{}, {"PYTHONIOENCODING": "ascii"}], ids=["UTF-8", "ASCII"])
async def test_a_reason_stays_text_wherever_it_is_shown(fleet, locale):
    await fleet.drover("pause", "gpu-0", "--reason", "[/bold] :fire: \x1b[2J\nLüfter", status=0)
    commands = [("nodes",), ("nodes", "gpu-0"), ("history", "gpu-0")]
    for shown in await asyncio.gather(*(fleet.drover(*words, env=locale, status=0) for words in commands)):
        assert r"[/bold] :fire: \x1b[2J L" + (r"\xfcfter" if locale else "üfter") in shown.stdout
