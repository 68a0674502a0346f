"""Turns a callable into one that runs as captured segments."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

from graphlift_guards import Entry
from graphlift_interpreter import caching  # noqa: F401  (its rules)
from graphlift_interpreter.bytecode import SUPPORTED
from graphlift_interpreter.diagnostics.events import History
from graphlift_interpreter.domain import Domain
from graphlift_interpreter.rulebook import RULES
from graphlift_interpreter.runtime.points import Cache, Settings, Store
from graphlift_interpreter.runtime.trampoline import proceed
from graphlift_interpreter.segments.growth import Tracing
from graphlift_variables import Call, Instance, Outcome, Tracer, Variable
from graphlift_variables.extend import NONE, Method


class Compiled(Entry):
    """A compiled callable. Like a function, it binds as a method and is its own copy."""

    __graphlift__: Cache
    __qualname__: str
    __recipe__: Callable[..., Any]

    # With these, `inspect` and other tracers take it for the function that it stands for.
    __class__ = property(lambda self: FunctionType if type(self.function) is FunctionType else type(self))
    __globals__ = property(lambda self: self.function.__globals__)
    __closure__ = property(lambda self: self.function.__closure__)
    __code__ = property(lambda self: self.function.__code__)
    __defaults__ = property(lambda self: self.function.__defaults__)
    __kwdefaults__ = property(lambda self: self.function.__kwdefaults__)

    def __copy__(self) -> Compiled:
        return self

    def __deepcopy__(self, memo: object) -> Compiled:
        return self

    def __reduce__(self) -> Any:
        """By name where that finds it, as for a function; else as a call that compiles the function anew."""
        home: Any = sys.modules.get(self.__module__)
        named = functools.reduce(lambda at, name: getattr(at, name, None), self.__qualname__.split("."), home)
        return self.__qualname__ if named is self else (self.__recipe__, (self.function,))

    def __repr__(self) -> str:
        return f"<compiled {self.function!r}>"


class Capturer:
    """Compiles callables for one domain.

    `strict` turns a fall-back after an internal error into that error; it defaults to `GRAPHLIFT_STRICT=1`.
    `break_at` forces a break at that instruction of the first trace, which is how a domain can be tested.
    """

    def __init__(
        self,
        domain: Domain | None = None,
        *,
        fullgraph: bool = False,
        dynamic: bool | None = None,
        strict: bool | None = None,
        break_at: int | None = None,
        store: Store | None = None,
    ) -> None:
        strict = os.environ.get("GRAPHLIFT_STRICT") == "1" if strict is None else strict
        self._settings = Settings(domain or Domain(), fullgraph, dynamic, strict, break_at, store)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise TypeError(f"only a callable can be compiled, not {type(function).__name__}")
        if not SUPPORTED:
            version = ".".join(map(str, sys.version_info[:2]))
            warnings.warn(
                f"graphlift does not support Python {version}, so it runs eagerly", RuntimeWarning, 2
            )
            return function
        cache = Cache(
            self._settings, getattr(function, "__qualname__", type(function).__qualname__), Tracing()
        )
        compiled = Compiled(function, cache.entry.dispatcher, proceed)
        compiled.__qualname__ = cache.name
        functools.update_wrapper(
            compiled, function, updated=("__dict__",) if hasattr(function, "__code__") else ()
        )
        compiled.__graphlift__, compiled.__recipe__ = cache, self.compile
        return compiled


def history_of(compiled: Callable[..., Any]) -> History:
    """The captures, breaks and recompiles of what `Capturer.compile` returned."""
    if not isinstance(compiled, Compiled):
        raise TypeError(f"only a compiled callable has a history, not {compiled!r}")
    return compiled.__graphlift__.history


@RULES.call(Entry.__call__)
def _inline(tracer: Tracer, compiled: Instance, /, *args: Variable, **kwargs: Variable) -> Outcome:
    return Call(compiled.field(Entry.__dict__["function"]) or NONE, args, kwargs)


@RULES.call(Entry.__get__)
def _bind(tracer: Tracer, compiled: Variable, obj: Variable, cls: Variable = NONE, /) -> Variable:
    return compiled if obj.is_singleton(None) else Method(compiled, obj)
