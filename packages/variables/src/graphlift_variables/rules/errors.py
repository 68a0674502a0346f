"""Making exceptions, and asking which one is being handled."""

from __future__ import annotations

import builtins
import sys
import types
from typing import Any

from graphlift_variables.core.rulebook import PYTHON, Rule
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NONE, Call, Constant, Outcome, Variable
from graphlift_variables.rules.objects import class_of, class_to_make
from graphlift_variables.values.exceptions import (
    ARGS,
    KEYWORD_FIELDS,
    TRACEBACK,
    Error,
    check_modelled,
    copy_error,
    interprets_arguments,
)
from graphlift_variables.values.sequences import new_tuple


def _allocator(base: type) -> Rule:
    def new(tracer: Tracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
        made = Error(tracer, class_to_make(tracer, cls, base))
        check_modelled(made.kind, len(args))
        made.set_field(ARGS, new_tuple(tracer, args))
        return made

    return new


def _initializer(base: type) -> Rule:
    def init(tracer: Tracer, error: Error, /, *args: Variable, **kwargs: Variable) -> Variable | None:
        owner, names = next(((o, n) for o, n in KEYWORD_FIELDS.items() if issubclass(base, o)), (base, ()))
        if not kwargs.keys() <= set(names) - {"msg"}:
            return None
        error.initialize(base, args)
        for name, value in kwargs.items():
            error.set_field(owner.__dict__[name], value)
        return NONE

    return init


@PYTHON.finder
def _exception_method(method: Any) -> Rule | None:
    if type(method) is types.BuiltinFunctionType and method.__name__ == "__new__":
        owner, make = method.__self__, _allocator
    elif type(method) is types.WrapperDescriptorType and method.__name__ == "__init__":
        owner, make = method.__objclass__, _initializer
    else:
        return None
    is_built_in = (
        isinstance(owner, type) and issubclass(owner, BaseException) and owner.__module__ == "builtins"
    )
    return make(owner) if is_built_in else None  # type: ignore[arg-type]


def _register_constructor(cls: type[BaseException]) -> None:
    @PYTHON.call(cls)
    def construct(tracer: Tracer, /, *args: Variable) -> Variable | None:
        if not interprets_arguments(cls, len(args)):
            made = Error(tracer, cls)
            made.initialize(cls, args)
            return made
        if issubclass(cls, (BaseExceptionGroup, BlockingIOError)) or not all(a.is_constant() for a in args):
            return None
        real = tracer.natively(cls, *[argument.constant() for argument in args])
        return None if type(real) is BlockingIOError else copy_error(tracer, real)


for _cls in vars(builtins).values():
    if isinstance(_cls, type) and issubclass(_cls, BaseException):
        _register_constructor(_cls)


@PYTHON.call(BaseException.with_traceback)
def _with_traceback(tracer: Tracer, error: Error, traceback: Variable, /) -> Variable | None:
    if traceback.kind not in (types.TracebackType, types.NoneType):
        return None
    error.set_field(TRACEBACK, traceback)
    return error


@PYTHON.call(BaseException.add_note)
def _add_note(tracer: Tracer, error: Error, note: Variable, /) -> Outcome | None:
    if note.kind is not str or tracer.lookup(error.kind, "__notes__") is not None:
        return None
    if error.namespace().get("__notes__") is None:
        error.namespace().set("__notes__", tracer.adopt([]))
    return Call(Constant(list.append), (error.namespace().get("__notes__"), note))


@PYTHON.call(sys.exception)
def _exception(tracer: Tracer) -> Variable:
    return tracer.handled_exception()


@PYTHON.call(sys.exc_info)
def _exc_info(tracer: Tracer) -> Variable:
    error = tracer.handled_exception().force()
    if not isinstance(error, Error):
        return new_tuple(tracer, (NONE, NONE, NONE))
    return new_tuple(tracer, (class_of(tracer, error), error, error.field(TRACEBACK) or NONE))
