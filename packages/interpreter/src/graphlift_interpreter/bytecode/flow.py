"""Facts about a program's control flow, exceptions included, worked out when first asked for."""

from __future__ import annotations

import weakref

from graphlift_interpreter.bytecode.instructions import Instruction, Op, Program

_ENDS_FLOW = frozenset({Op.RETURN, Op.RAISE, Op.RERAISE, Op.UNSUPPORTED})
_BRANCHES = frozenset({Op.JUMP_IF, Op.JUMP_IF_IS})
_READS_SLOT = frozenset(
    {Op.LOAD_LOCAL, Op.DELETE_LOCAL, Op.SAVE_LOCAL, Op.MAKE_CELL, Op.LOAD_CELL, Op.STORE_CELL, Op.DELETE_CELL}
)
_INSPECTS_FRAME = frozenset(
    {"locals", "vars", "eval", "exec", "dir", "breakpoint", "_getframe", "currentframe", "f_locals"}
)

_live: weakref.WeakKeyDictionary[Program, list[int]] = weakref.WeakKeyDictionary()
_loops: weakref.WeakKeyDictionary[Program, dict[int, set[int]]] = weakref.WeakKeyDictionary()


def successors(instruction: Instruction, pc: int) -> tuple[int, ...]:
    """Where control goes from the instruction at `pc` when it does not raise."""
    op = instruction.op
    if op in _BRANCHES:
        return pc + 1, instruction.arg[0]
    if op in _ENDS_FLOW:
        return ()
    return (instruction.arg,) if op is Op.JUMP else (pc + 1,)


def live_slots(program: Program, pc: int) -> frozenset[int]:
    """The slots that may be read, or deleted, from instruction `pc` on."""
    masks = _live.get(program)
    if masks is None:
        masks = _live[program] = _find_live_slots(program)
    mask = masks[pc]
    return frozenset(slot for slot in range(mask.bit_length()) if mask >> slot & 1)


def loop_headers(program: Program, pc: int) -> frozenset[int]:
    """The targets of the backward jumps of the loops that contain `pc`."""
    loops = _loops.get(program)
    if loops is None:
        loops = _loops[program] = _find_loops(program)
    return frozenset(header for header, body in loops.items() if pc in body)


def always_raises(program: Program, pc: int) -> bool:
    """Whether every path from `pc` on ends in a `raise`."""
    seen, pending = set(), [pc]
    while pending:
        pc = pending.pop()
        instruction = program.instructions[pc]
        if instruction.op in (Op.RETURN, Op.YIELD, Op.UNSUPPORTED):
            return False
        seen.add(pc)
        pending += [each for each in successors(instruction, pc) if each not in seen]
    return True


def _always_live(program: Program) -> int:
    """What `super()` reads from the frame, and the cell that `resume` returns for a class body."""
    code = program.code
    if "__class__" in code.co_cellvars:
        return 1 << program.slot_names.index("__class__")
    if "__class__" not in code.co_freevars:
        return int("super" in code.co_names and code.co_argcount > 0)
    first_free = len(program.slot_names) - len(code.co_freevars)
    return 1 << first_free + code.co_freevars.index("__class__") | (code.co_argcount > 0)


def _find_live_slots(program: Program) -> list[int]:
    instructions = program.instructions
    everything = (1 << len(program.slot_names)) - 1
    if not _INSPECTS_FRAME.isdisjoint(program.code.co_names):
        return [everything] * len(instructions)
    always = _always_live(program)
    live = [always] * len(instructions)
    transfers = []
    revisits = False
    for pc, instruction in enumerate(instructions):
        op, arg, _, handler = instruction
        read = 1 << arg if op in _READS_SLOT else everything if op is Op.UNSUPPORTED else 0
        kept = ~(1 << arg) if op is Op.STORE_LOCAL else -1
        following = successors(instruction, pc)
        transfers.append((pc, read | always, kept, following, handler))
        revisits |= min(following, default=pc) < pc or (handler is not None and handler.target < pc)
    while True:
        before = live.copy()
        for pc, mask, kept, following, handler in reversed(transfers):
            for successor in following:
                mask |= live[successor] & kept
            live[pc] = mask | live[handler.target] if handler else mask
        if not revisits or live == before:
            return live


def _find_loops(program: Program) -> dict[int, set[int]]:
    """The natural loop of each header. Since 3.12 handlers also jump backward, merely to rejoin."""
    predecessors: list[list[int]] = [[] for _ in program.instructions]
    backward = []
    for pc, instruction in enumerate(program.instructions):
        for successor in successors(instruction, pc):
            predecessors[successor].append(pc)
            if successor <= pc:
                backward.append((pc, successor))
        if instruction.handler:
            predecessors[instruction.handler.target].append(pc)
    loops: dict[int, set[int]] = {}
    for jump, header in backward:
        body = {header}
        pending = [jump]
        while pending:
            pc = pending.pop()
            if pc not in body:
                body.add(pc)
                pending += predecessors[pc]
        if header == 0 or 0 not in body:
            loops.setdefault(header, set()).update(body)
    return loops
