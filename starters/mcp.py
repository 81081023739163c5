from typing import Annotated

import typer

from starters._support import options
from starters._support.run import run


def mcp(
    approve_within: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a proposal waits for approval before it expires.")
    ] = "24h",
    context: options.Context = None,
) -> None:
    """Let an assistant read the fleet and propose changes, over MCP on stdin and stdout. It cannot approve them."""
    import asyncio
    import sys

    from drover.logs import configure_logs
    from drover.model.common.durations import parse_duration
    from drover.model.common.errors import Code, DroverError
    from drover.settings import load_settings
    from starters._output.terminal import err, print_line
    from starters._support.identity import current_username

    try:
        within = parse_duration(approve_within)
    except ValueError as error:
        raise DroverError(Code.BAD_INPUT, f"--approve-within: {error}.") from None
    settings = load_settings()
    settings.context = context or settings.context
    if sys.stdin.isatty():
        print_line("Waiting for MCP messages. An MCP client normally starts this command. Ctrl-D ends it.", "dim", err)
    configure_logs()

    from workers.assistant.server import serve

    asyncio.run(serve(settings, within, current_username()))


if __name__ == "__main__":
    run(mcp)
