"""`drover doctor --live` takes one machine of an emulated cloud through its whole life, and leaves nothing."""

import asyncio
import re
import signal

import pytest

from drover.lab import lab_marks
from drover.lab.clouds.faults import ApiFaultKind
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests.workloads import deployment
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.groups import HOSTED, cloud_writes, gpus, manifests, node_groups, speed_up_clouds
from tests.support.operations import OperationHandle
from tests.support.processes.terminal import on_a_terminal
from tests.support.shared_lab import DROVER_NAMESPACE
from tests.support.sweeps import sample

LIFE = [LedgerAction.BUY, LedgerAction.REBOOT, LedgerAction.RELEASE]


def live(cloud, *more):
    return "doctor", "--account", str(cloud), "--live", *more


def deeds(emulator):
    """Return what the cloud did with machines, and check that it has none left, nor a pool."""
    assert (emulator.model.machines, list(emulator.model.pools) if emulator.cloud in HOSTED else []) == ([], [])
    return [entry.deed for entry in emulator.model.ledger if entry.machine]


@pytest.mark.sweep
async def test_each_cloud_passes_a_trial_that_a_person_agrees_to(fleet):
    emulators = speed_up_clouds(fleet)

    async def agree(cloud):
        async with on_a_terminal(fleet, *live(cloud)) as terminal:
            await terminal.until_shown(f"Buy this machine on account {cloud}?")
            assert (bool(re.search(r"It costs \$\d", terminal.text)), cloud_writes(fleet, cloud)) == (True, [])
            terminal.type("y\n")
            text = await terminal.finished(0)
        assert len(re.findall(r" ok \d+\.\d s", text)) == 6
        assert deeds(emulators[cloud]) == LIFE

    await fleet.shared_worker()
    await asyncio.gather(*map(agree, sample(Cloud, Cloud.AZURE, Cloud.LAMBDA)))


async def test_without_consent_or_with_a_refused_plan_nothing_is_changed(fleet):
    gcp = speed_up_clouds(fleet)[Cloud.GCP]
    gcp.api.gke.release_channel, gcp.model.conditions.limits["CPUS"] = "REGULAR", 0
    unasked, planned, unknown = await asyncio.gather(
        fleet.drover(*live(Cloud.AWS), status=2),
        fleet.drover(*live(Cloud.GCP, "--dry-run", "--json"), status=0),
        fleet.drover(*live("No_Such", "--yes"), status=2),
    )
    assert ("It costs" in unasked.output, "--yes" in unasked.output, "UnknownAccount" in unknown.output) == (
        True,
        True,
        True,
    )
    plan = planned.json["operations"][0]["result"]["plan"]
    assert (plan["spec"]["autoUpgrade"], plan["machine_type"]["name"]) == (True, "g2-standard-8")  # its own CPU quota

    plugin = deployment("nvidia-device-plugin") | {"kind": "DaemonSet"}
    plugin["spec"] = {key: plugin["spec"][key] for key in ("selector", "template")}
    plugin["spec"]["template"]["spec"] |= {"nodeSelector": {"nowhere": "true"}, "tolerations": []}
    await fleet.apply(plugin)
    with_gpus = manifests(mine={"accelerator": gpus()})
    refused = await fleet.drover(*live(Cloud.LAMBDA, "--yes", "-f", "-"), stdin=with_gpus, status=3)
    assert re.search("keeps off .*/nvidia-device-plugin", refused.output)
    assert (cloud_writes(fleet), await node_groups(fleet)) == ([], {})


async def test_a_node_without_dns_fails_the_trial_and_is_removed(fleet):
    aws = speed_up_clouds(fleet)[Cloud.AWS]
    manifest = manifests(mine={"labels": {lab_marks.DNS: "broken"}})

    ended = await fleet.drover(*live(Cloud.AWS, "--yes", "-f", "-"), stdin=manifest, status=1)

    assert re.findall(r"  (ok|failed|skipped) ", ended.stdout) == ["ok", "ok", "failed", "skipped", "skipped", "ok"]
    assert re.search("could not resolve cluster DNS.*Nothing is left", ended.output)
    assert deeds(aws) == [LedgerAction.BUY, LedgerAction.RELEASE]


@pytest.mark.parametrize("ending", ["Ctrl-C", "terminate"])
async def test_a_trial_that_is_stopped_while_its_machine_boots_removes_it(fleet, ending):
    aws = speed_up_clouds(fleet)[Cloud.AWS]
    aws.model.conditions.boot_seconds = 600
    async with on_a_terminal(fleet, *live(Cloud.AWS, "--yes")) as terminal:
        await fleet.until(lambda: aws.model.ledger_entries(LedgerAction.BUY))
        assert marks.TRIAL_TAINT.items() <= aws.model.machines[0].pool.taints[0].items()
        if ending == "Ctrl-C":
            terminal.process.send_signal(signal.SIGINT)
            assert "is cancelled" in await terminal.finished(130)
        else:
            [trial] = [handle for handle in await fleet.open_workflows() if "trial-aws" in handle.id]
            await trial.terminate()
            await terminal.finished(1)
            await fleet.until(fleet.open_workflows, lambda running: not running and not aws.model.pools)
    assert deeds(aws) == [LedgerAction.BUY, LedgerAction.RELEASE]


async def test_a_dns_check_that_is_still_running_does_not_block_the_clean_up(fleet):
    aws = speed_up_clouds(fleet)[Cloud.AWS]
    request = {"account": "aws", "manifest": {"labels": {lab_marks.DNS: "slow"}}, "timeout": "20s"}
    trial = OperationHandle(fleet, await fleet.start("TryAccount", request))
    await fleet.until(lambda: fleet.pods(namespace=DROVER_NAMESPACE))
    await trial.cancel()
    assert deeds(aws) == [LedgerAction.BUY, LedgerAction.RELEASE]


async def test_a_trial_outlives_its_worker(fleet):
    gcp = speed_up_clouds(fleet)[Cloud.GCP]
    worker = await fleet.start_worker()
    held = gcp.inject_fault(ApiFaultKind.DROP_REPLY, "compute.instances.reset", hold=True)
    trial = OperationHandle(fleet, await fleet.start("TryAccount", "gcp"))
    await fleet.until(lambda: held.hits)
    await worker.kill()
    gcp.clear_faults()
    await fleet.start_worker()
    assert {step["state"] for step in (await trial.result())["steps"]} == {"ok"}
    assert deeds(gcp) == LIFE
