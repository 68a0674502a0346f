"""The version-neutral instruction set that every CPython's bytecode is decoded to.

The neutral stack never holds CPython's NULL call slots, and a method load is a plain attribute load.
Whatever can run user code is a `LOAD_ATTR`, `APPLY`, `CALL` or `CALL_SPREAD`, and each of those pushes
exactly one result and falls through. So a frame that waits on a callee always continues the same way.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple


class Op(enum.IntEnum):
    """Each comment gives the argument, then the effect. Operands are listed deepest first."""

    CONST = enum.auto()  # value: push it.
    LOAD_LOCAL = enum.auto()  # slot: push it (for a cell slot, the cell), or raise UnboundLocalError.
    STORE_LOCAL = enum.auto()  # slot: pop into it. Storing UNBOUND unbinds it.
    DELETE_LOCAL = enum.auto()  # slot: unbind it, or raise UnboundLocalError.
    SAVE_LOCAL = enum.auto()  # slot: push it, or UNBOUND, and unbind it.
    MAKE_CELL = enum.auto()  # slot: replace it with a new cell that holds its value, if any.
    LOAD_CELL = enum.auto()  # slot: push the contents of its cell, or raise NameError.
    STORE_CELL = enum.auto()  # slot: pop into its cell.
    DELETE_CELL = enum.auto()  # slot: empty its cell, or raise NameError.
    LOAD_GLOBAL = enum.auto()  # name: push the global or built-in, or raise NameError.
    GLOBALS = enum.auto()  # Push the frame's globals dict.
    NAMESPACE = enum.auto()  # Push the mapping that a class body stores its names in.
    POP = enum.auto()
    COPY = enum.auto()  # n: push the n-th value from the top; 1 is the top.
    SWAP = enum.auto()  # n: exchange the top with the n-th value from the top.
    SPREAD = enum.auto()  # n: pop an exact tuple of n items and push them, the first item last.
    BUILD_TUPLE = enum.auto()  # n: pop n values, push their tuple.
    BUILD_LIST = enum.auto()  # n: pop n values, push their list.
    BUILD_DICT = enum.auto()  # Push an empty dict.
    MAKE_FUNCTION = enum.auto()  # (code, attribute names): pop one value for each name, push the function.
    IS = enum.auto()  # expected: pop two values, push `(a is b) == expected`.
    LOAD_ATTR = enum.auto()  # name: pop an object, push its attribute.
    APPLY = enum.auto()  # (function, n): pop n values, push `function(*values)`.
    CALL = enum.auto()  # (n, names): pop a callable and n arguments, of which the last are keywords `names`.
    CALL_SPREAD = enum.auto()  # with_keywords: pop a callable, an exact tuple and maybe an exact dict.
    JUMP = enum.auto()  # target.
    JUMP_IF = enum.auto()  # (target, expected): pop an exact bool, jump if it is `expected`.
    JUMP_IF_IS = enum.auto()  # (target, singleton, expected): pop, jump if `(it is singleton) == expected`.
    RETURN = enum.auto()  # Pop the result and leave the frame.
    YIELD = enum.auto()  # Pop a value and suspend; on resuming, push the value sent.
    RAISE = enum.auto()  # Pop an exception instance; set its context, add a traceback entry and raise it.
    RERAISE = enum.auto()  # Pop an exception instance and raise it as it is.
    PUSH_HANDLED = enum.auto()  # Put the exception being handled, or None, under the top; handle the top.
    POP_HANDLED = enum.auto()  # Pop the exception to handle again, or None.
    UNSUPPORTED = enum.auto()  # description: the frame must go on natively from here.


class Handler(NamedTuple):
    """On an exception: cut the stack to `depth`, push 0 if `keeps_offset`, push the exception, jump."""

    target: int
    depth: int
    keeps_offset: bool


class Instruction(NamedTuple):
    op: Op
    arg: Any
    line: int
    handler: Handler | None


class Origin(NamedTuple):
    """Where a program lies in its native bytecode. Only this package reads it."""

    pcs: dict[int, int]  # For each code unit that execution may enter at, in the order decoded.
    shapes: list[int]  # The native stack at each of those units.
    body: int  # The pc after the prologue's MAKE_CELLs.
    stop_iteration_handler: int | None  # The unit of the one that 3.12 and later wrap a generator in.


@dataclass(frozen=True, eq=False)
class Program:
    """A decoded code object. It starts at instruction 0 with an empty stack, generators too.

    Slots are CPython's fast locals: arguments, other locals, cells that are not arguments, then free
    variables. The caller fills the arguments and the free variables' cells.
    """

    code: CodeType
    instructions: tuple[Instruction, ...]
    slot_names: tuple[str, ...]
    origin: Origin
