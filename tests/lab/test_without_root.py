"""Tests the message that a user without root gets when asking for real nodes."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.processes.commands import run
from tests.support.processes.lab_command import LAB, environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="real nodes need Linux before they need root")
# In a new user namespace, root is the user `nobody` and still owns its files.
UNPRIVILEGED = ("unshare", "--user") if os.geteuid() == 0 else ()


async def test_the_lab_says_that_real_nodes_need_root_and_starts_nothing(tmp_path):
    words = ("up", "--dir", tmp_path / "lab", "--real-nodes", "1")
    refused = await run(*UNPRIVILEGED, *LAB, *words, env=environment(), status=1)
    assert "Real nodes need root" in refused.output
    assert not (tmp_path / "lab").exists()


@pytest.mark.parametrize(("ci", "status", "outcome"), [("", 0, "1 skipped"), ("true", 1, "1 error")])
async def test_the_real_node_tests_skip_with_the_reason_but_fail_in_ci(tmp_path, ci, status, outcome):
    tests = Path(__file__).parents[1] / "real/test_lab_command.py"
    command = (sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={tmp_path}", tests)
    ran = await run(*UNPRIVILEGED, *command, env=environment(CI=ci), status=status)
    assert "Real nodes need root" in ran.output
    assert outcome in ran.output
