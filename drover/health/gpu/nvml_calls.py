"""Queries NVML about one GPU. Any call can block forever, so only the child process imports this module."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from ctypes import byref
from typing import Any

import pynvml as nvml  # type: ignore[import-untyped]

from drover.health.gpu import readings
from drover.health.kernel.parsing import normalise_pci_address

_UNSUPPORTED_ERRORS = {
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    nvml.NVML_ERROR_VGPU_ECC_NOT_SUPPORTED,
    nvml.NVML_ERROR_DEPRECATED,
    nvml.NVML_ERROR_INVALID_ARGUMENT,  # The field, threshold or counter is newer than the driver.
}
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by NVML's value type
_LINK_COUNTERS = (
    nvml.NVML_NVLINK_ERROR_DL_REPLAY,
    nvml.NVML_NVLINK_ERROR_DL_RECOVERY,
    nvml.NVML_NVLINK_ERROR_DL_CRC_FLIT,
    nvml.NVML_NVLINK_ERROR_DL_CRC_DATA,
)
_BLACKWELL_LINK_FIELDS = (nvml.NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS, nvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS)
_RETIREMENT_CAUSES = (
    nvml.NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS,
    nvml.NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR,
)


def _query(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except nvml.NVMLError as error:
        if error.value in _UNSUPPORTED_ERRORS:
            return None
        raise


def _query_either(new: Callable[..., Any], old: Callable[..., Any], *arguments: Any) -> Any:
    return _query(old, *arguments) if (value := _query(new, *arguments)) is None else value


def _field(gpu: Any, field: int, scope: int = 0) -> int:
    (value,) = nvml.nvmlDeviceGetFieldValues(gpu, [(field, scope)])
    if value.nvmlReturn:
        raise nvml.NVMLError(value.nvmlReturn)
    return int(getattr(value.value, _VALUE_MEMBERS[value.valueType]))


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _lengths(lists: Iterable[list[Any] | None]) -> int | None:
    return _total(len(items) for items in lists if items is not None)


def read_driver() -> readings.NvmlDriver:
    nvml.nvmlInit()
    return readings.NvmlDriver(_query(nvml.nvmlSystemGetDriverVersion), nvml.nvmlDeviceGetCount())


def read_identity(gpu: Any) -> readings.GpuIdentity:
    pci = _query(nvml.nvmlDeviceGetPciInfo, gpu)
    return readings.GpuIdentity(
        nvml.nvmlDeviceGetUUID(gpu),
        normalise_pci_address(pci.busId) if pci and pci.busId else None,
        _query(nvml.nvmlDeviceGetName, gpu),
        _flag(_query(nvml.nvmlDeviceGetPersistenceMode, gpu)),
        _mig_uuids(gpu),
    )


def _mig_uuids(gpu: Any) -> str | None:
    """List the GPU's MIG devices. An error means an empty slot or a missing permission, and not a faulty GPU."""
    uuids = []
    with suppress(nvml.NVMLError):
        for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
            with suppress(nvml.NVMLError):
                uuids.append(nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)))
    return " ".join(uuids) or None


def _recovery(gpu: Any) -> readings.RecoveryAction:
    return readings.RecoveryAction(_query(_field, gpu, nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION))


def _temperature(gpu: Any) -> readings.Temperature:
    def threshold(kind: int) -> int | None:
        return _query(nvml.nvmlDeviceGetTemperatureThreshold, gpu, kind) or None

    return readings.Temperature(
        _query_either(nvml.nvmlDeviceGetTemperatureV, nvml.nvmlDeviceGetTemperature, gpu, nvml.NVML_TEMPERATURE_GPU),
        threshold(nvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX),
        threshold(nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN),
        _query(_field, gpu, nvml.NVML_FI_DEV_MEMORY_TEMP) or None,
        threshold(nvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX),
        _query(nvml.nvmlDeviceGetMarginTemperature, gpu),
        _query(_field, gpu, nvml.NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT),
    )


def _utilization(gpu: Any) -> readings.Utilization:
    if (rates := _query(nvml.nvmlDeviceGetUtilizationRates, gpu)) is None:
        return readings.Utilization()  # This happens under MIG, where the other calls need more privileges.
    memory = _query(nvml.nvmlDeviceGetMemoryInfo, gpu)
    lists = nvml.nvmlDeviceGetComputeRunningProcesses, nvml.nvmlDeviceGetGraphicsRunningProcesses
    processes = _lengths(_query(call, gpu) for call in lists)
    return readings.Utilization(rates.gpu, memory and memory.used >> 20, memory and memory.total >> 20, processes)


def _power(gpu: Any) -> readings.Power:
    milliwatts = (
        _query(nvml.nvmlDeviceGetPowerUsage, gpu),
        _query(nvml.nvmlDeviceGetEnforcedPowerLimit, gpu),
        _query(nvml.nvmlDeviceGetPowerManagementDefaultLimit, gpu),
    )
    return readings.Power(*(value and round(value / 1000) for value in milliwatts))


def _clocks(gpu: Any) -> readings.Clocks:
    return readings.Clocks(
        _query_either(nvml.nvmlDeviceGetCurrentClocksEventReasons, nvml.nvmlDeviceGetCurrentClocksThrottleReasons, gpu),
        _query(nvml.nvmlDeviceGetClockInfo, gpu, nvml.NVML_CLOCK_SM),
        _query(nvml.nvmlDeviceGetClockInfo, gpu, nvml.NVML_CLOCK_MEM),
    )


def _ecc(gpu: Any) -> readings.Ecc:
    mode, sram = _query(nvml.nvmlDeviceGetEccMode, gpu), nvml.c_nvmlEccSramErrorStatus_v1_t()
    has_sram = _query(nvml.nvmlDeviceGetSramEccErrorStatus, gpu, byref(sram)) is not None
    return readings.Ecc(
        mode and bool(mode[0]),
        _query(nvml.nvmlDeviceGetTotalEccErrors, gpu, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC),
        bool(sram.bThresholdExceeded) if has_sram else None,
    )


def _row_remap(gpu: Any) -> readings.RowRemap:
    corrected, uncorrected, pending, failed = _query(nvml.nvmlDeviceGetRemappedRows, gpu) or [None] * 4
    return readings.RowRemap(corrected, uncorrected, _flag(pending), _flag(failed))


def _retired_pages(gpu: Any) -> readings.RetiredPages:
    return readings.RetiredPages(
        _lengths(_query(nvml.nvmlDeviceGetRetiredPages, gpu, cause) for cause in _RETIREMENT_CAUSES),
        _flag(_query(nvml.nvmlDeviceGetRetiredPagesPendingStatus, gpu)),
    )


def _nvlink(gpu: Any) -> readings.NvLink:
    if (mig := _query(nvml.nvmlDeviceGetMigMode, gpu)) and mig[0]:
        return readings.NvLink(mig=True)
    if (links := _query(_field, gpu, nvml.NVML_FI_DEV_NVLINK_LINK_COUNT)) is None:
        return readings.NvLink()
    active = [link for link in range(links) if _query(nvml.nvmlDeviceGetNvLinkState, gpu, link)]
    return readings.NvLink(links, len(active), _total(_link_errors(gpu, link) for link in active))


def _link_errors(gpu: Any, link: int) -> int | None:
    errors = _total(_query(nvml.nvmlDeviceGetNvLinkErrorCounter, gpu, link, counter) for counter in _LINK_COUNTERS)
    return _total(_query(_field, gpu, field, link) for field in _BLACKWELL_LINK_FIELDS) if errors is None else errors


def _fabric(gpu: Any) -> readings.Fabric:
    for call, info in (
        (nvml.nvmlDeviceGetGpuFabricInfoV, nvml.c_nvmlGpuFabricInfo_v3_t()),
        (nvml.nvmlDeviceGetGpuFabricInfoV, nvml.c_nvmlGpuFabricInfo_v2_t()),
        (nvml.nvmlDeviceGetGpuFabricInfo, nvml.c_nvmlGpuFabricInfo_t()),
    ):
        if _query(call, gpu, byref(info)) is not None:
            return readings.Fabric(info.state, info.status, getattr(info, "healthSummary", None))
    return readings.Fabric()


def _pcie(gpu: Any) -> readings.Pcie:
    return readings.Pcie(
        _query(nvml.nvmlDeviceGetCurrPcieLinkWidth, gpu),
        _query(nvml.nvmlDeviceGetMaxPcieLinkWidth, gpu),
        _query(nvml.nvmlDeviceGetCurrPcieLinkGeneration, gpu),
        _query(nvml.nvmlDeviceGetPcieReplayCounter, gpu),
    )


READERS: dict[type, Callable[[Any], object]] = {
    readings.RecoveryAction: _recovery,
    readings.Temperature: _temperature,
    readings.Utilization: _utilization,
    readings.Power: _power,
    readings.Clocks: _clocks,
    readings.Ecc: _ecc,
    readings.RowRemap: _row_remap,
    readings.RetiredPages: _retired_pages,
    readings.NvLink: _nvlink,
    readings.Fabric: _fabric,
    readings.Pcie: _pcie,
}
