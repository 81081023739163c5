"""A query of the catalog of accelerators."""

from typing import Annotated, ClassVar

from pydantic import Field

from drover.model.clouds.common import Region
from drover.model.common.config_base import any_spelling
from drover.model.common.enums import Cloud
from drover.model.common.requests import Request


class CatalogQuery(Request):
    default_field: ClassVar[str] = "model"
    example: ClassVar[str] = '{"provider": "aws", "model": "H100"}'

    account: Annotated[str, Field(max_length=100)] = ""
    provider: Annotated[Cloud, any_spelling(Cloud)] | None = None
    region: Region | None = None
    model: Annotated[str, Field(max_length=100)] = ""
    refresh: bool = False  # Ask the cloud even if the cache is fresh.
