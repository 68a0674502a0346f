"""State that belongs to a thread or is shared between threads: context variables, locks, settings."""

from __future__ import annotations

import contextvars
import sys
import threading
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_sources import Probe
from graphlift_variables.core.rulebook import PYTHON
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NONE, TRUE, Variable
from graphlift_variables.values.instances import Instance, read

_LOCK, _REENTRANT_LOCK = type(threading.Lock()), type(threading.RLock())


def probe(rules: Any, *functions: Any) -> None:
    """Trace each of these side-effect-free C functions as a read of what it returns."""
    for function in functions:

        def rule(tracer: Tracer, *args: Variable, function: Any = function) -> Variable | None:
            key = (function, *[argument.constant() for argument in args])
            if key not in tracer.state:
                tracer.natively(*key)
                source = Probe(*key)
                tracer.state[key] = tracer.load(source, source.get(None))
            return tracer.state[key]  # type: ignore[no-any-return]

        rules.call(function)(rule)


probe(PYTHON, sys.getrecursionlimit, sys.getdefaultencoding, sys.is_finalizing, threading.get_ident)


class _Token(Instance):
    """A `ContextVar.set`, as its own result and replay. One that is reset in the trace leaves no mark."""

    __slots__ = ("is_reset", "name", "value", "variable")

    def __init__(self, tracer: Tracer, variable: Instance, value: Variable) -> None:
        super().__init__(tracer, contextvars.Token)
        self.variable, self.value, self.is_reset, self.name = variable, value, False, ""

    def undo(self) -> None:
        self.is_reset = True

    def replay(self, out: Emitter) -> None:
        if not self.is_reset:
            self.name = out.fresh_name("token")
            call = f"{out.value(self.variable)}.set({out.value(self.value)})"
            out.settle()
            out.line(f"{self.name} = {call}")

    def allocate(self, out: Emitter) -> str:
        if not self.name:
            raise CannotEmit(self, "a context variable's token is needed before it exists")
        return self.name


def _tokens(tracer: Tracer, variable: Instance) -> list[_Token]:
    tracer.tell_apart(variable)
    return tracer.state.setdefault(variable, [])  # type: ignore[no-any-return]


@PYTHON.call(contextvars.ContextVar.set)
def _set(tracer: Tracer, variable: Instance, value: Variable, /) -> Variable:
    token = _Token(tracer, variable, value)
    _tokens(tracer, variable).append(token)
    tracer.journal.record(token)
    return token


@PYTHON.call(contextvars.ContextVar.reset)
def _reset(tracer: Tracer, variable: Instance, token: Variable, /) -> Variable | None:
    tokens = _tokens(tracer, variable)
    if not tokens or tokens[-1] is not token:
        return None
    tokens.pop().undo()
    return NONE


@PYTHON.call(contextvars.ContextVar.get)
def _get(tracer: Tracer, variable: Instance, default: Variable | None = None, /) -> Variable | None:
    tokens = _tokens(tracer, variable)
    if tokens:
        return tokens[-1].value
    assert variable.source is not None
    if default is None:
        return read(tracer, variable.source.query(contextvars.ContextVar.get), variable.real)
    if not default.is_constant():
        return None
    return read(tracer, variable.source.query(contextvars.ContextVar.get, default.constant()), variable.real)


class Locking:
    """The locks that a trace takes. Whoever runs the trace holds them from its guards to its last write."""

    def __init__(self) -> None:
        self.taken_at: dict[Instance, list[int]] = {}
        """For each lock, the steps that have taken it and not yet released it."""

    @property
    def held_since(self) -> int | None:
        return min((steps[0] for steps in self.taken_at.values() if steps), default=None)


def _methods(*names: str) -> list[Any]:
    return [getattr(kind, name) for kind in (_LOCK, _REENTRANT_LOCK) for name in names]


class _NewLock(Instance):
    """No other thread can have it yet."""

    __slots__ = ("depth",)
    depth: int

    def allocate(self, out: Emitter) -> str:
        return f"{out.constant(threading.Lock if self.kind is _LOCK else _REENTRANT_LOCK)}()"

    def fill_payload(self, out: Emitter, name: str) -> None:
        for _ in range(self.depth):
            out.line(f"{name}.acquire()")


def _register_lock(maker: object, kind: type) -> None:
    @PYTHON.call(maker)
    def make(tracer: Tracer) -> Variable:
        lock = _NewLock(tracer, kind)
        lock.depth = 0
        return lock


_register_lock(threading.Lock, _LOCK)
_register_lock(_REENTRANT_LOCK, _REENTRANT_LOCK)


@PYTHON.call(*_methods("__enter__", "acquire"))
def _acquire(tracer: Tracer, lock: Instance, /) -> Variable | None:
    if type(lock) is _NewLock:
        if lock.depth and lock.kind is _LOCK:
            return None
        lock.depth += 1
        return TRUE
    steps = tracer.state.setdefault(Locking, Locking()).taken_at.setdefault(lock, [])
    if steps and lock.kind is _LOCK:
        return None
    steps.append(tracer.steps)
    return TRUE


@PYTHON.call(*_methods("__exit__", "release"))
def _release(tracer: Tracer, lock: Instance, /, *details: Variable) -> Variable | None:
    if type(lock) is _NewLock and lock.depth:
        lock.depth -= 1
        return NONE
    locking = tracer.state.get(Locking)
    if locking is None or not locking.taken_at.get(lock):
        return None
    locking.taken_at[lock].pop()
    return NONE
