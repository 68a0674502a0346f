"""While a method of a twin runs, the outermost call of each submodule that it has reached runs compiled.

The submodules stay the objects that they are. For that time they hold the hook which `Module.compile` uses.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from torch import nn

from graphlift.compat import names

Function = Callable[..., Any]


def call_submodule(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Explanations call the module by this parameter's name."""
    return names.module_call(self, *args, **kwargs)


class Hook:
    """A trace takes a module that has one for a module that has none."""

    __slots__ = ("interception", "module")

    def __init__(self, interception: Interception, module: nn.Module) -> None:
        self.interception, self.module = interception, module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        interception = self.interception
        if not interception.is_listening():
            return self.module._call_impl(*args, **kwargs)
        return interception.unheard(interception.compile(self.module), self.module, *args, **kwargs)


class Interception:
    """One thread at a time has it. The methods that others run meanwhile reach only the twin's own call."""

    def __init__(self, compile_function: Callable[[Function], Function]) -> None:
        self._compile_function, self._turn = compile_function, threading.Lock()
        self.thread: int | None = None
        self._compiled: dict[int, Function] = {}
        self._hooked: dict[int, nn.Module] = {}

    def compiled_functions(self) -> list[Function]:
        return list(self._compiled.values())

    def compile(self, module: nn.Module) -> Function:
        if id(module) not in self._compiled:
            made = self._compiled[id(module)] = self._compile_function(call_submodule)
            if cache := getattr(made, "__graphlift__", None):
                cache.name = type(module).__qualname__
        return self._compiled[id(module)]

    def is_listening(self) -> bool:
        return self.thread == threading.get_ident()

    def during(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not self._turn.acquire(blocking=False):
            return function(*args, **kwargs)
        try:
            self.thread = threading.get_ident()
            return function(*args, **kwargs)
        finally:
            self.thread = None
            while self._hooked:
                attributes = vars(self._hooked.popitem()[1])
                if type(attributes.get(names.COMPILED_CALL)) is Hook:
                    del attributes[names.COMPILED_CALL]
            self._turn.release()

    def unheard(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """What a compiled call leaves to plain Python is not compiled again."""
        thread, self.thread = self.thread, None
        try:
            return function(*args, **kwargs)
        finally:
            self.thread = thread

    def reach(self, module: nn.Module) -> None:
        pending: list[nn.Module | None] = [module]
        while pending:
            each = pending.pop()
            if each is not None and id(each) not in self._hooked and not hasattr(type(each), "_twin_state"):
                self._hooked[id(each)] = each
                if getattr(each, names.COMPILED_CALL) is None:
                    vars(each)[names.COMPILED_CALL] = Hook(self, each)
                    pending += each._modules.values()
