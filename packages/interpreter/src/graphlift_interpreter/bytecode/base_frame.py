"""The program of the frame under all others."""

from typing import Any

from graphlift_interpreter.bytecode.instructions import Instruction, Op, Program


def _enter(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


BASE_GLOBALS: dict[str, Any] = {"__graphlift_polyfill__": True}
BASE = Program(
    _enter.__code__,
    (Instruction(Op.CALL_SPREAD, True, 0, None), Instruction(Op.RETURN, None, 0, None)),
    (),
    None,  # type: ignore[arg-type]
)
"""It starts with a callable and its arguments on the stack."""
