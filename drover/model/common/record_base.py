"""The base of the records that workers read from Kubernetes, change, and write back."""

from pydantic import BaseModel


class StoredModel(BaseModel, extra="allow"):
    """Preserves unknown fields, because during an upgrade a newer worker may have written them."""


class StoredValue(StoredModel, frozen=True):
    """Compares only known fields, because one copy may spell out a newer field's default and another omit it."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)
