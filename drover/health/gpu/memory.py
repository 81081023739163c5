"""Checks a GPU's memory for ECC errors, remapped rows and retired pages."""

from drover.health.check import CheckContext
from drover.health.gpu.evaluation import HEALTHY, UNSUPPORTED, GpuEvaluation
from drover.health.gpu.history import track_gpu_counter
from drover.health.gpu.readings import Ecc, RetiredPages, RowRemap
from drover.model.common.text import pluralise
from drover.model.health.results import Remedy, State


def evaluate_ecc(errors: Ecc, uuid: str, context: CheckContext) -> GpuEvaluation:
    new = track_gpu_counter(context, uuid, errors.uncorrected, first=0)
    if errors.sram_threshold_exceeded:
        return GpuEvaluation(State.FAILED, "Uncorrected SRAM errors have exceeded NVIDIA's limit", Remedy.REPLACE)
    if new:
        return GpuEvaluation(State.DEGRADED, pluralise(new, "new uncorrected memory error"), Remedy.RESET_GPU)
    if errors.enabled is False:
        return GpuEvaluation(State.DEGRADED if context.limits.gpu.require_ecc else State.SKIPPED, "ECC is off")
    return UNSUPPORTED if errors.uncorrected is None else HEALTHY


def evaluate_row_remap(rows: RowRemap, uuid: str, context: CheckContext) -> GpuEvaluation:
    if rows.failed:
        return GpuEvaluation(State.FAILED, "A bad row of memory could not be remapped", Remedy.REPLACE)
    if rows.pending:
        return GpuEvaluation(State.DEGRADED, "A bad row of memory is in use until the GPU is reset", Remedy.RESET_GPU)
    return UNSUPPORTED if rows.pending is None else HEALTHY


def evaluate_retired_pages(retired: RetiredPages, uuid: str, context: CheckContext) -> GpuEvaluation:
    if (retired.pages or 0) >= context.limits.gpu.retired_pages:
        return GpuEvaluation(State.FAILED, f"{retired.pages} pages of memory are retired", Remedy.REPLACE)
    if retired.pending:
        return GpuEvaluation(State.DEGRADED, "A bad page of memory is in use until the GPU is reset", Remedy.RESET_GPU)
    return UNSUPPORTED if retired.pages is None and retired.pending is None else HEALTHY
