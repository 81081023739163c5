from typing import Annotated

import typer

from starters._support.run import run


def agent(
    node: Annotated[
        str, typer.Option(metavar="NAME", envvar="NODE_NAME", help="This machine's Node name. Default: the hostname.")
    ] = "",
) -> None:
    """Run the node agent, which serves health checks to the workers and watches the kernel log."""
    import asyncio
    import socket

    from drover.logs import configure_logs
    from drover.model.common.requests import NodeRequest
    from drover.settings import load_settings
    from workers.node_agent import serve

    configure_logs()
    asyncio.run(serve(load_settings(), NodeRequest.parse(node or socket.gethostname()).node))


if __name__ == "__main__":
    run(agent)
