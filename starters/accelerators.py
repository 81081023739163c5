from typing import Annotated

import typer

from starters._support import options
from starters._support.run import run


def accelerators(
    provider: Annotated[str, typer.Option(metavar=options.CLOUDS, help="The cloud. Default: the account's.")] = "",
    region: Annotated[str, typer.Option(metavar="NAME", help="The region. Default: the account's.")] = "",
    model: Annotated[str, typer.Option(metavar="NAME", help="Show only this GPU model, such as H100.")] = "",
    account: Annotated[str, typer.Option(metavar="NAME", help="The cloud account, if you have several.")] = "",
    refresh: Annotated[bool, typer.Option("--refresh", help="Ignore the cached catalog and ask the cloud.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show the GPUs that a cloud sells in a region, with their machine types, zones and prices."""
    import asyncio

    from drover.clouds.cloud_accounts import CloudAccounts
    from drover.model.clouds.catalog_query import CatalogQuery
    from drover.settings import load_settings
    from starters._output.catalog import show_accelerators
    from starters._output.terminal import show_json

    where = {"account": account, "provider": provider or None, "region": region or None}
    query = CatalogQuery.parse({**where, "model": model, "refresh": refresh})
    catalog = asyncio.run(CloudAccounts(load_settings()).accelerators(query))
    if as_json:
        show_json(catalog.model_dump(mode="json"))
    else:
        show_accelerators(catalog)


if __name__ == "__main__":
    run(accelerators)
