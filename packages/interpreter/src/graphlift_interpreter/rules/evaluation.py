"""`compile`, `exec` and `eval` of constant text in given globals, as `dataclass` uses them."""

from __future__ import annotations
import __future__

import builtins
import functools
import inspect
import types
import warnings

from graphlift_interpreter.rulebook import RULES
from graphlift_interpreter.tracing.frames import BodyRunner, NewScope, Scope
from graphlift_interpreter.tracing.tracer import FrameTracer
from graphlift_variables import Call, Constant, Outcome, Unsupported, Variable
from graphlift_variables.extend import GLOBALS, NONE, UNMODELLED, Dict, Function, new_function, object_model

_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag


@RULES.call(object_model.run_class_body)
def _run_body(tracer: FrameTracer, body: Variable, namespace: Variable) -> Outcome | None:
    return Call(BodyRunner(), (body, namespace)) if body.kind is types.FunctionType else None


@functools.lru_cache(maxsize=256)
def _compiled(text: str, filename: str, mode: str, flags: int) -> types.CodeType:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        code: types.CodeType = compile(text, filename, mode, flags, dont_inherit=True)
    if caught:
        raise Unsupported(UNMODELLED, "compiling this text gives a warning")
    return code


def _code_for(tracer: FrameTracer, text: str, filename: str, mode: str) -> types.CodeType:
    flags = sum(frame.program.code.co_flags for frame in tracer.user_frames()[-1:]) & _FUTURE_FLAGS
    tracer.limit_to_process("it compiles text")
    return tracer.natively(_compiled, text, filename, mode, flags)  # type: ignore[no-any-return]


@RULES.call(compile)
def _compile(tracer: FrameTracer, source: Variable, filename: Variable, mode: Variable) -> Variable | None:
    if any(argument.kind is not str for argument in (source, filename, mode)):
        return None
    return Constant(_code_for(tracer, source.constant(), filename.constant(), mode.constant()))


def _scope_of(tracer: FrameTracer, namespace: Dict) -> Scope:
    if namespace.get("__builtins__") is None:
        if namespace.source is not None:
            raise Unsupported(UNMODELLED, "globals that have no built-ins yet")
        namespace.set("__builtins__", tracer.wrap(vars(builtins)))
    if namespace.source is None:
        return NewScope(tracer, namespace)
    tracer.pin(namespace.source, namespace.real)
    return tracer.scope(namespace.real)


def _body(
    tracer: FrameTracer, mode: str, source: Variable, namespace: Variable, names: Variable
) -> Function | None:
    namespace = namespace.force()
    is_mapping = names.is_singleton(None) or type(names.force()) is Dict
    if type(namespace) is not Dict or namespace.kind is not dict or not is_mapping:
        return None
    if source.kind is not str and source.kind is not types.CodeType:
        return None
    scope, code = _scope_of(tracer, namespace), source.constant()
    if source.kind is str:
        code = _code_for(tracer, code.lstrip(" \t") if mode == "eval" else code, "<string>", mode)
    if code.co_flags & inspect.CO_OPTIMIZED or code.co_freevars:
        return None
    body = new_function(tracer, code, None)
    body.scope, body.fields[GLOBALS] = scope, namespace
    return body


@RULES.call(exec)
def _exec(
    tracer: FrameTracer, source: Variable, namespace: Variable, names: Variable = NONE, /
) -> Outcome | None:
    body = _body(tracer, "exec", source, namespace, names)
    if body is None:
        return None
    arguments = body, namespace if names.is_singleton(None) else names
    return Call(
        tracer.wrap(object_model.discard_result), (tracer.wrap(object_model.run_class_body), *arguments)
    )


@RULES.call(eval)
def _eval(
    tracer: FrameTracer, source: Variable, namespace: Variable, names: Variable = NONE, /
) -> Outcome | None:
    body = _body(tracer, "eval", source, namespace, names)
    return body and Call(BodyRunner(), (body, namespace if names.is_singleton(None) else names))
