from typing import Annotated

import typer

from starters._support import completion, options
from starters._support.run import run


def nodes(
    node: Annotated[
        str | None, typer.Argument(metavar="NODE", autocompletion=completion.nodes, help="A node to show in detail.")
    ] = None,
    selector: options.Selector = "",
    context: options.Context = None,
    as_json: options.Json = False,
) -> None:
    """Show each node's stage, health, holds, GPUs and workloads."""
    import gc

    gc.disable()  # reading a fleet creates many objects and no garbage, and the process ends soon
    from drover.control.node_list import list_nodes
    from drover.model.common.errors import Code, DroverError
    from drover.model.common.requests import NodeRequest
    from starters._output.nodes import show_fleet, show_node
    from starters._output.terminal import print_line, show_json
    from starters._support.connect import with_kube_client, with_reader

    if node is not None and selector:
        raise DroverError(Code.BAD_INPUT, "Name a node or give a selector, not both.")
    name = None if node is None else NodeRequest.parse(node).node
    detail = with_reader(context, lambda reader: reader.node(name)) if name else None
    views = [detail] if detail else with_kube_client(context, lambda client: list_nodes(client, selector))
    if as_json:
        show_json({"nodes": [view.model_dump(mode="json") for view in views]})
    elif detail:
        show_node(detail)
    elif views:
        show_fleet(views)
    else:
        print_line(f"No node matches {selector}." if selector else "The cluster has no nodes.")


if __name__ == "__main__":
    run(nodes)
