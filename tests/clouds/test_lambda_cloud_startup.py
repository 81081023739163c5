"""Tests that the account's start-up script works however the file was saved."""

import codecs
import subprocess

import pytest
import yaml

from drover.clouds.lambda_cloud.startup import StartupScript
from drover.lab.clouds.fake_api import SECRET
from drover.lab.clouds.lambda_cloud.user_data import parse_join_config
from drover.model.common import marks
from drover.model.common.enums import Cloud
from drover.model.common.errors import Code

SHOW = 'printf %s "$DROVER_DRIVER_VERSION"'
SHELL = f"#!/usr/bin/env bash\n{SHOW}\n"
CLOUD_CONFIG = f"#cloud-config\nbootcmd:\n  - {SHOW}\nruncmd:\n  - {SHOW}\nfinal_message: |\n  Fertig, schön\n"
EACH_KIND = pytest.mark.parametrize("text", [SHELL, CLOUD_CONFIG], ids=["shell", "cloud-config"])


@pytest.fixture
def script(tmp_path):
    return tmp_path / "join"


@EACH_KIND
@pytest.mark.parametrize("value", ["", "580", 'it\'s "new" $HOME `echo x` $(echo y); * \\ #: {a}\nb'])
def test_a_shell_sees_each_value_as_it_was_written(script, text, value):
    script.write_text(text)
    user_data = StartupScript(script).user_data({"DROVER_DRIVER_VERSION": value})
    programs = [user_data]
    if text is CLOUD_CONFIG:
        config = yaml.safe_load(user_data)
        assert config["final_message"] == "Fertig, schön\n"
        programs = ["\n".join(config[section]) for section in ("bootcmd", "runcmd")]
    for program in programs:
        assert subprocess.run(["sh", "-c", program], capture_output=True, text=True, check=True).stdout == value


@EACH_KIND
async def test_a_script_saved_on_windows_joins_its_machine(rig_for, script, text):
    rig = await rig_for(Cloud.LAMBDA)
    script.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    rig.use_account(startup_script=str(script))
    _, pool = await rig.running(1, labels={"team": "ml"}, taints=["quiet:NoExecute"])
    [machine] = rig.model.machines
    assert (machine.joins, machine.labels["team"]) == (True, "ml")
    assert machine.taints == [{"key": "quiet", "effect": "NoExecute"}, marks.START_UP_TAINT]
    assert pool.find_machine(machine.provider_id)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Cannot read"),
        (b"", "begins with neither"),
        (f"kubeadm join --token {SECRET}".encode(), "begins with neither"),
        (f"#!/usr/bin/python3\nprint('{SECRET}')".encode(), "begins with neither"),
        (f"#!/bin/sh\necho {SECRET}".encode("utf-16"), "not UTF-8"),
        (f"#cloud-config\nruncmd:\n  - a: b: {SECRET}".encode(), "not valid YAML at line 3"),
        (b"#cloud-config\npackages: [kubeadm]", "no `runcmd`"),
        (b"#!/bin/sh\n" + b"true\n" * 200_000, "1 MB"),
    ],
    ids=["absent", "empty", "no-first-line", "python", "utf-16", "bad-yaml", "no-runcmd", "large"],
)
async def test_an_unfit_script_is_refused_without_being_quoted_and_launches_nothing(rig_for, script, content, words):
    rig = await rig_for(Cloud.LAMBDA)
    if content is not None:
        script.write_bytes(content)
    rig.use_account(startup_script=str(script))
    wanted = await rig.wanted()
    [blocker] = await rig.vet(wanted)
    error = await rig.failure(rig.grow_to(wanted, 1))
    assert (blocker.code, blocker.cause) == (Code.FIELD_NOT_ACCEPTED, error.cause)
    assert words in error.cause
    assert SECRET not in str(error)
    assert rig.writes() == []


@EACH_KIND
def test_the_emulator_joins_only_what_cloud_init_would_run_with_every_variable(script, text):
    script.write_text(text)
    variables = {f"DROVER_{name}": "a:b" for name in ("NODE_NAME", "PROVIDER_ID", "NODE_LABELS", "NODE_TAINTS")}
    user_data = StartupScript(script).user_data(variables)
    assert parse_join_config(user_data).provider_id == "a:b"
    assert parse_join_config("\ufeff" + user_data) is None
    assert parse_join_config(user_data.replace("PROVIDER_ID", "OTHER")) is None
