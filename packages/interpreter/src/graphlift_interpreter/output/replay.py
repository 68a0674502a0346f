"""Makes a call that was put off, under stubs that look like the frames which made it."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphlift_effects import Emitter
from graphlift_interpreter.bytecode import call_site
from graphlift_interpreter.runtime.frame_state import Globals
from graphlift_interpreter.tracing.frames import Frame
from graphlift_variables import Variable


class Caller:
    """`sites` holds the code, line and globals of each frame, outermost first."""

    def __init__(self, sites: Sequence[tuple[types.CodeType, int, Globals]], looks_outside: bool) -> None:
        self.sites, self.looks_outside = sites, looks_outside
        self._stubs = [
            types.FunctionType(call_site(code, line), home.real) for code, line, home in reversed(sites)
        ]

    @classmethod
    def of(cls, frames: Sequence[Frame], *, looks_outside: bool = False) -> Caller:
        """`looks_outside` says that the call's `stacklevel` reaches beyond `frames`."""
        return cls(
            [(each.program.code, each.line, Globals(each.scope.real)) for each in frames], looks_outside
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Caller, (self.sites, self.looks_outside)

    def __call__(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        if self.looks_outside:
            kwargs["stacklevel"] += _own_frames()
        for stub in self._stubs:
            function, args, kwargs = stub, (function, args, kwargs), {}
        function(*args, **kwargs)


def _own_frames() -> int:
    """How many of graphlift's frames lie between the stubs and whoever called the compiled function."""
    count = 0
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and (
        frame.f_code.co_filename.startswith("<graphlift ")
        or str(frame.f_globals.get("__name__")).startswith(("graphlift.", "graphlift_interpreter."))
    ):
        count, frame = count + 1, frame.f_back
    return count


class Deferred:
    """The journal's entry for such a call."""

    def __init__(
        self, caller: Caller, function: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]
    ) -> None:
        self.caller, self.function, self.args, self.kwargs = caller, function, args, kwargs

    def undo(self) -> None:
        """Nothing has been shown yet."""

    def replay(self, out: Emitter) -> None:
        parts = [out.values((self.function, *self.args))]
        parts += [f"**{{{name!r}: {out.value(value)}}}" for name, value in self.kwargs.items()]
        out.settle()
        out.line(f"{out.constant(self.caller, 'deferred')}({', '.join(parts)})")
