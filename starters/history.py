from starters._support import options
from starters._support.run import run


def history(node: options.Node, context: options.Context = None, as_json: options.Json = False) -> None:
    """Show what has been done to a node, by whom and why."""
    from drover.model.common.requests import NodeRequest
    from starters._output.terminal import print_line, show_json, show_table
    from starters._support.connect import with_reader

    name = NodeRequest.parse(node).node
    entries = with_reader(context, lambda reader: reader.history(name))
    if as_json:
        show_json({"node": name, "history": [entry.model_dump(mode="json") for entry in entries]})
    elif entries:
        rows = [(f"{entry.at:%F %T}", entry.action, entry.by, entry.workflow_id, entry.detail) for entry in entries]
        show_table(("WHEN (UTC)", "WHAT", "WHO", "OPERATION", "DETAIL"), rows)
    else:
        print_line(f"Drover has no history for {name}.")


if __name__ == "__main__":
    run(history)
