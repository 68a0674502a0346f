"""`compile`, `exec` and `eval` of constant text in given globals, as `dataclass` uses them."""

from __future__ import annotations
import __future__

import builtins
import functools
import inspect
import types
import warnings
from typing import Any

from graphlift_interpreter.frames import NewScope, Scope
from graphlift_interpreter.rulebook import RULES
from graphlift_variables import protocols
from graphlift_variables.base import NONE, Call, Constant, Outcome, Variable
from graphlift_variables.errors import UNMODELLED, Unsupported
from graphlift_variables.functions import GLOBALS, Function, new_function
from graphlift_variables.mappings import Dict

_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag


class BodyRunner(Variable):
    """Calling this runs a function's code in a given namespace, as the body of a class or a module."""

    __slots__ = ()
    runs_in_frame = True


@RULES.call(protocols.run_class_body)
def _run_body(machine: Any, body: Variable, namespace: Variable) -> Outcome | None:
    return Call(BodyRunner(), (body, namespace)) if body.kind is types.FunctionType else None


@functools.lru_cache(maxsize=256)
def _compiled(text: str, filename: str, mode: str, flags: int) -> types.CodeType:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        code: types.CodeType = compile(text, filename, mode, flags, dont_inherit=True)
    if caught:
        raise Unsupported(UNMODELLED, "compiling this text gives a warning")
    return code


def _code_for(machine: Any, text: str, filename: str, mode: str) -> types.CodeType:
    flags = sum(frame.program.code.co_flags for frame in machine.user_frames()[-1:]) & _FUTURE_FLAGS
    machine.limit_to_process("it compiles text")
    return machine.natively(_compiled, text, filename, mode, flags)  # type: ignore[no-any-return]


@RULES.call(compile)
def _compile(machine: Any, source: Variable, filename: Variable, mode: Variable) -> Variable | None:
    if any(argument.kind is not str for argument in (source, filename, mode)):
        return None
    return Constant(_code_for(machine, source.constant(), filename.constant(), mode.constant()))


def _scope_of(machine: Any, namespace: Dict) -> Scope:
    if namespace.get("__builtins__") is None:
        if namespace.source is not None:
            raise Unsupported(UNMODELLED, "globals that have no built-ins yet")
        namespace.set("__builtins__", machine.wrap(vars(builtins)))
    if namespace.source is None:
        return NewScope(machine, namespace)
    machine.pin(namespace.source, namespace.real)
    return machine.scope(namespace.real)  # type: ignore[no-any-return]


def _body(machine: Any, mode: str, source: Variable, namespace: Variable, names: Variable) -> Function | None:
    namespace = namespace.force()
    is_mapping = names.is_singleton(None) or type(names.force()) is Dict
    if type(namespace) is not Dict or namespace.kind is not dict or not is_mapping:
        return None
    if source.kind is not str and source.kind is not types.CodeType:
        return None
    scope, code = _scope_of(machine, namespace), source.constant()
    if source.kind is str:
        code = _code_for(machine, code.lstrip(" \t") if mode == "eval" else code, "<string>", mode)
    if code.co_flags & inspect.CO_OPTIMIZED or code.co_freevars:
        return None
    body = new_function(machine, code, None)
    body.scope, body.fields[GLOBALS] = scope, namespace
    return body


@RULES.call(exec)
def _exec(machine: Any, source: Variable, namespace: Variable, names: Variable = NONE, /) -> Outcome | None:
    body = _body(machine, "exec", source, namespace, names)
    if body is None:
        return None
    arguments = body, namespace if names.is_singleton(None) else names
    return Call(machine.wrap(protocols.discard_result), (machine.wrap(protocols.run_class_body), *arguments))


@RULES.call(eval)
def _eval(machine: Any, source: Variable, namespace: Variable, names: Variable = NONE, /) -> Outcome | None:
    body = _body(machine, "eval", source, namespace, names)
    return body and Call(BodyRunner(), (body, namespace if names.is_singleton(None) else names))
