"""Whether a GPU's memory is sound."""

from drover.health.check import Context
from drover.health.gpu.history import recent_rise
from drover.health.gpu.readings import Ecc, RetiredPages, RowRemap
from drover.health.gpu.verdicts import HEALTHY, UNSUPPORTED, Verdict
from drover.model.common.text import count
from drover.model.health.results import Remedy, State


def ecc(errors: Ecc, uuid: str, context: Context) -> Verdict:
    new = recent_rise(context, uuid, errors.uncorrected, first=0)
    if errors.sram_threshold_exceeded:
        return Verdict(State.FAILED, "Its SRAM has had more uncorrected errors than NVIDIA allows", Remedy.REPLACE)
    if new:
        return Verdict(State.DEGRADED, count(new, "new uncorrected memory error"), Remedy.RESET_GPU)
    if errors.enabled is False:
        return Verdict(State.DEGRADED if context.limits.gpu.require_ecc else State.SKIPPED, "ECC is off")
    return UNSUPPORTED if errors.uncorrected is None else HEALTHY


def row_remap(rows: RowRemap, uuid: str, context: Context) -> Verdict:
    if rows.failed:
        return Verdict(State.FAILED, "A bad row of memory could not be remapped", Remedy.REPLACE)
    if rows.pending:
        return Verdict(State.DEGRADED, "A bad row of memory is in use until the GPU is reset", Remedy.RESET_GPU)
    return UNSUPPORTED if rows.pending is None else HEALTHY


def retired_pages(retired: RetiredPages, uuid: str, context: Context) -> Verdict:
    if (retired.pages or 0) >= context.limits.gpu.retired_pages:
        return Verdict(State.FAILED, f"{retired.pages} pages of memory are retired", Remedy.REPLACE)
    if retired.pending:
        return Verdict(State.DEGRADED, "A bad page of memory is in use until the GPU is reset", Remedy.RESET_GPU)
    return UNSUPPORTED if retired.pages is None and retired.pending is None else HEALTHY
