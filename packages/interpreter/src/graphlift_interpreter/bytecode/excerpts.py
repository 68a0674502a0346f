"""The source text that an instruction came from."""

from __future__ import annotations

import itertools
import linecache

from graphlift_interpreter.bytecode.instructions import Program


def excerpt(program: Program, pc: int) -> str | None:
    """The expression that the instruction at `pc` evaluates, if its source is at hand and is one line."""
    starts = [(start, unit) for unit, start in program.origin.pcs.items() if start <= pc]
    if not starts:
        return None
    first, last, left, right = next(itertools.islice(program.code.co_positions(), max(starts)[1], None))
    if first is None or first != last or left is None:
        return None
    line = linecache.getline(program.code.co_filename, first)
    return line.encode()[left:right].decode(errors="replace") or None
