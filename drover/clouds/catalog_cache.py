"""A disk cache of catalogs, because reading one from its cloud imports the SDK and takes many seconds."""

from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path
from pydantic import ValidationError

from drover.model.clouds.accounts import Account
from drover.model.clouds.hardware import Catalog
from drover.model.common.text import fingerprint


class CatalogCache:
    """One account's cached catalogs. Accounts do not share them, because their zones and restrictions differ."""

    def __init__(self, folder: Path | None, account: Account) -> None:
        self._folder = (folder or user_cache_path("gpu-drover")) / "catalogs"
        self._prefix = f"{account.provider}-{fingerprint(account.model_dump_json())}"

    def read(self, region: str) -> Catalog | None:
        try:
            return Catalog.model_validate_json(self._file(region).read_bytes())
        except (OSError, ValidationError):
            return None

    def write(self, catalog: Catalog) -> None:
        """Save the catalog if possible. A failure is ignored, because it only makes the next read slower."""
        draft = self._folder / f"draft-{uuid4().hex}"
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            draft.write_text(catalog.model_dump_json())
            draft.replace(self._file(catalog.region))
        with suppress(OSError):
            draft.unlink()

    def _file(self, region: str) -> Path:
        return self._folder / f"{self._prefix}-{region}.json"
