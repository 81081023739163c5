import threading

import pytest

from drover.health.check import CheckFinding, CheckSource, HealthCheck, Host, NotApplicable, Unreadable
from drover.health.machine import LocalMachine
from drover.health.runner import CheckRunner
from drover.model.common.errors import DroverError
from drover.model.health.results import Dimension, Remedy, State
from drover.model.health.rules import CheckConfig, HealthThresholds
from tests.support.fakes.host import FakeHost


def well(reading, context):
    yield CheckFinding(State.HEALTHY, readings={"value": reading})


def check(name, read=lambda host: 1, evaluate=well, dimension=Dimension.SYSTEM, seconds=60, **more):
    return HealthCheck(name, dimension, CheckSource(name, read, seconds), evaluate, **more)


def raising(error):
    def function(*arguments):
        raise error

    return function


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


def examiner(host, *checks):
    return CheckRunner(checks, LocalMachine(Host(host.root)))


async def found(examiner, **brief):
    return {
        result.check: (result.state, result.summary)
        for result in (await examiner.run_checks(CheckConfig(**brief))).results
    }


async def test_a_source_that_hangs_is_unknown_hides_no_other_and_is_not_started_twice(host):
    released, readers = threading.Event(), []

    def hang(host):
        readers.append(threading.current_thread())
        released.wait()

    both = examiner(host, check("stuck", hang, seconds=0.05), check("fine"))
    before = set(threading.enumerate())
    try:
        for _ in range(2):
            expected = {"stuck": ("unknown", "Reading stuck took more than 0.05 s"), "fine": ("healthy", "")}
            assert await found(both) == expected
    finally:
        released.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
    assert len(readers) == 1


@pytest.mark.parametrize("part", ["read", "evaluate"])
@pytest.mark.parametrize(
    ("error", "result"),
    [
        (NotApplicable("No such thing"), ("skipped", "No such thing")),
        (Unreadable("No permission"), ("unknown", "No permission")),
        (ValueError("a\nbug\x1b"), ("unknown", r"ValueError: a bug\x1b")),
        (Unreadable("x" * 2**20), ("unknown", "x" * 397 + "...")),
    ],
)
async def test_an_exception_from_a_source_or_an_evaluator_becomes_a_result(host, part, error, result):
    assert await found(examiner(host, check("odd", **{part: raising(error)}))) == {"odd": result}


async def test_an_evaluator_that_yields_no_finding_gives_unknown(host):
    mute = check("mute", evaluate=lambda reading, context: [])
    assert await found(examiner(host, mute)) == {"mute": ("unknown", "The check returned no result")}


async def test_only_a_fault_that_was_seen_has_a_remedy(host):
    eager = check(
        "eager", evaluate=lambda reading, context: [CheckFinding(state, remedy=Remedy.REBOOT) for state in State]
    )
    results = (await examiner(host, eager).run_checks(CheckConfig())).results
    assert [result.state for result in results if result.remedy is Remedy.REBOOT] == ["degraded", "failed"]


async def test_a_source_is_read_once_a_run_for_all_its_checks(host):
    reads = iter(range(10))
    source = CheckSource("shared", lambda host: next(reads), 60)
    both = examiner(host, *(HealthCheck(name, Dimension.GPU, source, well) for name in "ab"))
    assert [
        result.readings["value"] for _ in range(2) for result in (await both.run_checks(CheckConfig())).results
    ] == [
        0,
        0,
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("folders", "brief", "result"),
    [
        ([], {"vendor": "amd"}, ("skipped", "This check is for NVIDIA GPUs, and this machine has AMD GPUs")),
        (["/sys/module/amdgpu"], {}, ("skipped", "This check is for NVIDIA GPUs, and this machine has AMD GPUs")),
        (["/sys/module/amdgpu"], {"vendor": "nvidia"}, ("healthy", "")),
        (["/sys/module/amdgpu", "/proc/driver/nvidia"], {}, ("healthy", "")),
        ([], {"gpus": 0}, ("skipped", "This machine has no GPU")),
        ([], {}, ("healthy", "")),
    ],
)
async def test_nvidias_checks_are_skipped_where_there_is_known_to_be_no_such_gpu(host, folders, brief, result):
    for folder in folders:
        host.write(folder)
    both = examiner(host, check("ecc", nvidia_only=True), check("os"))
    assert await found(both, **brief) == {"ecc": result, "os": ("healthy", "")}


async def test_the_only_option_selects_by_name_or_dimension_and_skipped_checks_read_nothing(host):
    reads = []
    three = examiner(host, check("ecc", reads.append, dimension=Dimension.GPU), check("os"), check("fuse"))
    assert list(await found(three, only=["fuse"])) == ["fuse"]
    assert list(await found(three, only=["system", "os"])) == ["os", "fuse"]
    skipped = ("skipped", "The settings skip this check")
    assert await found(three, limits=HealthThresholds(skip="gpu, os")) == {
        "ecc": skipped,
        "os": skipped,
        "fuse": ("healthy", ""),
    }
    assert reads == []


async def test_a_misspelt_check_is_refused_with_the_nearest_name(host):
    with pytest.raises(DroverError) as refusal:
        await found(examiner(host, check("memory")), only=["memroy"])
    assert "memory" in refusal.value.way_out


async def test_each_check_has_its_own_memory_until_the_machine_reboots(host):
    def count_runs(reading, context):
        context.history["runs"] = context.history.get("runs", 0) + 1
        yield CheckFinding(State.HEALTHY, f"run {context.history['runs']} at {context.uptime:g}")

    both = examiner(host, check("a", evaluate=count_runs), check("b", evaluate=count_runs))
    await found(both, only=["a"])
    assert await found(both) == {"a": ("healthy", "run 2 at 3600"), "b": ("healthy", "run 1 at 3600")}
    host.write("/proc/sys/kernel/random", boot_id="second")
    report = await both.run_checks(CheckConfig(only=["a"]))
    assert (report.boot_id, report.results[0].summary) == ("second", "run 1 at 3600")
