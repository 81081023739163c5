"""Runs checks. Every check gets a result even if its source or its evaluation raises, and none defaults to healthy."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from drover.health.check import CheckContext, CheckFinding, HealthCheck, NotApplicable, Unreadable
from drover.health.machine import MachineReader
from drover.model.common.enums import Vendor
from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.common.text import printable, shorten
from drover.model.health.results import CheckResult, Dimension, HealthReport, Remedy, State
from drover.model.health.rules import CheckConfig

_Listener = Callable[[object], None] | None


class CheckRunner:
    def __init__(self, checks: Sequence[HealthCheck[Any]], machine: MachineReader, on_read: _Listener = None) -> None:
        self._checks = checks
        self._on_read = on_read
        self._machine = machine
        self._boot_id = ""
        self._history: defaultdict[str, dict[Any, Any]] = defaultdict(dict)

    async def run_checks(self, config: CheckConfig) -> HealthReport:
        machine, only = self._machine, config.only
        require_known_checks([check.name for check in self._checks], only)
        chosen = [check for check in self._checks if not only or check.name in only or check.dimension in only]
        if (boot_id := machine.boot_id()) != self._boot_id:
            self._boot_id, self._history = boot_id, defaultdict(dict)
        vendor = config.vendor or machine.vendor()
        skipped = {check.name: reason for check in chosen if (reason := _why_skipped(check, config, vendor))}
        sources = list(dict.fromkeys(check.source for check in chosen if check.name not in skipped))
        values = await asyncio.gather(*(machine.read(source, config) for source in sources), return_exceptions=True)
        read, uptime, at = dict(zip(sources, values, strict=True)), machine.uptime(), datetime.now(UTC)
        if self._on_read:
            for value in values:
                self._on_read(value)
        results = []
        for check in chosen:
            value = NotApplicable(skipped[check.name]) if check.name in skipped else read[check.source]
            findings = _evaluate(check, value, CheckContext(config, uptime, self._history[check.name]))
            results += [_result(check, finding, at) for finding in findings]
        return HealthReport.model_construct(boot_id=boot_id, results=results)


def require_known_checks(checks: Sequence[str], names: Sequence[str]) -> None:
    known = [*Dimension, *checks]
    for name in names:
        if name not in known:
            way_out = did_you_mean(name, known) or f"They are {', '.join(known)}."
            raise DroverError(Code.BAD_INPUT, f"There is no check or dimension named {shorten(name, 60)}.", way_out)


def _why_skipped(check: HealthCheck[Any], config: CheckConfig, vendor: Vendor | None) -> str:
    if check.name in config.limits.skip or check.dimension in config.limits.skip:
        return "The settings skip this check"
    if check.nvidia_only and vendor is Vendor.AMD:
        return "This check is for NVIDIA GPUs, and this machine has AMD GPUs"
    return "This machine has no GPU" if check.nvidia_only and config.gpus == 0 else ""


def _evaluate(check: HealthCheck[Any], value: Any, context: CheckContext) -> list[CheckFinding]:
    try:
        if isinstance(value, BaseException):
            raise value
        if isinstance(findings := check.evaluate(value, context), CheckFinding):
            return [findings]
        return list(findings) or [CheckFinding(State.UNKNOWN, "The check returned no result")]
    except NotApplicable as reason:
        return [CheckFinding(State.SKIPPED, str(reason))]
    except Unreadable as reason:
        return [CheckFinding(State.UNKNOWN, str(reason))]
    except Exception as error:
        return [CheckFinding(State.UNKNOWN, f"{type(error).__name__}: {error}")]


def _result(check: HealthCheck[Any], finding: CheckFinding, at: datetime) -> CheckResult:
    is_fault = finding.state in (State.DEGRADED, State.FAILED)
    return CheckResult.model_construct(
        check=check.name,
        dimension=check.dimension,
        state=finding.state,
        summary=shorten(printable(finding.summary)),
        readings=finding.readings,
        gpu=finding.gpu,
        remedy=finding.remedy if is_fault else Remedy.NONE,
        fails_if_it_lasts=finding.fails_if_it_lasts,
        at=at,
    )
