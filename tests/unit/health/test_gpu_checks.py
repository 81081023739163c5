from dataclasses import replace

import pytest
from pydantic import ValidationError

from drover.health.gpu import readings as read
from drover.health.kernel.log import KernelEvents
from drover.health.kernel.parsing import KernelFault
from drover.lab.agents.gpu_readings import GPU_FAULTS
from drover.model.common.enums import Vendor
from drover.model.health.gpu_thresholds import GpuThresholds
from drover.model.health.results import HealthReport
from tests.support.fakes.gpus import FakeGpuMachine, unhealthy_checks

NO_THRESHOLDS = {"max_celsius": None, "slowdown_celsius": None}
FIRST_EXAMINATION = {
    "xid-79": {"presence": ("failed", "reboot"), "xid": ("failed", "reboot")},
    "xid-48": {
        "xid": ("failed", "reset-gpu"),
        "recovery-action": ("failed", "reset-gpu"),
        "ecc": ("degraded", "reset-gpu"),
        "row-remap": ("degraded", "reset-gpu"),
    },
    "xid-31": {},
    "overheat": {"temperature": ("degraded", "none"), "clocks": ("degraded", "none")},
    "remap-failed": {"xid": ("failed", "reset-gpu"), "row-remap": ("failed", "replace")},
    "gpu-missing": {"presence": ("failed", "reboot")},
    "nvml-hang": {},
}


async def test_a_simulated_machine_is_healthy_with_readings():
    results = await FakeGpuMachine(gpus=8).results()
    assert {result.check for result in results if result.state != "healthy"} == {"retired-pages"}
    assert len({result.gpu for result in results} - {""}) == 8
    assert all(result.readings for result in results)


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize("fault", GPU_FAULTS)
async def test_each_simulated_fault_shows_at_the_first_health_check(fault, gpus):
    results = await FakeGpuMachine(fault, gpus=gpus).results()
    HealthReport.model_validate_json(HealthReport(results=results).model_dump_json())
    assert len({result.gpu for result in results if result.state in ("degraded", "failed")} - {""}) <= 1
    assert unhealthy_checks(results) == FIRST_EXAMINATION[fault]


@pytest.mark.parametrize(("fault", "checks"), [("overheat", {"temperature", "clocks"}), ("xid-48", set())])
async def test_a_throttled_gpu_reports_that_it_will_fail_if_the_throttling_persists(fault, checks):
    assert {result.check for result in await FakeGpuMachine(fault).results() if result.fails_if_it_lasts} == checks


async def test_health_checks_that_share_one_hung_read_count_as_one_miss():
    machine = FakeGpuMachine("nvml-hang")
    assert [await machine.verdict("driver", after) for after in (0, 1, 15)] == ["unknown", "unknown", "failed reboot"]


async def test_an_amd_machine_skips_every_check_and_says_why():
    machine = FakeGpuMachine("xid-79")
    machine.brief.vendor = Vendor.AMD
    assert {(result.state, "AMD" in result.summary) for result in await machine.results()} == {("skipped", True)}


@pytest.mark.parametrize(
    ("check", "kind", "values", "limits", "verdict"),
    [
        *(("recovery-action", read.RecoveryAction, {"action": code}, {}, "failed reset-gpu") for code in (1, 3, 4)),
        *(("recovery-action", read.RecoveryAction, {"action": code}, {}, "failed reboot") for code in (2, 6, 7)),
        ("recovery-action", read.RecoveryAction, {"action": 5}, {}, "healthy"),
        ("recovery-action", read.RecoveryAction, {"action": 8}, {}, "unknown"),
        ("temperature", read.Temperature, {"celsius": 86}, {}, "healthy"),
        ("temperature", read.Temperature, {"celsius": 87}, {}, "degraded"),
        ("temperature", read.Temperature, {"memory_celsius": 95}, {}, "degraded"),
        ("temperature", read.Temperature, {**NO_THRESHOLDS, "margin": 1}, {}, "healthy"),
        ("temperature", read.Temperature, {**NO_THRESHOLDS, "margin": 0}, {}, "degraded"),
        ("temperature", read.Temperature, {**NO_THRESHOLDS, "margin": None}, {}, "skipped"),
        ("power", read.Power, {"watts": 750}, {}, "healthy"),
        ("power", read.Power, {"limit_watts": 500}, {"power_limit_watts": 500}, "healthy"),
        ("power", read.Power, {"limit_watts": 499}, {"power_limit_watts": 500}, "degraded"),
        ("clocks", read.Clocks, {"reasons": 0x17}, {}, "healthy"),
        *(("clocks", read.Clocks, {"reasons": bit}, {}, "degraded") for bit in (0x8, 0x20, 0x40, 0x80)),
        ("ecc", read.Ecc, {"enabled": False}, {}, "degraded"),
        ("ecc", read.Ecc, {"enabled": False}, {"require_ecc": False}, "skipped"),
        ("retired-pages", read.RetiredPages, {"pages": 59}, {}, "healthy"),
        ("nvlink", read.NvLink, {"active": 17}, {}, "degraded reboot"),
        ("nvlink", read.NvLink, {"active": 17}, {"nvlinks": 18}, "failed reboot"),
        ("nvlink", read.NvLink, {"active": 12}, {"nvlinks": 12}, "healthy"),
        ("nvlink", read.NvLink, {"active": 0}, {}, "skipped"),
        ("fabric", read.Fabric, {"state": 0}, {}, "skipped"),
        ("fabric", read.Fabric, {"state": 2}, {}, "failed reboot"),
        ("fabric", read.Fabric, {"state": 2}, {"startup_grace": "3h"}, "unknown"),
        ("fabric", read.Fabric, {"status": 999}, {}, "failed reboot"),
        ("fabric", read.Fabric, {"health": 3}, {}, "degraded reboot"),
        ("pcie-link", read.Pcie, {"generation": 1, "replays": 9000}, {}, "healthy"),
        ("pcie-link", read.Pcie, {"width": 8}, {"pcie_width": 8}, "healthy"),
        ("driver", read.Pcie, {}, {"driver_version": 570}, "healthy"),
        ("driver", read.Pcie, {}, {"driver_version": "570.86.15"}, "healthy"),
        ("driver", read.Pcie, {}, {"driver_version": "570.8"}, "degraded"),
    ],
)
async def test_a_single_reading_is_compared_with_the_thresholds(check, kind, values, limits, verdict):
    machine = FakeGpuMachine(gpu=limits)
    machine.set(kind, **values)
    assert await machine.verdict(check) == verdict


@pytest.mark.parametrize(
    ("check", "kind", "values", "seconds", "before", "then"),
    [
        ("temperature", read.Temperature, {"celsius": 89}, 540, "degraded", "failed replace"),
        ("temperature", read.Temperature, {**NO_THRESHOLDS, "margin": -2}, 540, "degraded", "failed replace"),
        ("temperature", read.Temperature, {"celsius": 88}, 540, "degraded", "degraded"),
        ("clocks", read.Clocks, {"reasons": 0x8}, 360, "degraded", "failed replace"),
        ("clocks", read.Clocks, {"reasons": 0x20}, 360, "degraded", "degraded"),
        ("utilization", read.Utilization, {"percent": 100}, 240, "healthy", "degraded reset-gpu"),
        ("utilization", read.Utilization, {"percent": 100, "memory_used_mib": 9000}, 240, "healthy", "healthy"),
        ("fabric", read.Fabric, {"state": 2}, 600, "unknown", "failed reboot"),
        ("ecc", read.Ecc, {"uncorrected": 1}, 3600, "degraded reset-gpu", "healthy"),
        ("nvlink", read.NvLink, {"errors": 100}, 3600, "degraded reboot", "healthy"),
        ("pcie-link", read.Pcie, {"replays": 100}, 3600, "degraded reboot", "healthy"),
    ],
)
async def test_the_persistence_of_a_fault_is_measured_in_time_and_not_in_runs(
    check, kind, values, seconds, before, then
):
    machine = FakeGpuMachine()
    assert await machine.verdict(check) == "healthy"
    machine.set(kind, **values)
    verdicts = [await machine.verdict(check, after) for after in (300, 1, 1, seconds - 3, 1)]
    assert verdicts == [before] * 4 + [then]


async def test_a_gpu_that_cooled_starts_afresh():
    machine = FakeGpuMachine()
    for celsius in (90, 90, 60, 90, 90):
        machine.set(read.Temperature, celsius=celsius)
        verdict = await machine.verdict("temperature", after=300)
    assert verdict == "degraded"


async def test_slowdowns_add_up_within_their_window_and_then_age_out():
    machine, verdicts = FakeGpuMachine(), []
    for slowed, after in ((8, 0), (8, 200), (0, 10), (8, 100), (8, 160), (0, 300)):
        machine.set(read.Clocks, reasons=slowed)
        verdicts.append(await machine.verdict("clocks", after))
    assert verdicts == ["degraded", "degraded", "healthy", "degraded", "failed replace", "healthy"]


async def test_a_reset_that_clears_the_count_of_errors_clears_the_finding():
    machine = FakeGpuMachine("xid-48")
    assert await machine.verdict("ecc") == "degraded reset-gpu"
    machine.set(read.Ecc, uncorrected=0)
    assert await machine.verdict("ecc", after=60) == "healthy"


@pytest.mark.parametrize(
    ("code", "gpus", "grace", "verdict"),
    [
        (9, 2, "10m", "failed reboot"),
        (18, 2, "10m", "failed reboot"),
        (9, 2, "3h", "unknown"),
        (9, None, "10m", "unknown"),
        (4, 2, "10m", "unknown"),
        (12, 2, "10m", "unknown"),
    ],
)
async def test_a_driver_that_goes_away_is_given_time_to_return(code, gpus, grace, verdict):
    machine = FakeGpuMachine(gpu={"startup_grace": grace})
    machine.brief.gpus = gpus
    await machine.results()
    machine.readings["nvml"] = read.NvmlSnapshot(read.NvmlFailure(code, "Trouble"))
    assert [await machine.verdict("driver", after) for after in (0, 599, 1)] == ["unknown", "unknown", verdict]


async def test_a_gpu_that_disappears_is_reported_even_without_an_expected_count():
    machine = FakeGpuMachine()
    machine.brief.gpus = None
    gone = (await machine.results("presence"))[0].gpu
    nvml = machine.readings["nvml"]
    machine.readings["nvml"] = replace(nvml, driver=read.NvmlDriver("570", 1), gpus=(replace(nvml.gpus[1], index=0),))
    missing, left = await machine.results("presence")
    readings = {"found": 1, "expected": 2, "gpu_down": True}
    assert (missing.state, missing.gpu, missing.readings) == ("failed", gone, readings)
    assert left.state == "healthy"


async def test_an_unexplained_error_on_a_handle_fails_only_when_it_lasts():
    machine = FakeGpuMachine()
    machine.readings["nvml"].gpus[0].parts[read.GpuIdentity] = read.NvmlFailure(999, "Unknown Error")
    assert [await machine.verdict("presence", after) for after in (0, 600)] == ["unknown", "failed reboot"]


@pytest.mark.parametrize(
    ("xids", "table", "verdict"),
    [
        ([13, 31, 43], {}, "healthy"),
        ([31], {31: "reset"}, "failed reset-gpu"),
        ([79], {79: "info"}, "healthy"),
        ([62, 79, 45, 31], {}, "failed reboot"),
        ([54], {}, "failed replace"),
        ([64, 79], {}, "failed reboot"),
        ([64], {64: "hardware"}, "failed replace"),
        ([31, 999], {}, "degraded"),
        ([999], {999: "info"}, "healthy"),
    ],
)
async def test_the_worst_xid_of_a_gpu_counts(xids, table, verdict):
    machine = FakeGpuMachine(xids=table)
    machine.readings["kernel-log"] = KernelEvents(tuple(KernelFault("0000:18:00", xid, seconds=7000) for xid in xids))
    assert await machine.verdict("xid") == verdict
    assert await machine.verdict("xid", after=3600) == verdict.replace("degraded", "healthy")


async def test_a_failure_of_nvlink_with_no_xid_fails_the_node_and_blames_no_gpu():
    machine = FakeGpuMachine()
    machine.readings["kernel-log"] = KernelEvents((KernelFault("", text="Failed to update Rx Detect", nvlink=True),))
    [result] = await machine.results("xid")
    assert (result.state, result.remedy, result.gpu, "gpu_down" in result.readings) == ("failed", "reboot", "", False)


async def test_a_failed_start_degrades_for_a_while_and_hides_no_xid():
    machine, start = FakeGpuMachine(), KernelFault("0000:18:00", seconds=7000, failed_start=True)
    machine.readings["kernel-log"] = KernelEvents((start, KernelFault("0000:18:00", 79)))
    assert [(result.state, result.readings["xid"]) for result in await machine.results("xid")] == [("failed", 79)]
    machine.readings["kernel-log"] = KernelEvents((start, KernelFault("0000:18:00", 31)))
    assert await machine.verdict("xid") == "degraded"
    assert await machine.verdict("xid", after=3600) == "healthy"


async def test_an_xid_identifies_its_gpu_by_uuid_or_else_by_pci_address():
    machine = FakeGpuMachine()
    faults = (
        KernelFault("0000:18:00", 31, uuid="GPU-a", times=4),
        KernelFault("0000:19:00"),
        KernelFault("0000:c1:00", sxid=12020),
    )
    machine.readings["kernel-log"] = KernelEvents(faults)
    assert [(result.gpu, result.state, result.readings["times"]) for result in await machine.results("xid")] == [
        ("GPU-a", "healthy", 4),
        ("0000:19:00", "failed", 1),
        ("0000:c1:00", "failed", 1),
    ]


@pytest.mark.parametrize(
    "limits", [{"nvml_deadline": "2m"}, {"busy_percent": 0}, {"kernel_log": "kmsg"}, {"driver_version": "latest"}]
)
def test_a_limit_out_of_bounds_is_refused(limits):
    with pytest.raises(ValidationError):
        GpuThresholds.model_validate(limits)
