"""The base of the records that workers read from Kubernetes, change, and write back."""

from pydantic import BaseModel


class StoredModel(BaseModel, extra="allow"):
    """Keeps the fields that it does not know: during an upgrade, a newer worker has written them."""


class StoredValue(StoredModel, frozen=True):
    """Equal by the fields that it knows. One copy may spell a newer field's default out, and another not."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)
