"""Hands a neutral frame over to CPython, at any pc.

The lists of slots and stack values are emptied, and from then on only the native frame holds the values.
"""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Generator
from types import CellType, CodeType, FunctionType
from typing import Any, Literal

from graphlift_interpreter.bytecode.continuation import Start, build_continuation
from graphlift_interpreter.bytecode.instructions import Op, Program
from graphlift_variables.extend import UNBOUND

GeneratorState = Literal["fresh", "suspended", "running", "finished"]

_continuations: weakref.WeakKeyDictionary[Program, dict[Start, CodeType]] = weakref.WeakKeyDictionary()


def resume(
    program: Program,
    pc: int,
    globals: dict[str, Any],
    slots: list[Any],
    stack: list[Any],
    error: BaseException | None = None,
    namespace: Any = None,
) -> Any:
    """Finish the frame natively, and return its result or raise.

    With `error`, that is raised at `pc` instead: it keeps its context and gains the frame's traceback entry.
    A slot that is not live may be UNBOUND. A class body needs its `namespace`.
    """
    pc = _make_cells(program, pc, slots)
    cells = program.code.co_cellvars
    is_class_body = namespace is not None and not program.code.co_flags & inspect.CO_OPTIMIZED
    class_cell = (
        slots[program.slot_names.index("__class__")] if is_class_body and "__class__" in cells else None
    )
    code, closure = _prepare(program, pc, slots, stack, error, None)
    del error  # Its traceback will hold this frame.
    if is_class_body:
        # Only exec takes both a namespace and a closure. It drops the result, which is the class's cell.
        exec(code, globals, namespace, closure=closure)
        return class_cell
    function, arguments, keywords = _bind(code, globals, closure)
    return function(*arguments, **keywords)


def resuming_call(
    program: Program, pc: int, globals: dict[str, Any], slots: list[Any], stack: list[Any]
) -> tuple[FunctionType, tuple[None, ...], dict[str, None]]:
    """The call that does what `resume` does for a function, with no frame between it and its caller."""
    code, closure = _prepare(program, _make_cells(program, pc, slots), slots, stack, None, None)
    return _bind(code, globals, closure)


def resume_generator(
    program: Program,
    pc: int,
    globals: dict[str, Any],
    slots: list[Any],
    stack: list[Any],
    state: GeneratorState,
    error: BaseException | None = None,
    handled: BaseException | None = None,
) -> Generator[Any, Any, Any]:
    """A real generator for the frame. Making it runs none of the program.

    If "suspended", `pc` follows a YIELD and the stack lacks the value sent. If "running", the first `next`
    continues at `pc`, or raises `error` there. `handled` is the exception that the generator is handling.
    """
    if state == "suspended":
        pc -= 1
        if program.instructions[pc].op is not Op.YIELD:
            raise ValueError(
                f"{program.code.co_qualname} cannot be suspended at {pc + 1}: no YIELD precedes it"
            )
        stack.append(None)
    elif state == "finished":
        pc = 0
        slots[:] = [UNBOUND] * len(program.slot_names)
        stack.clear()
    elif state not in ("fresh", "running"):
        raise ValueError(f"{state!r} is not the state of a generator")
    code, closure = _prepare(program, _make_cells(program, pc, slots), slots, stack, error, handled)
    function, arguments, keywords = _bind(code, globals, closure)
    generator: Generator[Any, Any, Any] = function(*arguments, **keywords)
    if state == "suspended":
        next(generator)
    elif state == "finished":
        generator.close()
    return generator


def _make_cells(program: Program, pc: int, slots: list[Any]) -> int:
    """Run what is left of the prologue, which native code cannot enter, and return the pc after that."""
    for instruction in program.instructions[pc : program.origin.body]:
        value = slots[instruction.arg]
        slots[instruction.arg] = CellType() if value is UNBOUND else CellType(value)
    return max(pc, program.origin.body)


def _prepare(
    program: Program,
    pc: int,
    slots: list[Any],
    stack: list[Any],
    error: BaseException | None,
    handled: BaseException | None,
) -> tuple[CodeType, tuple[CellType, ...]]:
    if error is not None:
        handler = program.instructions[pc].handler
        del stack[handler.depth if handler else 0 :]
    first_free = len(program.slot_names) - len(program.code.co_freevars)
    bound = tuple([slot for slot in range(first_free) if slots[slot] is not UNBOUND])
    layout = tuple([value is not UNBOUND for value in stack])
    start = Start(pc, bound, layout, error is not None, handled is not None)
    built = _continuations.setdefault(program, {})
    if start not in built:
        built[start] = build_continuation(program, start)
    rest = (*[each for each in (handled, error) if each is not None], *reversed(stack))
    state = CellType((*[slots[slot] for slot in reversed(bound)], rest))
    closure = (*[CellType() if cell is UNBOUND else cell for cell in slots[first_free:]], state)
    slots.clear()
    stack.clear()
    return built[start], closure


def _bind(
    code: CodeType, globals: dict[str, Any], closure: tuple[CellType, ...]
) -> tuple[FunctionType, tuple[None, ...], dict[str, None]]:
    """The code keeps the user's signature, so it takes placeholders, which its preamble overwrites."""
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    return FunctionType(code, globals, closure=closure), (None,) * code.co_argcount, dict.fromkeys(keywords)
