"""Results derived from weights, dropped when the weights change or die.

A weight is known by the memory that it views, not by its Python object. So a view made afresh on every call
still hits, `weight.data = other` misses, and one compiled graph can serve many layers or models in turn.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from torch import Tensor

from graphlift_quant.compat import write_count

Value = TypeVar("Value")

_CACHES: "weakref.WeakSet[WeightCache[Any]]" = weakref.WeakSet()


def repack() -> None:
    """Make every int8 graph read its weights again, and recalibrate, on its next call.

    Only needed after a write that torch does not record: through `.data` or NumPy, or to an inference tensor.
    """
    for cache in list(_CACHES):
        cache.clear()


def state_of(weight: Tensor) -> tuple[Hashable, int]:
    """The memory that it views, and the count of writes to that."""
    place = id(weight.untyped_storage()), weight.storage_offset(), weight.shape, weight.stride()
    return place, write_count(weight)


class WeightCache(Generic[Value]):
    """A value must not refer to the tensors that it was built from, or they would never die."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[list[int], Value, list[object]]] = {}
        # For callers, keyed by `state_of` and whatever else they like. Emptied when any value is dropped.
        self.shortcuts: dict[Hashable, Callable[..., Tensor]] = {}
        _CACHES.add(self)

    def get(self, tensors: Sequence[Tensor], build: Callable[..., Value], *arguments: object) -> Value:
        states = [state_of(tensor) for tensor in tensors]
        key, versions = tuple([place for place, _ in states]), [version for _, version in states]
        if (entry := self._entries.get(key)) is not None:
            if entry[0] == versions:
                return entry[1]
            self.shortcuts.clear()
        value = build(*arguments)
        self._entries[key] = versions, value, self._watch(key, tensors)
        return value

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        self._entries.clear()
        self.shortcuts.clear()

    def _watch(self, key: Hashable, tensors: Sequence[Tensor]) -> list[object]:
        cache = weakref.ref(self)

        def forget(_: object) -> None:
            if (alive := cache()) is not None:
                alive._entries.pop(key, None)
                alive.shortcuts.clear()

        return [weakref.ref(tensor.untyped_storage(), forget) for tensor in tensors]
