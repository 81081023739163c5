import asyncio
import json
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from drover.model.common.errors import Code, DroverError
from drover.servers import programs
from drover.servers.ports import reserved_port
from drover.servers.process import running_process
from drover.servers.programs import TEMPORAL, find_programs, needs_download


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """Replace py-rattler with a fake, and start with an empty cache."""
    channel = SimpleNamespace(installs=0, failure=None)

    async def solve(*_, **__):
        return []

    async def install(_, prefix, **__):
        channel.installs += 1
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "temporal").touch(mode=0o755)
        await asyncio.sleep(0)
        if channel.failure:
            raise channel.failure

    fake = SimpleNamespace(solve=solve, install=install, Gateway=dict, VirtualPackage=SimpleNamespace(detect=list))
    monkeypatch.setitem(sys.modules, "rattler", fake)
    monkeypatch.setattr(programs, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.delenv(programs.SERVERS_DIR_VARIABLE, raising=False)
    return channel


async def test_programs_are_fetched_once_however_many_ask(channel, monkeypatch):
    first, second = await asyncio.gather(find_programs(TEMPORAL), find_programs(TEMPORAL))
    monkeypatch.setitem(sys.modules, "rattler", None)
    assert first == second == await find_programs(TEMPORAL)
    assert channel.installs == 1


async def test_a_broken_download_says_what_is_missing_and_is_not_taken_for_a_good_one(channel):
    channel.failure = RuntimeError("connection lost")
    with pytest.raises(DroverError, match=r"temporalio-cli.*connection lost.*DROVER_SERVERS_DIR") as raised:
        await find_programs(TEMPORAL)
    assert raised.value.code is Code.SERVERS_UNAVAILABLE
    assert needs_download(TEMPORAL)
    channel.failure = None
    await find_programs(TEMPORAL)
    assert not needs_download(TEMPORAL)


async def test_the_users_own_folder_is_used_if_it_has_the_programs(channel, tmp_path, monkeypatch):
    monkeypatch.setenv(programs.SERVERS_DIR_VARIABLE, str(tmp_path))
    with pytest.raises(DroverError, match="has no temporal"):
        await find_programs(TEMPORAL)
    (tmp_path / "temporal").touch(mode=0o755)
    assert (await find_programs(TEMPORAL), channel.installs) == (tmp_path, 0)


async def test_a_child_inherits_none_of_the_users_profiles_or_proxies(tmp_path, monkeypatch):
    theirs = ["TEMPORAL_API_KEY", "DROVER_CONTEXT", "KUBERNETES_SERVICE_HOST", "KUBECONFIG", "https_proxy"]
    for name in theirs:
        monkeypatch.setenv(name, "dummy")
    command = [sys.executable, "-c", "import json, os; print(json.dumps(list(os.environ)))"]
    async with running_process("child", command, tmp_path / "log") as child:
        await child.wait()
    assert not set(theirs) & set(json.loads(child.log.read_text()))


async def test_a_child_that_cannot_be_run_says_why(tmp_path):
    async with running_process("server", [tmp_path / "absent"], tmp_path / "log") as child:
        with pytest.raises(DroverError, match="absent cannot be run: No such file"):
            await child.wait_until_logged("ready")


async def test_a_child_that_never_becomes_ready_or_never_stops_is_killed_after_a_timeout(tmp_path):
    deaf = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); print('stuck', flush=True); signal.pause()"
    async with running_process("server", [sys.executable, "-c", deaf], tmp_path / "log", grace=0.01) as child:
        await child.wait_until_logged("stuck")
        with pytest.raises(DroverError, match=r"(?s)server was not ready.*stuck"):
            await child.wait_until_ready(lambda: asyncio.sleep(0, False), timeout=0.01)
    assert not child.running


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a port be kept for a server")
def test_a_reserved_port_is_given_to_nobody_else():
    with ExitStack() as stack:
        assert len({stack.enter_context(reserved_port()) for _ in range(200)}) == 200
