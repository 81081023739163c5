from typing import Annotated

import typer

from starters._support.run import run


def schema(
    crd: Annotated[bool, typer.Option("--crd", help="Print the CustomResourceDefinition instead.")] = False,
) -> None:
    """Print the JSON Schema of a NodeGroup manifest, for editors."""
    from drover.kube.crd import node_group_crd
    from drover.manifests.schema import manifest_schema
    from starters._output.terminal import show_json

    show_json(node_group_crd() if crd else manifest_schema())


if __name__ == "__main__":
    run(schema)
