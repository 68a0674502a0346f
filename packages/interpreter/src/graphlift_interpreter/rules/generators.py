"""The methods of a generator that was made while tracing."""

from __future__ import annotations

import types
from typing import Any

from graphlift_interpreter.rulebook import RULES
from graphlift_interpreter.tracing.generators import Generator
from graphlift_interpreter.tracing.polyfills import close_generator
from graphlift_variables import Call, Outcome, Tracer, Variable
from graphlift_variables.extend import (
    NONE,
    SINCE_3_12,
    TRACEBACK,
    Class,
    Error,
)


@RULES.call(types.GeneratorType.__next__, types.GeneratorType.send)
def _send(tracer: Tracer, generator: Variable, value: Variable = NONE, /) -> Outcome | None:
    return generator.resume(value) if type(generator) is Generator else None


@RULES.call(types.GeneratorType.throw)
def _throw(tracer: Tracer, generator: Variable, thrown: Variable, /, *details: Any) -> Outcome | None:
    if type(generator) is not Generator:
        return None
    error = thrown.force()
    if details and SINCE_3_12:  # That form warns.
        return None
    if type(error) is Class and details and isinstance(details[0].force(), Error):
        if details[0].kind is not error.real:
            return None
        error = details[0].force()
        if len(details) == 2 and not details[1].is_singleton(None):
            error.set_field(TRACEBACK, details[1])
    elif details:
        return None
    elif type(error) is Class and issubclass(error.real, BaseException):
        error = tracer.call_atomic(error)
    return generator.resume(error, throws=True) if isinstance(error, Error) else None


@RULES.call(types.GeneratorType.close)
def _close(tracer: Tracer, generator: Variable, /) -> Outcome | None:
    return Call(tracer.wrap(close_generator), (generator,)) if type(generator) is Generator else None
