"""Results derived from weights, dropped when the weights change or die.

A weight is known by the memory that it views, not by its Python object. So a view made afresh on every call
still hits, `weight.data = other` misses, and one compiled graph can serve many layers or models in turn.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from torch import Tensor

from graphlift_quant.passes.watching import Snapshot

Value = TypeVar("Value")

_CACHES: "weakref.WeakSet[WeightCache[Any]]" = weakref.WeakSet()


def repack() -> None:
    """Make every int8 graph read all of its weights again, and recalibrate, on its next call.

    Only needed after a write to a small part of a large weight that torch does not count, as through `.data`.
    """
    for cache in list(_CACHES):
        cache.clear()


class _Entry(NamedTuple, Generic[Value]):
    snapshot: Snapshot
    value: Value
    watches: list[object]


class WeightCache(Generic[Value]):
    """A value must not refer to the tensors that it was built from, or they would never die."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry[Value]] = {}
        _CACHES.add(self)

    def get(self, tensors: Sequence[Tensor], build: Callable[..., Value], *arguments: object) -> Value:
        key = tuple(map(Tensor.data_ptr, tensors))
        entry = self._entries.get(key)
        if entry is None or not entry.snapshot.matches(tensors):
            entry = self._entries[key] = _Entry(
                Snapshot(tensors), build(*arguments), self._watch(key, tensors)
            )
        return entry.value

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        self._entries.clear()

    def _watch(self, key: Hashable, tensors: Sequence[Tensor]) -> list[object]:
        cache = weakref.ref(self)

        def forget(_: object) -> None:
            if (alive := cache()) is not None:
                alive._entries.pop(key, None)

        return [weakref.ref(tensor.untyped_storage(), forget) for tensor in tensors]
