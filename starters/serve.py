from typing import Annotated

import typer

from starters._support.run import run


def serve(
    listen: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="The bind address: 0.0.0.0 in a pod. Default: `server.listen`, or 127.0.0.1."
        ),
    ] = "",
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="The port. Default: `server.port`, or 9420.")
    ] = None,
) -> None:
    """Serve the console and the API, and receive alerts. Alert senders need the token in DROVER_ALERT_TOKEN."""
    import asyncio

    from drover.logs import configure_logs
    from drover.settings import load_settings
    from workers import server

    configure_logs()
    settings = load_settings()
    settings.server.listen = listen or settings.server.listen
    settings.server.port = settings.server.port if port is None else port
    asyncio.run(server.serve(settings))


if __name__ == "__main__":
    run(serve)
