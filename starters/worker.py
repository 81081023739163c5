from typing import Annotated

import typer

from starters._support import options
from starters._support.run import run


def worker(
    embedded: Annotated[bool, typer.Option("--embedded", help="Also run a local Temporal, with its UI.")] = False,
    context: options.Context = None,
    listen: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on. Default: `worker.listen`, or 127.0.0.1.")
    ] = "",
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, max=65535, help="The port for probes and metrics. Default: `worker.port`, or none."
        ),
    ] = None,
) -> None:
    """Run a worker, which executes the runbooks against a cluster."""
    import asyncio
    import sys

    import structlog

    from drover.logs import configure_logs
    from drover.model.common.errors import DroverError, ExitCode
    from drover.settings import load_settings
    from workers.runbook_worker import serve

    configure_logs()
    try:
        settings = load_settings()
        settings.context = context or settings.context
        settings.worker.listen = listen or settings.worker.listen
        settings.worker.port = settings.worker.port if port is None else port
        asyncio.run(serve(settings, embedded=embedded))
    except DroverError as error:
        if sys.stderr.isatty():
            raise
        structlog.get_logger().error("worker failed", code=error.code, cause=error.cause, way_out=error.way_out)
        raise typer.Exit(error.code.exit) from None
    except Exception:
        structlog.get_logger().exception("worker crashed")
        raise typer.Exit(ExitCode.FAILED) from None


if __name__ == "__main__":
    run(worker)
