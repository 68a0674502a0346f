"""Builds the code object that continues a program natively from a given state.

It is the original code behind a preamble. The preamble fills the slots and the stack from one extra free
variable, runs what is left of the current native instruction's expansion, puts the NULLs back and jumps
into the original. So the frame has the user's names, lines and handlers, and there is only one of it.
"""

from __future__ import annotations

import inspect
import opcode
import operator
from collections.abc import Callable, Generator
from types import CodeType
from typing import Any, NamedTuple

from graphlift_interpreter.bytecode.assembler import Assembler, Original
from graphlift_interpreter.bytecode.flow import successors
from graphlift_interpreter.bytecode.instructions import Instruction, Op, Program
from graphlift_interpreter.bytecode.native import SUSPENDS, VERSION

_STATE_VARIABLE = ".state"
_SCRATCH_SLOTS = 10
_SAME_AS_NATIVE = {
    Op.LOAD_LOCAL: "LOAD_FAST" if VERSION < (3, 12) else "LOAD_FAST_CHECK",
    Op.STORE_LOCAL: "STORE_FAST",
    Op.LOAD_CELL: "LOAD_DEREF",
    Op.POP: "POP_TOP",
    Op.COPY: "COPY",
    Op.SWAP: "SWAP",
    Op.SPREAD: "UNPACK_SEQUENCE",
    Op.BUILD_TUPLE: "BUILD_TUPLE",
    Op.RETURN: "RETURN_VALUE",
    Op.RERAISE: "RERAISE",
}


class Start(NamedTuple):
    """What the preamble depends on.

    The extra variable holds a tuple of the bound slots other than free variables, last first, and then a
    tuple of the rest: the handled exception if there is one, the error if there is one, the stack top first.
    """

    pc: int
    bound_slots: tuple[int, ...]
    stack: tuple[bool, ...]  # Whether each value is bound.
    raises: bool
    handles: bool


def _finished_generator() -> Generator[None]:
    generator = (None for _ in range(0))
    generator.close()
    return generator


# Unlike `raise`, this leaves the exception's context alone; unlike RERAISE, it adds a traceback entry.
_throw: Callable[[BaseException], None] = _finished_generator().throw


def build_continuation(program: Program, start: Start) -> CodeType:
    out = Assembler(program.code)
    first = program.instructions[start.pc]
    _restore_slots(out, program, start)
    out.start_line(first.line)
    _restore_stack(out, program, start)
    if start.raises:
        position = out.position
        out.apply(_throw, 1)
        _protect(out, program, position, first)
        roots = [first.handler.target] if first.handler else []
    else:
        out.jump(start.pc)
        roots = [start.pc]
    entries = {pc: unit for unit, pc in reversed(program.origin.pcs.items())}
    reached = _reach(program, roots, entries)
    for pc in sorted(reached - entries.keys()):
        instruction = program.instructions[pc]
        out.label(pc)
        position = out.position
        _translate(out, program.code, instruction)
        _protect(out, program, position, instruction)
        if pc + 1 in entries and pc + 1 in successors(instruction, pc):
            out.jump(pc + 1)
    for pc in sorted(reached & entries.keys()):
        out.label(pc)
        _enter(out, entries[pc], program.origin.shapes[entries[pc]])
    scratch = len(start.bound_slots) + len(start.stack) + len(reached) + _SCRATCH_SLOTS
    return out.finish(_without_offset_restoring(program.code), _STATE_VARIABLE, scratch)


def _carries_more_than_slots(start: Start) -> bool:
    return bool(start.stack) or start.raises or start.handles


def _restore_slots(out: Assembler, program: Program, start: Start) -> None:
    code = program.code
    state = len(program.slot_names)
    out.emit("COPY_FREE_VARS", len(code.co_freevars) + 1)
    variadic = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    for slot in range(code.co_argcount + code.co_kwonlyargcount + variadic):
        if slot not in start.bound_slots:
            out.emit("DELETE_FAST", slot)
    out.emit("LOAD_DEREF", state)
    out.emit("UNPACK_SEQUENCE", len(start.bound_slots) + 1)
    for slot in reversed(start.bound_slots):
        if program.slot_names[slot] in code.co_cellvars:
            # f_locals shows a cell's contents only if it finds a MAKE_CELL before the current instruction.
            out.emit("MAKE_CELL", slot)
        out.emit("STORE_FAST", slot)
    out.emit("STORE_DEREF", state)
    if not _carries_more_than_slots(start):
        out.emit("DELETE_DEREF", state)
    if code.co_flags & SUSPENDS:
        out.emit("RETURN_GENERATOR")
        out.emit("POP_TOP")
    out.emit("RESUME")


def _restore_stack(out: Assembler, program: Program, start: Start) -> None:
    if not _carries_more_than_slots(start):
        return
    state = len(program.slot_names)
    depth = len(start.stack) + start.raises
    out.emit("LOAD_DEREF", state)
    out.emit("DELETE_DEREF", state)
    out.emit("UNPACK_SEQUENCE", depth + start.handles)
    if start.handles:
        out.emit("POP_EXCEPT")
    for index, is_bound in enumerate(start.stack):
        if not is_bound:
            out.emit("PUSH_NULL")
            out.emit("SWAP", depth - index + 1)
            out.emit("POP_TOP")


def _reach(program: Program, roots: list[int], entries: dict[int, int]) -> set[int]:
    """The pcs that may run before the original code takes over, and those where it does."""
    reached = set()
    while roots:
        pc = roots.pop()
        if pc not in reached:
            reached.add(pc)
            if pc not in entries:
                instruction = program.instructions[pc]
                roots += successors(instruction, pc)
                roots += [instruction.handler.target] if instruction.handler else []
    return reached


def _protect(out: Assembler, program: Program, position: int, instruction: Instruction) -> None:
    if instruction.handler:
        out.protect(position, *instruction.handler)
    elif program.origin.stop_iteration_handler is not None:
        out.protect(position, Original(program.origin.stop_iteration_handler), 0, True)


def _translate(out: Assembler, code: CodeType, instruction: Instruction) -> None:
    """Write one of the ops that occur after the first step of an expansion."""
    arg: Any = instruction.arg
    match instruction.op:
        case Op.CONST:
            out.constant(arg)
        case Op.LOAD_GLOBAL:
            out.emit("LOAD_GLOBAL", code.co_names.index(arg) << 1)
        case Op.GLOBALS:
            out.apply(globals, 0)
        case Op.LOAD_ATTR:
            out.constant(arg)
            out.apply(getattr, 2)
        case Op.APPLY:
            out.apply(*arg)
        case Op.CALL:
            out.call(arg[0])
        case Op.CALL_SPREAD:
            out.call_spread(arg)
        case Op.JUMP:
            out.jump(arg)
        case Op.JUMP_IF:
            out.jump(*arg)
        case Op.JUMP_IF_IS:
            out.constant(arg[1])
            out.apply(operator.is_, 2)
            out.jump(arg[0], arg[2])
        case Op.RAISE:
            out.emit("RAISE_VARARGS", 1)
        case op:
            out.emit(_SAME_AS_NATIVE[op], arg or 0)


def _enter(out: Assembler, unit: int, shape: int) -> None:
    for distance in range(shape.bit_length() - 1):
        if shape >> distance & 1:
            out.insert_null(distance)
    out.jump(Original(unit))


def _without_offset_restoring(code: CodeType) -> bytes:
    """The instructions, with no RERAISE that trusts a saved offset: the neutral stack holds no real one."""
    raw = bytearray(code.co_code)
    opcodes = raw[::2]
    unit = -1
    while (unit := opcodes.find(opcode.opmap["RERAISE"], unit + 1)) >= 0:
        raw[2 * unit + 1] = 0
    return bytes(raw)
