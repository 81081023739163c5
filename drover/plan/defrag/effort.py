"""Limits the search by counting its work, in units of about a microsecond. A clock would make plans vary."""


class Effort:
    def __init__(self, limit: int) -> None:
        self.spent = 0
        self.limit = limit

    @property
    def left(self) -> int:
        return self.limit - self.spent

    def has_reached(self, mark: int) -> bool:
        return self.spent >= min(mark, self.limit)
