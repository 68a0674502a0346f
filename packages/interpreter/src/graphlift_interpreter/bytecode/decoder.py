"""Decodes a code object once, following its control flow and simulating the shape of its stack.

Only what can be reached is decoded, and nothing is reached through an UNSUPPORTED instruction.
"""

from __future__ import annotations

import collections
import heapq
import inspect
import opcode
import sys
import weakref
from types import CodeType
from typing import Any

from graphlift_interpreter.bytecode.expansions import (
    BY_ARGUMENT,
    WITHOUT_ARGUMENT,
    CannotLower,
    Expansion,
    Step,
)
from graphlift_interpreter.bytecode.instructions import Instruction, Op, Origin, Program
from graphlift_interpreter.bytecode.native import (
    CACHE_SIZES,
    EMPTY_SHAPE,
    SUPPORTED,
    SUSPENDS,
    read_exception_table,
)
from graphlift_interpreter.bytecode.rules import RULES
from graphlift_interpreter.bytecode.walk import Walk

_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ITERABLE_COROUTINE | inspect.CO_ASYNC_GENERATOR
_STOP_ITERATION_ERROR = bytes([opcode.opmap.get("CALL_INTRINSIC_1", 0), 3])
_JUMPS = frozenset({Op.JUMP, Op.JUMP_IF, Op.JUMP_IF_IS})
_RULES = [RULES.get(name) for name in opcode.opname]
_ENDS_RUN = [
    name.startswith(("RETURN_", "RAISE_", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD"))
    for name in opcode.opname
]

_expansions: dict[int, Expansion] = {}
# A program holds its code, so an id here is never stale. It lasts while it is in use or recently decoded.
_programs: weakref.WeakValueDictionary[int, Program] = weakref.WeakValueDictionary()
_recent: collections.deque[Program] = collections.deque(maxlen=8192)


def decode(code: CodeType) -> Program:
    """The program of `code`: the same object for as long as anything refers to it."""
    program = _programs.get(id(code))
    if program is None:
        program = _programs.setdefault(id(code), _decode(code))
        _recent.append(program)
    return program


def _decode(code: CodeType) -> Program:
    if not SUPPORTED:
        raise RuntimeError(f"graphlift decodes the bytecode of CPython 3.11 to 3.14, not of {sys.version}")
    walk = Walk(code)
    stop_iteration_handler = _read_handlers(walk)
    start = _skip_prologue(walk)
    body = len(walk.steps)
    if code.co_flags & _ASYNCHRONOUS:
        walk.pcs[start], walk.shapes[start] = body, EMPTY_SHAPE
        _add_step(walk, start, (Op.UNSUPPORTED, "asynchronous code"))
    else:
        walk.reach(start, EMPTY_SHAPE)
    while walk.pending:
        unit, shape = heapq.heappop(walk.pending)
        if unit not in walk.pcs:
            _decode_run(walk, unit, shape)
    origin = Origin(walk.pcs, walk.shapes, body, stop_iteration_handler)
    return Program(code, _link(walk), walk.slot_names, origin)


def _add_step(walk: Walk, unit: int, step: Step) -> None:
    walk.steps.append(step)
    walk.units.append(unit)


def _read_handlers(walk: Walk) -> int | None:
    """Note every handler but a generator's implicit one for StopIteration, whose unit is returned."""
    code = walk.code
    implicit = None
    for protection in read_exception_table(code.co_exceptiontable):
        if code.co_flags & SUSPENDS and code.co_code.startswith(_STOP_ITERATION_ERROR, 2 * protection.target):
            implicit = protection.target
        else:
            walk.unreached[walk.protect(protection.start, protection.size, None)] = protection
    return implicit


def _skip_prologue(walk: Walk) -> int:
    """Keep only the MAKE_CELLs of what precedes the first RESUME, and return the unit after that."""
    raw = walk.code.co_code
    unit = arg = 0
    while (name := opcode.opname[raw[2 * unit]]) != "RESUME":
        arg |= raw[2 * unit + 1]
        if name == "MAKE_CELL":
            _add_step(walk, unit, (Op.MAKE_CELL, arg))
        arg = arg << 8 if name == "EXTENDED_ARG" else 0
        unit += 1
    return unit + 1


def _expand(number: int, arg: int) -> Expansion:
    name = opcode.opname[number]
    if name in WITHOUT_ARGUMENT:
        expansion = WITHOUT_ARGUMENT[name]
    elif name in BY_ARGUMENT:
        expansion = BY_ARGUMENT[name](arg)
    else:
        raise CannotLower
    _expansions[arg << 8 | number] = expansion
    return expansion


def _decode_run(walk: Walk, unit: int, shape: int) -> None:
    """Decode from `unit` for as long as control falls through. This loop is most of the decoder's time."""
    raw, steps, units, pcs, shapes = walk.code.co_code, walk.steps, walk.units, walk.pcs, walk.shapes
    unreached, handler_indexes = walk.unreached, walk.handler_indexes
    extended_arg = opcode.EXTENDED_ARG
    while unit not in pcs:
        pcs[unit] = len(steps)
        shapes[unit] = shape
        if unreached and handler_indexes[unit] in unreached:
            walk.reach_handler(handler_indexes[unit], shape)
        last = unit
        number = raw[2 * unit]
        arg = raw[2 * unit + 1]
        while number == extended_arg:
            last += 1
            number = raw[2 * last]
            arg = arg << 8 | raw[2 * last + 1]
        following = last + 1 + CACHE_SIZES[number]
        rule = _RULES[number]
        try:
            if rule is None:
                expansion, popped, pushed, nulls = _expansions.get(arg << 8 | number) or _expand(number, arg)
            else:
                walk.unit = unit
                walk.following = following
                walk.shape = shape
                expansion, popped, pushed, nulls = rule(walk, arg)
        except CannotLower:
            _add_step(walk, unit, (Op.UNSUPPORTED, f"the instruction {opcode.opname[number]}"))
            return
        for step in expansion:
            steps.append(step)
            units.append(unit)
        if _ENDS_RUN[number]:
            return
        shape = shape >> popped << pushed | nulls
        unit = following
    _add_step(walk, unit, (Op.JUMP, ~unit))


def _lines(code: CodeType) -> list[int]:
    """The line of each unit. One that has none gets that of the unit before."""
    lines: list[int] = []
    current = code.co_firstlineno
    for start, _, line in code.co_lines():
        if line is not None and line != current:
            lines += [current] * (start // 2 - len(lines))
            current = line
    return lines + [current] * (len(code.co_code) // 2 - len(lines))


def _link(walk: Walk) -> tuple[Instruction, ...]:
    def resolve(target: int) -> int:
        return walk.pcs[~target] if target < 0 else target

    def relink(arg: Any) -> Any:
        return resolve(arg) if isinstance(arg, int) else (resolve(arg[0]), *arg[1:])

    handlers = [each and each._replace(target=resolve(each.target)) for each in walk.handlers]
    lines, indexes = _lines(walk.code), walk.handler_indexes
    new = tuple.__new__  # A third of the cost of calling the class.
    return tuple(
        [
            new(Instruction, (op, relink(arg) if op in _JUMPS else arg, lines[unit], handlers[indexes[unit]]))
            for (op, arg), unit in zip(walk.steps, walk.units, strict=True)
        ]
    )
