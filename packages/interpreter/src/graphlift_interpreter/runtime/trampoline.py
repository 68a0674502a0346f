"""The trampoline, and what happens between two segments.

A segment returns the call's result, or a `Transfer` that holds an exit and the values of the frames.
"""

from __future__ import annotations

import ctypes
import types
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from graphlift_guards import Transfer
from graphlift_interpreter.bytecode import call_site
from graphlift_interpreter.runtime.frame_state import Layout
from graphlift_variables.extend import CONTEXT, TRACEBACK

Dispatch = Callable[[list[Any]], Any]
_set_handled = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyErr_SetHandledException", ctypes.pythonapi))


class Points(Protocol):
    def dispatcher(self, layout: Layout, varying: tuple[int, ...], idle: int) -> Dispatch:
        """What runs the segments of `layout`, whose values at the positions `varying` tend to change."""


def proceed(transfer: Any) -> Any:
    while type(transfer) is Transfer:
        values, transfer.values = transfer.values, None
        transfer = transfer.point.take(values)
    return transfer


class Go:
    """Go straight on to another point."""

    def __init__(self, points: Points, layout: Layout, varying: tuple[int, ...], idle: int) -> None:
        self.points, self.layout, self.varying, self.idle = points, layout, varying, idle
        self._following: Dispatch | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.points, self.layout, self.varying, self.idle)

    def take(self, values: list[Any]) -> Any:
        if self._following is None:
            self._following = self.points.dispatcher(self.layout, self.varying, self.idle)
        return self._following(values)


class Step(Go):
    """Make one real call, under stubs that look like the user's frames, and go on with its outcome.

    The last four values are the exception being handled, a callable, its arguments and its keywords.
    """

    def __init__(self, points: Points, layout: Layout, varying: tuple[int, ...], idle: int) -> None:
        super().__init__(points, layout, varying, idle)
        running = layout.running
        self._sites = [
            types.FunctionType(call_site(shape.program.code, shape.line), shape.globals.real)
            for shape in reversed(running)
            if not shape.is_polyfill
        ]
        self._is_last = len(layout.frames) == 1
        self._catches = any(
            shape.generator_state or shape.program.instructions[shape.pc - 1].handler
            for shape in layout.frames
        )

    def take(self, values: list[Any]) -> Any:
        handled, function, args, kwargs = values[-4:]
        del values[-4:]
        for site in self._sites:
            function, args, kwargs = site, (function, args, kwargs), {}
        dispatch = self._following
        try:
            values.append(
                function(*args, **kwargs) if handled is None else _handling(handled, function, args, kwargs)
            )
        except BaseException as error:
            if not self._catches:
                raise
            self._drop_outer_entries(error, handled is not None)
            values.append(error)
            dispatch = self.points.dispatcher(self.layout._replace(is_raising=True), self.varying, self.idle)
        del handled, function, args, kwargs
        if dispatch is None:
            if self._is_last:
                return values.pop()
            varying = (*self.varying, len(values) - 1)
            dispatch = self._following = self.points.dispatcher(self.layout.with_result(), varying, self.idle)
        try:
            return dispatch(values)
        finally:
            values.clear()  # A traceback leads to this frame, which must not lead back to the exception.

    def _drop_outer_entries(self, error: BaseException, was_handling: bool) -> None:
        """Only the top frame has seen the exception so far. The others add entries if it reaches them."""
        kept = bool(self._sites) and not self.layout.frames[-1].is_polyfill
        entry = TRACEBACK.__get__(error)
        for _ in range(1 + was_handling + len(self._sites) - kept):
            entry = entry and entry.tb_next
        TRACEBACK.__set__(error, entry)


class Raise:
    """Raise the one value, with the context that it has. Raised in its segment, it would be in a cycle."""

    @staticmethod
    def take(values: list[Any]) -> NoReturn:
        error = values.pop()
        context = CONTEXT.__get__(error)
        try:
            raise error
        finally:
            CONTEXT.__set__(error, context)
            del error, context  # The traceback holds this frame.


def _handling(handled: BaseException, function: Any, args: Any, kwargs: Any) -> Any:
    try:
        raise LookupError
    except LookupError:  # Leaving this block restores whatever was being handled before.
        _set_handled(handled)
        return function(*args, **kwargs)
