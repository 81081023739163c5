"""One log format for Drover and its libraries: coloured on a terminal, JSON lines anywhere else."""

import logging
import sys

import structlog
from structlog import processors
from structlog.typing import EventDict, Processor, WrappedLogger

from drover.model.common.text import printable

_ON_EVERY_LINE = ("node", "group", "workflow_id")


def configure_logs() -> None:
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        _with_temporal_context,
        structlog.stdlib.add_log_level,
        processors.TimeStamper(fmt="iso"),
    ]
    rendering: list[Processor] = [_with_every_key, processors.format_exc_info, processors.JSONRenderer()]
    if sys.stderr.isatty():
        rendering = [_for_a_terminal, structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler(sys.stderr)
    formatting = [structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendering]
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=shared, processors=formatting))
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    logging.captureWarnings(True)


def _with_temporal_context(_: WrappedLogger, __: str, line: EventDict) -> EventDict:
    """Add the workflow id to the Temporal SDK's own log lines, which carry it on their log record."""
    for name in ("temporal_workflow", "temporal_activity"):
        if context := getattr(line.get("_record"), name, None):
            line.setdefault("workflow_id", context.get("workflow_id"))
    return line


def _with_every_key(_: WrappedLogger, __: str, line: EventDict) -> EventDict:
    return {**line, **{key: line.get(key) or None for key in _ON_EVERY_LINE}}


def _for_a_terminal(_: WrappedLogger, __: str, line: EventDict) -> EventDict:
    return {key: printable(value) if isinstance(value, str) else value for key, value in line.items() if value}
