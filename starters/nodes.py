from collections.abc import Sequence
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
    from drover.plan.views.fragmentation import Fragmentation
    from drover.plan.views.nodes import NodeView
    from starters._output.nodes import show_fleet, show_fragmentation, show_node
    from starters._output.terminal import print_line, show_json
    from starters._support.connect import with_kube_client, with_reader

    if node is not None and selector:
        raise DroverError(Code.BAD_INPUT, "Name a node or give a selector, not both.")
    name = None if node is None else NodeRequest.parse(node).node
    detail = with_reader(context, lambda reader: reader.node(name)) if name else None
    views: Sequence[NodeView]
    if detail:  # Only this node's pods were read.
        views, figures = [detail], Fragmentation(stranded_gpus=detail.gpus_stranded)
    else:
        listed = with_kube_client(context, lambda client: list_nodes(client, selector))
        views, figures = listed.nodes, listed.fragmentation
    if as_json:
        show_json({"nodes": [view.model_dump(mode="json") for view in views], "fragmentation": figures.model_dump()})
    elif detail:
        show_node(detail)
    elif views:
        show_fleet(views)
        show_fragmentation(figures)
    else:
        print_line(f"No node matches {selector}." if selector else "The cluster has no nodes.")


if __name__ == "__main__":
    run(nodes)
