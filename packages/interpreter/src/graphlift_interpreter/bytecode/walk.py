"""The state of one walk over a code object's reachable instructions.

Until the walk ends, a jump's target is either a pc or, when negative, the complement of a code unit.
"""

from __future__ import annotations

import heapq
from types import CodeType
from typing import Any

from graphlift_interpreter.bytecode.expansions import CannotLower, Step
from graphlift_interpreter.bytecode.instructions import Handler, Op
from graphlift_interpreter.bytecode.native import Protection, count_values


class Walk:
    def __init__(self, code: CodeType) -> None:
        units = len(code.co_code) // 2
        self.code = code
        self.names = code.co_names
        self.constants = code.co_consts
        cells = tuple(name for name in code.co_cellvars if name not in code.co_varnames)
        self.slot_names = code.co_varnames + cells + code.co_freevars
        self.steps: list[Step] = []
        self.units: list[int] = []  # The instruction that each step came from.
        self.pcs: dict[int, int] = {}
        self.shapes = [0] * units
        self.handlers: list[Handler | None] = [None]
        self.handler_indexes = [0] * units
        self.unreached: dict[int, Protection] = {}  # By index: handlers that protect nothing decoded so far.
        self.pending: list[tuple[int, int]] = []  # A heap, so that steps keep the order of the bytecode.
        self.targets: set[int] = set()
        self.keywords: tuple[str, ...] = ()
        # The current instruction, the one after it, and the stack before it.
        self.unit = 0
        self.following = 0
        self.shape = 0

    def reach(self, unit: int, shape: int) -> int:
        """Have the instruction at `unit` decoded, and return a jump target for it."""
        if unit not in self.targets:
            self.targets.add(unit)
            heapq.heappush(self.pending, (unit, shape))
        return ~unit

    def depth(self) -> int:
        return count_values(self.shape)

    def protect(self, start: int, size: int, handler: Handler | None) -> int:
        """Give a range of units a handler, and return the index of that."""
        index = len(self.handlers)
        self.handlers.append(handler)
        self.handler_indexes[start : start + size] = [index] * size
        return index

    def reach_handler(self, index: int, shape: int) -> None:
        """Have a handler decoded, given the stack of an instruction that it protects."""
        _, _, unit, depth, keeps_offset = self.unreached.pop(index)
        kept = shape >> shape.bit_length() - 1 - depth
        target = self.reach(unit, kept << 1 + keeps_offset)
        self.handlers[index] = Handler(target, count_values(kept), keeps_offset)

    def previous_step(self) -> Step | None:
        """The step that always runs just before this instruction, if there is one."""
        if not self.steps or self.unit in self.targets:
            return None
        return self.steps[-1] if self.targets.isdisjoint(range(self.units[-1] + 1, self.unit)) else None

    def absorb(self, op: Op) -> Any:
        """Fuse this instruction with the previous one, a lone `op`, and return the argument of that."""
        previous = self.previous_step()
        if previous is None or previous[0] is not op:
            raise CannotLower
        del self.steps[-1], self.units[-1], self.pcs[self.unit]
        return previous[1]
