"""What a manifest changes in a group, field by field."""

from enum import StrEnum

from pydantic import BaseModel


class Way(StrEnum):
    IN_PLACE = "in-place"
    REPLACES_NODES = "replaces-nodes"
    REFUSED = "refused"

    @property
    def label(self) -> str:
        return self.replace("-", " ")


class Difference(BaseModel):
    field: str  # For example, `disk.sizeGb` or `labels.KEY`.
    before: str  # This is empty if the field is not set.
    after: str
    way: Way = Way.IN_PLACE

    @property
    def top_level_field(self) -> str:
        return self.field.partition(".")[0]

    @property
    def description(self) -> str:
        return f"{self} ({self.way.label})"

    def __str__(self) -> str:
        return f"{self.field} {self.before or 'unset'} -> {self.after or 'unset'}"
