"""`--check`: compares each compiled call with the same call, made eagerly in a copy of the process."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from graphlift.api import compilations_of
from graphlift.backends.plain import EagerCompiler
from graphlift.cli import comparing, copies
from graphlift.cli.comparing import Table
from graphlift.report.collecting import runner_of, segments_of
from graphlift.report.text import counted
from graphlift_interpreter import GraphBreakError
from graphlift_interpreter.extend import Cache, describe, with_caller

_CAPTURE = "Capture caused it: the call differs without the backend too."
_BACKEND = "The backend caused it: without it, the same graphs match eager."


class Way(enum.Enum):
    EAGERLY = enum.auto()
    WITHOUT_BACKEND = enum.auto()


class Checker:
    def __init__(self, tolerance: float | None) -> None:
        self.problem: str | None = None
        """The first difference, or why checking could not go on."""
        self._tolerance, self._checked = tolerance, 0
        self._caches: list[Cache] = []
        self._checking = threading.Lock()
        self._runs_eagerly = False

    def watch(self, compiled: Any) -> None:
        self._caches.append(compiled.__graphlift__)
        compiled.dispatcher = functools.partial(self._dispatch, compiled, compiled.dispatcher)

    def verdict(self) -> str:
        return f"Check: {self.problem or counted(self._checked, 'call') + ' matched eager.'}"

    def _dispatch(self, compiled: Any, dispatcher: Callable[[Any], Any], values: Any) -> Any:
        def call() -> Any:
            function, args, kwargs = values
            return function(*args, **kwargs) if self._runs_eagerly else compiled.proceed(dispatcher(values))

        if self.problem or not self._checking.acquire(blocking=False):  # A call inside one is part of it.
            return call()
        try:
            self.problem = (why := copies.obstacle()) and f"not done, because {why}."
            return call() if why else self._check(compiled.__graphlift__, call, _named(*values))
        finally:
            self._checking.release()

    def _check(self, cache: Cache, call: Callable[[], Any], inputs: dict[str, object]) -> Any:
        which = f"call {cache.calls() + 1} of {cache.name}, at {describe(with_caller(()))},"
        with contextlib.closing(copies.Copy(functools.partial(self._attempt, call, inputs))) as copy:
            result, error = _outcome(call)
            if isinstance(error, GraphBreakError):  # The user asked for that difference.
                raise error
            try:
                found = self._difference(copy, _table(result, error, inputs))
                self.problem = found and f"{which} differs from eager: {found}"
                self._checked += 1
            except copies.CopyFailed as failure:
                self.problem = f"{which} could not be checked: {failure}"
        if error is not None:
            raise error
        return result

    def _difference(self, copy: copies.Copy, compiled: Table) -> str | None:
        eager = copy.attempt(Way.EAGERLY)

        def from_eager(other: Table) -> dict[str, str]:
            return dict(comparing.differences(eager, other, self._tolerance))

        found = from_eager(compiled)
        unrepeatable = from_eager(copy.attempt(Way.EAGERLY)) if found else {}  # The time of day, say.
        name = next((name for name in found if name not in unrepeatable), None)
        if name is None:
            return None
        is_ours = name in from_eager(copy.attempt(Way.WITHOUT_BACKEND))
        return f"{name} {found[name]}.\n  {_CAPTURE if is_ours else _BACKEND}"

    def _attempt(self, call: Callable[[], Any], inputs: dict[str, object], way: Way) -> Table:
        """This runs in a copy."""
        for value in comparing.reachable(inputs).values():
            if torch.is_tensor(value) and value.is_shared():  # Both processes would write to it.
                value.data = value.data.clone()
        self._runs_eagerly = way is Way.EAGERLY
        if way is Way.WITHOUT_BACKEND:
            for cache in self._caches:
                compilations_of(cache).compiler = EagerCompiler()
                for runner in filter(None, (runner_of(segment) for _, segment in segments_of(cache))):
                    runner.run_as_is()
        return comparing.portable(_table(*_outcome(call), inputs))


def _outcome(call: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return call(), None
    except Exception as error:
        return None, error


def _table(result: object, error: Exception | None, inputs: dict[str, object]) -> Table:
    outcome = {"the error": error} if error is not None else {"the error": None, "result": result}
    return comparing.reachable(outcome | {name: inputs[name] for name in inputs if name not in outcome})


def _named(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, object]:
    """What a call can plainly change: its arguments, and the variables outside it that it names."""
    try:
        given = dict(inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs).arguments)
    except (TypeError, ValueError):
        given = {"args": args, "kwargs": kwargs}
    return {**given, **dict(_outer_variables(function))}


def _outer_variables(function: Any) -> Iterator[tuple[str, object]]:
    function = inspect.unwrap(function)
    if inspect.isfunction(function):
        with contextlib.suppress(ValueError):  # A cell is empty.
            outer = inspect.getclosurevars(function)
            yield from {**outer.globals, **outer.nonlocals}.items()
