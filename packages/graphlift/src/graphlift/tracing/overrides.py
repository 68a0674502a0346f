"""Who gets to override an operation through `__torch_function__`, as a trace sees it: modes and subclasses.

Overrides are traced, so a graph holds only what they did in the end. It sees plain tensors and no mode.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from graphlift.compat import overrides, wrappers
from graphlift.tracing.breaks import OVERRIDE
from graphlift_effects import Emitter
from graphlift_guards import Equals, Is
from graphlift_sources import Probe
from graphlift_variables import Instance, Tracer, Unsupported, Variable


class Overridden(Unsupported):
    """An override comes first. A rule that does not trace it lets this become a break."""

    def __init__(self, name: str) -> None:
        super().__init__(OVERRIDE, f"{name} goes through __torch_function__")


class Disabler(Instance):
    """A context manager that switches the overrides of subclasses off, or all of them."""

    __slots__ = ()

    def allocate(self, out: Emitter) -> str:
        return f"{out.constant(self.kind)}()"


class Overrides:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        depth = Probe(overrides.stack_length)
        tracer.require(Equals(depth, overrides.stack_length()))
        sources = [Probe(overrides.mode_at, index) for index in range(overrides.stack_length())]
        self.entry = tuple([tracer.load(source, source.get(None)) for source in sources])
        self.stack = list(self.entry)
        self.kinds: set[type] = set()
        """The tensor classes met so far that have an override."""
        self.disablers: list[Disabler] = []
        """Those that this trace has entered and not left. The last one decides."""

    def _found(self, getter: Any) -> bool:
        value: bool = getter()
        self._tracer.require(Is(Probe(getter), value))
        return value

    def all_disabled(self) -> bool:
        if any(each.kind is overrides.DisableAll for each in self.disablers):
            return True
        return self._found(overrides.all_disabled)

    def subclasses_apply(self) -> bool:
        return not self.disablers and self._found(overrides.subclasses_apply)

    def modes_apply(self) -> bool:
        return bool(self.stack) and not self.all_disabled()

    def is_overridden_by(self, kind: type) -> bool:
        found = None if kind is torch.Tensor else self._tracer.lookup(kind, "__torch_function__")
        return found is not None and not found.is_singleton(overrides.NO_OVERRIDE)

    def apply_to(self, tensors: Iterable[Variable]) -> bool:
        if self.stack and not self.all_disabled():
            return True
        return bool(self.kinds) and any(t.kind in self.kinds for t in tensors) and self.subclasses_apply()

    def make_plain(self, origins: list[Any], values: list[Any]) -> None:
        """Give the graph an alias in place of each input that has an override."""
        for position, value in enumerate(values if self.kinds else ()):
            if type(value) in self.kinds and not wrappers.can_flatten(type(value)):
                origins[position] = origins[position].query(overrides.as_class, torch.Tensor)
                values[position] = overrides.as_class(value, torch.Tensor)

    def unobserved(self, out: Emitter, lines: Sequence[str]) -> Sequence[str]:
        if not self.entry:
            return lines
        return [f"with {out.constant(overrides.DisableAll)}():", *(f"    {line}" for line in lines)]

    @contextlib.contextmanager
    def replaying(self, out: Emitter) -> Iterator[None]:
        """No mode sees the lines that are added inside. After them, the state is the trace's."""
        kept = 0
        while kept < min(len(self.entry), len(self.stack)) and self.entry[kept] is self.stack[kept]:
            kept += 1
        for _ in self.entry[kept:]:
            out.line(f"{out.constant(overrides.pop_mode)}()")
        silence = out.value(Disabler(self._tracer, overrides.DisableAll)) if kept else None
        if silence:
            out.line(f"{silence}.__enter__()")
        yield
        if silence:
            out.line(f"{silence}.__exit__(None, None, None)")
        for mode in self.stack[kept:]:
            out.line(f"{out.constant(overrides.push_mode)}({out.value(mode)})")
        for disabler in self.disablers:
            out.line(f"{out.value(disabler)}.__enter__()")
