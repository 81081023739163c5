"""Tests `drover doctor` and `drover accelerators`."""

import asyncio
import math

import pytest
import yaml

from drover.kube.client import KubeClient
from drover.kube.rbac import missing_permissions
from drover.lab.clouds.fake_api import SECRET
from drover.lab.clouds.faults import ApiFaultKind, any_call
from drover.model.common.enums import Cloud
from drover.servers.ports import LOOPBACK, reserved_port
from tests.support.groups import apply, manifest, spec_on
from tests.support.health import fault, with_agents

SDKS = {"boto3", "botocore", "azure", "google.cloud", "google.auth", "requests"}


@pytest.fixture
def settings_with(fleet, tmp_path):
    """Return the variable that points to the lab's settings with only these accounts and an empty cache."""

    def write(**accounts):
        (tmp_path / "drover.yaml").write_text(yaml.safe_dump({"cache_dir": str(tmp_path), "accounts": accounts}))
        return {"DROVER_CONFIG": str(tmp_path / "drover.yaml")}

    return write


def account(fleet, cloud, **changes):
    return {**fleet.lab.clouds.emulators[cloud].account, **changes}


async def doctor(fleet, status, **options):
    outcome = await fleet.drover("doctor", "--json", status=status, **options)
    assert SECRET not in outcome.output
    found = {}
    for check in outcome.json["checks"]:
        grade, words = found.get(check["check"], ("", ""))
        found[check["check"]] = (
            check["state"] if grade in ("", "ok") else grade,
            f"{words} {check['detail']} {check['way_out']}",
        )
    return found


def grades(found):
    return {check: grade for check, (grade, _) in found.items()}


def imported(outcome):
    modules = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert "typer" in modules
    return modules


async def test_doctor_finds_all_well_then_names_a_hazard_a_lost_pool_and_a_denied_account(fleet):
    clouds = fleet.lab.clouds.emulators
    await asyncio.gather(*(apply(fleet, cloud.value, spec_on(cloud)) for cloud in Cloud))
    found = await doctor(fleet, 0)
    checks = [f"{what} {cloud}" for what in ("account", "group") for cloud in Cloud]
    assert grades(found) == dict.fromkeys(["temporal", "workers", "cluster", "permissions", *checks], "ok")
    assert "AKS reboots" in found["group azure"][1]

    await apply(fleet, "risky", spec_on(Cloud.AWS, autoRepair=True, zoneRebalancing=True))
    await fleet.create(manifest("byhand", spec_on(Cloud.AWS)))
    del clouds[Cloud.GCP].model.pools["gcp"]
    clouds[Cloud.AZURE].inject_fault(ApiFaultKind.DENY, any_call, times=math.inf)
    found = await doctor(fleet, 1)
    assert {check: grade for check, grade in grades(found).items() if grade != "ok"} == {
        "group risky": "warning",
        "group byhand": "warning",
        "group gcp": "failed",
        "account azure": "failed",
        "group azure": "failed",
    }
    assert "autoRepair is on" in found["group risky"][1]
    assert "zoneRebalancing is on" in found["group risky"][1]
    assert "no longer has a pool named gcp" in found["group gcp"][1]


async def test_without_a_worker_doctor_checks_locally_and_names_bad_credentials(fleet, settings_with, tmp_path):
    await fleet.without_shared_worker()
    (tmp_path / "wrong").write_text(f"{SECRET}-that-was-revoked")
    env = settings_with(
        good=account(fleet, Cloud.LAMBDA),
        revoked=account(fleet, Cloud.LAMBDA, api_key_file=str(tmp_path / "wrong")),
        mislaid=account(fleet, Cloud.LAMBDA, api_key_file=str(tmp_path / "absent")),
    )
    found = await doctor(fleet, 1, env=env)
    assert grades(found) == {
        **dict.fromkeys(("temporal", "cluster", "permissions", "account good"), "ok"),
        **dict.fromkeys(("workers", "account revoked", "account mislaid"), "failed"),
    }
    assert "Start one with `drover worker`" in found["workers"][1]
    assert "Check `api_key_file`" in found["account mislaid"][1]


async def test_without_temporal_doctor_still_names_the_missing_permissions(fleet, settings_with, tmp_path):
    config = yaml.safe_load(fleet.lab.folder.kubeconfig.read_text())
    await fleet.kubectl("create", "serviceaccount", "powerless")
    config["users"][0]["user"] = {"token": (await fleet.kubectl("create", "token", "powerless")).stdout.strip()}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    with reserved_port() as port:
        env = {"TEMPORAL_ADDRESS": f"{LOOPBACK}:{port}", "KUBECONFIG": str(tmp_path / "kubeconfig")}
        shown = (await fleet.drover("doctor", env=env | settings_with(), status=1)).output
    assert f"failed temporal Temporal at {LOOPBACK}:{port} cannot be reached" in shown
    assert "failed permissions" in shown
    assert "create pods/eviction" in shown
    assert "Fix: Add these permissions to the role" in shown


async def test_accelerators_asks_the_cloud_once_and_then_imports_no_sdk(fleet, settings_with):
    env = settings_with(aws=account(fleet, Cloud.AWS))
    calls = fleet.lab.clouds.emulators[Cloud.AWS].calls

    async def accelerators(*words, status=0, lists_imports=False):
        more = {"PYTHONPROFILEIMPORTTIME": "1"} if lists_imports else {}  # which takes a new interpreter
        return await fleet.drover("accelerators", "--provider", "AWS", *words, env=env | more, status=status)

    first = await accelerators("--region", "us-west-2", lists_imports=True)
    assert "nvidia H100 80 GB 8 p5.48xlarge 192 2,048 GiB $56.00 $22.40 us-west-2a, us-west-2b" in first.output
    assert "p6-b200.48xlarge 192 2,048 GiB - - us-west-2c" in first.output
    assert "The lab's prices are made up." in first.output
    assert ("botocore" in imported(first), bool(calls)) == (True, True)

    calls.clear()
    spelt = await asyncio.gather(
        accelerators("--model", "H100", "--json", lists_imports=True),
        *(accelerators("--model", spelling, "--json") for spelling in ("h100", "nvidia-h100")),
    )
    assert spelt[0].json == spelt[1].json == spelt[2].json
    assert [(accelerator["model"], accelerator["counts"]) for accelerator in spelt[0].json["accelerators"]] == [
        ("H100", [8])
    ]
    assert "Sold there: A100" in (await accelerators("--model", "H1000", status=2)).output
    assert (imported(spelt[0]) & SDKS, list(calls)) == (set(), [])


async def test_commands_that_need_no_cloud_import_no_sdk(fleet):
    stdin = "kind: NodeGroup\nmetadata: {name: rack}\nspec: {nodeSelector: {rack: a}}"
    commands = (("groups",), ("pause", "gpu-0"), ("apply", "-f", "-"), ("schema",))
    options = {"env": {"PYTHONPROFILEIMPORTTIME": "1"}, "stdin": stdin, "status": 0}
    for outcome in await asyncio.gather(*(fleet.drover(*words, **options) for words in commands)):
        assert imported(outcome) & SDKS == set(), outcome.command


async def test_doctor_names_an_agent_that_does_not_answer(fleet):
    await with_agents(fleet)
    found = await doctor(fleet, 0)
    assert (found["agents"], found["identity"][0]) == (("ok", " Asked 4 nodes, and each answered "), "ok")
    await fault(fleet, "gpu-2", "agent-down")
    grade, words = (await doctor(fleet, 1))["agents"]
    assert (grade, "gpu-2" in words, "gpu-1" in words) == ("failed", True, False)


async def test_the_right_to_the_pods_proxy_is_asked_for_only_where_agents_are_reached_through_it(fleet, tmp_path):
    account = f"/api/v1/namespaces/{fleet.namespace}/serviceaccounts/default"
    await fleet.until(lambda: fleet.kube.find(account))
    config = yaml.safe_load(fleet.lab.folder.kubeconfig.read_text())
    config["users"][0]["user"] = {
        "token": (await fleet.kube.create(f"{account}/token", {"spec": {}}))["status"]["token"]
    }
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    async with KubeClient.from_kubeconfig(str(tmp_path / "kubeconfig")) as nobody:
        direct, proxied = [
            set(await missing_permissions(nobody, "gpu-drover", agents_by_proxy=by_proxy)) for by_proxy in (False, True)
        ]
    assert proxied - direct == {"get pods/proxy", "create pods/proxy"}
