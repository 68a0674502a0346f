"""Guesses whether a frame can come to array work. A wrong guess costs capture, never correctness."""

from __future__ import annotations

import gc
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

from graphlift_interpreter.domain import Domain
from graphlift_interpreter.frames import Frame, Scope
from graphlift_sources import Source
from graphlift_variables import Variable
from graphlift_variables.functions import Function
from graphlift_variables.heap import Heap

_MOST_OBJECTS = 400
_OPAQUE = (type, types.ModuleType, types.CodeType, types.FrameType, Heap, Scope, Source)


def may_compute(frame: Frame, domain: Domain) -> bool:
    pending: deque[Any] = deque(
        [*frame.slots, *frame.stack, *_globals_named(frame.program.code, frame.scope.real)]
    )
    seen: dict[int, object] = {}
    while pending and len(seen) < _MOST_OBJECTS:
        value = pending.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        kind = type(value)
        if value.is_array if issubclass(kind, Variable) else domain.may_compute(value):
            return True
        if kind is types.FunctionType:
            pending += [*(value.__closure__ or ()), *_globals_named(value.__code__, value.__globals__)]
        elif not issubclass(kind, _OPAQUE):
            if kind is Function and value.scope is not None:
                pending += _globals_named(value.code, value.scope.real)
            pending += [each for each in gc.get_referents(value)[:_MOST_OBJECTS] if type(each) is not str]
    return False


def _globals_named(code: types.CodeType, namespace: dict[str, Any]) -> Iterable[Any]:
    yield from (namespace[name] for name in code.co_names if name in namespace)
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from _globals_named(constant, namespace)
