"""Symbolic frames. `pc` is the next instruction, so a frame that waits on a callee is at `pc - 1`."""

from __future__ import annotations

import builtins
import types
from typing import Any

from graphlift_effects import Emitter
from graphlift_interpreter.bytecode import Program
from graphlift_variables import Constant, Reason, Tracer, Unsupported, Variable
from graphlift_variables.extend import NONE, UNBOUND, UNMODELLED, Dict, Module

NOT_BOUND = Constant(UNBOUND)


class Rewind(Unsupported):
    """The trouble began at an earlier step. From there, either that call or that frame runs natively."""

    def __init__(self, cause: Unsupported, step: int, *, whole_frame: bool) -> None:
        super().__init__(cause.reason, cause.detail)
        self.step, self.whole_frame = step, whole_frame


class Cut(Unsupported):
    """A value is needed that the graph has yet to compute. A new segment starts here, or at `step`."""

    def __init__(self, reason: Reason, detail: str, *, born: int = 0, step: int | None = None) -> None:
        """`born` is the step that made the value."""
        super().__init__(reason, detail)
        self.born, self.step = born, step


class Scope:
    """Where a function finds its globals. A polyfill's are trusted, and all others are guarded."""

    __slots__ = ("_trusted", "is_polyfill", "real", "tracer", "variable")

    def __init__(self, tracer: Tracer, real: dict[str, Any]) -> None:
        self.tracer, self.real = tracer, real
        self.is_polyfill = "__graphlift_polyfill__" in real
        self.variable: Any = None if self.is_polyfill else tracer.wrap(real)
        self._trusted: dict[str, Variable] = {}

    def globals(self) -> Variable:
        return self.tracer.wrap(self.real)

    def spell(self, out: Emitter) -> str:
        return out.constant(self.real, "namespace")

    def find(self, name: str) -> Variable | None:
        if self.is_polyfill:
            if name not in self._trusted:
                self._trusted[name] = self.tracer.wrap(
                    self.real[name] if name in self.real else vars(builtins)[name]
                )
            return self._trusted[name]
        found: Variable | None = self.variable.get(name)
        if found is None:
            fallback = self.real.get("__builtins__", builtins)
            namespace: Any = self.tracer.wrap(
                vars(fallback) if isinstance(fallback, types.ModuleType) else fallback
            )
            found = namespace.get(name)
        return found


class NewScope(Scope):
    """Globals that were made while tracing, for `exec`. No segment can end in a frame that has them."""

    __slots__ = ()

    def __init__(self, tracer: Tracer, variable: Variable) -> None:
        self.tracer, self.variable, self.is_polyfill = tracer, variable, False

    @property
    def real(self) -> dict[str, Any]:  # type: ignore[override]
        raise Unsupported(UNMODELLED, "globals that do not exist yet")

    def globals(self) -> Variable:
        return self.variable  # type: ignore[no-any-return]

    def spell(self, out: Emitter) -> str:
        name = out.value(self.variable)
        out.settle()
        return name

    def find(self, name: str) -> Variable | None:
        found: Variable | None = self.variable.get(name)
        if found is not None:
            return found
        fallback = (self.variable.get("__builtins__") or NONE).force()
        fallback = fallback.namespace() if type(fallback) is Module else fallback
        if type(fallback) is not Dict or fallback.kind is not dict:
            raise Unsupported(UNMODELLED, "built-ins that are not a module or a plain dict")
        return fallback.get(name)


class Frame:
    __slots__ = (
        "entered_at",
        "generator",
        "handled",
        "headers",
        "instructions",
        "is_resumable",
        "looking_up",
        "loops",
        "namespace",
        "path",
        "pc",
        "program",
        "recorded",
        "scope",
        "signals_end",
        "slots",
        "stack",
    )

    def __init__(self, program: Program, scope: Scope, slots: list[Any]) -> None:
        self.program, self.instructions, self.scope = program, program.instructions, scope
        self.slots = slots
        """A variable, or None where unbound."""
        self.stack: list[Variable] = []
        self.pc = 0
        self.entered_at = 0
        """The step that called or resumed it, or 0 if that was before this segment."""
        self.recorded = 0
        """How many array operations there were at that step."""
        self.path: tuple[int, ...] | None = None
        """Its `call_path`, once that has been asked for."""
        self.handled: Variable | None = None
        self.namespace: Any = None
        """The variable of a class body's mapping, or of the dict that `locals()` gave."""
        self.generator: Any = None
        """Set while it runs as a generator's frame."""
        self.signals_end = False
        """Whether that generator's end gives EXHAUSTED, not StopIteration."""
        self.is_resumable = type(scope) is Scope
        self.looking_up: tuple[Variable, str] | None = None
        """The object and the name, if it was called to find an attribute."""
        self.loops: dict[int, list[int]] | None = None
        """For each loop header jumped back to: the step of the first jump, and how many there were."""
        self.headers: dict[int, bool] | None = None
        """The headers of loops that have broken, and whether this segment has passed each."""

    def pop(self, count: int) -> list[Variable]:
        if not count:
            return []
        values = self.stack[-count:]
        del self.stack[-count:]
        return values

    @property
    def line(self) -> int:
        return self.instructions[max(self.pc - 1, 0)].line


class BodyRunner(Variable):
    """Calling this runs a function's code in a given namespace, as the body of a class or a module."""

    __slots__ = ()
    runs_in_frame = True
