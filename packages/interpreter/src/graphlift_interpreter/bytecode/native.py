"""How the running CPython lays out a code object. Importing this works on any Python.

Positions are in code units of two bytes. A *shape* is a native stack as an int: a leading 1, then one bit
for each slot, the top last, set where the slot is one of CPython's NULL call slots.
"""

from __future__ import annotations

import inspect
import opcode
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

VERSION = sys.version_info[:2]
SUPPORTED = sys.implementation.name == "cpython" and (3, 11) <= VERSION <= (3, 14)

NULL_ABOVE_CALLABLE = VERSION >= (3, 13)
EMPTY_SHAPE = 1
SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_LINE_WITHOUT_COLUMNS = 0x80 | 13 << 3
_UNITS_PER_LINE_ENTRY = 8


def _cache_sizes() -> list[int]:
    sizes: Any = getattr(opcode, "_inline_cache_entries", {})
    return [sizes.get(name, 0) for name in opcode.opname] if isinstance(sizes, dict) else list(sizes)


CACHE_SIZES = _cache_sizes()


def count_values(shape: int) -> int:
    """The depth of the neutral stack."""
    return shape.bit_length() - shape.bit_count()


class Protection(NamedTuple):
    """An entry of the exception table."""

    start: int
    size: int
    target: int
    depth: int
    keeps_offset: bool


def read_exception_table(table: bytes) -> Iterator[Protection]:
    numbers = []
    number = 0
    for byte in table:
        number = number << 6 | byte & 63
        if not byte & 64:
            numbers.append(number)
            number = 0
    for index in range(0, len(numbers), 4):
        start, size, target, packed = numbers[index : index + 4]
        yield Protection(start, size, target, packed >> 1, bool(packed & 1))


def write_exception_table(protections: Iterable[Protection]) -> bytes:
    table = bytearray()
    for start, size, target, depth, keeps_offset in protections:
        first = len(table)
        for number in (start, size, target, depth << 1 | keeps_offset):
            for shift in range((number.bit_length() - 1) // 6 * 6, 0, -6):
                table.append(64 | number >> shift & 63)
            table.append(number & 63)
        table[first] |= 128
    return bytes(table)


def write_lines(units: int, delta: int) -> bytes:
    """Location entries that put `units` code units `delta` lines after the previous ones, with no columns."""
    table = bytearray()
    for done in range(0, units, _UNITS_PER_LINE_ENTRY):
        table.append(_LINE_WITHOUT_COLUMNS | min(units - done, _UNITS_PER_LINE_ENTRY) - 1)
        number = 0 if done else abs(delta) << 1 | (delta < 0)
        while number >= 64:
            table.append(64 | number & 63)
            number >>= 6
        table.append(number)
    return bytes(table)
