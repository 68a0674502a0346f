"""Writes native instructions in front of a code object's own, which stay as they are.

Jumps are relative, so only the exception table has to move. Every jump written here goes forward.
"""

from __future__ import annotations

import opcode
from collections.abc import Hashable
from types import CodeType
from typing import NamedTuple

from graphlift_interpreter.bytecode.native import (
    CACHE_SIZES,
    NULL_ABOVE_CALLABLE,
    VERSION,
    Protection,
    read_exception_table,
    write_exception_table,
    write_lines,
)

_JUMP_PREFIXES = 3


class Original(NamedTuple):
    """The label of a unit of the original code."""

    unit: int


class Assembler:
    def __init__(self, code: CodeType) -> None:
        self._code = code
        self._raw = bytearray()
        self._constants = list(code.co_consts)
        self._labels: dict[Hashable, int] = {}
        self._jumps: list[tuple[int, int, Hashable]] = []
        self._protections: list[tuple[int, int, Hashable, int, bool]] = []
        self._lines = [(0, code.co_firstlineno)]

    @property
    def position(self) -> int:
        return len(self._raw) // 2

    def emit(self, name: str, arg: int = 0) -> None:
        for shift in range((arg.bit_length() - 1) // 8 * 8, 0, -8):
            self._raw.extend((opcode.EXTENDED_ARG, arg >> shift & 255))
        number = opcode.opmap[name]
        self._raw.extend((number, arg & 255))
        self._raw.extend(bytes(2 * CACHE_SIZES[number]))

    def constant(self, value: object) -> None:
        self.emit("LOAD_CONST", len(self._constants))
        self._constants.append(value)

    def sink(self, count: int) -> None:
        """Move the top of the stack under the next `count` slots."""
        for distance in range(count + 1, 1, -1):
            self.emit("SWAP", distance)

    def insert_null(self, count: int) -> None:
        """Put a NULL under the top `count` slots."""
        self.emit("PUSH_NULL")
        self.sink(count)

    def call(self, count: int) -> None:
        """Call what lies under `count` arguments."""
        self.insert_null(count if NULL_ABOVE_CALLABLE else count + 1)
        if VERSION < (3, 12):
            self.emit("PRECALL", count)
        self.emit("CALL", count)

    def call_spread(self, has_keywords: bool) -> None:
        count = 1 + has_keywords
        self.insert_null(count if NULL_ABOVE_CALLABLE else count + 1)
        if VERSION < (3, 14):
            self.emit("CALL_FUNCTION_EX", has_keywords)
            return
        if not has_keywords:
            self.emit("PUSH_NULL")
        self.emit("CALL_FUNCTION_EX")

    def apply(self, function: object, count: int) -> None:
        self.constant(function)
        self.sink(count)
        self.call(count)

    def label(self, label: Hashable) -> None:
        self._labels[label] = self.position

    def jump(self, label: Hashable, when: bool | None = None) -> None:
        """Jump always, or pop a bool and jump if it is `when`."""
        start = self.position
        self._raw.extend((opcode.EXTENDED_ARG, 0) * _JUMP_PREFIXES)
        conditional = "POP_JUMP_FORWARD_IF_" if VERSION < (3, 12) else "POP_JUMP_IF_"
        self.emit("JUMP_FORWARD" if when is None else conditional + str(when).upper())
        self._jumps.append((start, self.position, label))

    def protect(self, start: int, label: Hashable, depth: int, keeps_offset: bool) -> None:
        """Give a handler to what was written since `start`."""
        self._protections.append((start, self.position - start, label, depth, keeps_offset))

    def start_line(self, line: int) -> None:
        self._lines.append((self.position, line))

    def finish(self, original: bytes, free_variable: str, extra_stack: int) -> CodeType:
        """The code object, with `original` as its own instructions and one more free variable."""
        code = self._code
        # The original location table counts from the first line, so one unit has to lead back there.
        self.start_line(code.co_firstlineno)
        self.emit("NOP")
        shift = self.position

        def locate(label: Hashable) -> int:
            return shift + label.unit if isinstance(label, Original) else self._labels[label]

        for start, end, label in self._jumps:
            delta = (locate(label) - end).to_bytes(_JUMP_PREFIXES + 1)
            self._raw[2 * start + 1 : 2 * (start + len(delta)) : 2] = delta
        protections = [
            Protection(start, size, locate(label), depth, keeps_offset)
            for start, size, label, depth, keeps_offset in self._protections
        ]
        protections += [
            each._replace(start=each.start + shift, target=each.target + shift)
            for each in read_exception_table(code.co_exceptiontable)
        ]
        return code.replace(
            co_code=bytes(self._raw) + original,
            co_consts=tuple(self._constants),
            co_freevars=(*code.co_freevars, free_variable),
            co_stacksize=code.co_stacksize + extra_stack,
            co_exceptiontable=write_exception_table(protections),
            co_linetable=self._line_table() + code.co_linetable,
        )

    def _line_table(self) -> bytes:
        table = b""
        previous = self._code.co_firstlineno
        ends = [start for start, _ in self._lines[1:]] + [self.position]
        for (start, line), end in zip(self._lines, ends, strict=True):
            if end > start:
                table += write_lines(end - start, line - previous)
                previous = line
        return table
