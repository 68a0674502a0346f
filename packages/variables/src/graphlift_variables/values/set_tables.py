"""The hash table of a real set. It decides the order of any set made from it, and its own after a change."""

from __future__ import annotations

import ctypes
from typing import Any

_WORD = ctypes.POINTER(ctypes.c_ssize_t)
_next_entry = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, _WORD, _WORD, _WORD)(
    ("_PySet_NextEntry", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """PySetObject, after what every object starts with."""

    _fields_ = tuple((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask", "table", "hash", "finger"))


def table_of(members: Any) -> tuple[int, ...]:
    """How many slots have been used, how many there are, where `pop` starts, and each member's slot."""
    header = _Header.from_address(id(members) + object.__basicsize__)
    position, unused = ctypes.c_ssize_t(0), ctypes.c_ssize_t(0)
    table = [header.fill, header.mask, header.finger]
    while _next_entry(ctypes.py_object(members), position, unused, unused):
        table.append(position.value)
    return tuple(table)


def replica_of(members: Any, keys: list[Any]) -> set[Any] | None:
    """A new set that will behave as `members` does, whose keys are `keys`, if a natural way makes one."""
    table = table_of(members)
    for replica in (set(members), set(keys), set(dict.fromkeys(keys))):
        if table_of(replica) == table and all(a is b for a, b in zip(replica, keys, strict=True)):
            return replica
    return None
