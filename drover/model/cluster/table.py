"""An indexed collection of Kubernetes objects of one kind."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from drover.model.cluster.objects import KubeObject

Item = TypeVar("Item", bound=KubeObject)
Index = Callable[[Item], str | set[str] | None]


class ObjectTable(Generic[Item]):
    """Stores objects by key and by any number of indexes. An index function returns a value, a set of them, or None."""

    def __init__(self, *, by_uid: bool = False, **indexes: Index[Item]) -> None:
        self.enricher: Callable[[Item], Item] | None = None  # Adds data from other tables to each object that is put.
        self.on_change: Callable[[Item], None] | None = None  # Called once with the old object and once with the new.
        self._by_uid = by_uid
        self._items: dict[str, Item] = {}
        self._indexes = {"namespace": lambda item: item.namespace, **indexes}
        self._indexed: dict[str, dict[str, dict[str, Item]]] = {name: {} for name in self._indexes}

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items.values())

    def key_of(self, item: KubeObject) -> str:
        return item.uid if self._by_uid else item.key

    def get(self, key: str) -> Item | None:
        return self._items.get(key)

    def where(self, **wanted: str) -> list[Item]:
        ((index, value),) = wanted.items()
        return list(self._indexed[index].get(value, {}).values())

    def index_values(self, index: str) -> list[str]:
        return list(self._indexed[index])

    def put(self, item: Item) -> None:
        key, item = self.key_of(item), self.enrich(item)
        before = self._items.get(key)
        self._unindex(key)
        self._items[key] = item
        for index, value in self._index_entries(item):
            self._indexed[index].setdefault(value, {})[key] = item
        if self.on_change:
            for changed in filter(None, (before, item)):
                self.on_change(changed)

    def enrich(self, item: Item) -> Item:
        return self.enricher(item) if self.enricher else item

    def remove(self, key: str) -> None:
        self._unindex(key)
        if (removed := self._items.pop(key, None)) and self.on_change:
            self.on_change(removed)

    def _unindex(self, key: str) -> None:
        for index, value in self._index_entries(self._items[key]) if key in self._items else ():
            del self._indexed[index][value][key]
            if not self._indexed[index][value]:
                del self._indexed[index][value]

    def _index_entries(self, item: Item) -> list[tuple[str, str]]:
        found = ((name, index(item)) for name, index in self._indexes.items())
        return [
            (name, value) for name, values in found for value in ([values] if isinstance(values, str) else values or ())
        ]
