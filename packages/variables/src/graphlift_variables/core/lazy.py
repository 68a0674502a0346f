"""A value that has been read but not inspected."""

from __future__ import annotations

from typing import Any

from graphlift_effects import Emitter
from graphlift_guards import Is, IsNot, TypeIs
from graphlift_sources import Source
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import SCALARS, Variable


class Lazy(Variable):
    """Passing it along costs no guard."""

    __slots__ = ("resolved", "source", "tracer", "value")
    source: Source

    def __init__(self, tracer: Tracer, source: Source, value: object) -> None:
        self.tracer, self.source, self.value = tracer, source, value
        self.resolved: Variable | None = None

    @property
    def kind(self) -> type:  # type: ignore[override]
        if self.resolved is None and type(self.value) in SCALARS:
            self.tracer.require(TypeIs(self.source, type(self.value)))
            return type(self.value)
        return self.force().kind

    def force(self) -> Variable:
        resolved = self.resolved
        if resolved is None:
            resolved = self.resolved = self.tracer.resolve(self.source, self.value)
        return resolved

    def peek(self) -> Variable:
        return self.resolved or self

    def is_constant(self, depth: int = 0) -> bool:
        return self.force().is_constant(depth)

    def constant(self) -> Any:
        return self.force().constant()

    def is_singleton(self, singleton: object) -> bool:
        same = self.value is singleton
        if self.resolved is None:
            self.tracer.require((Is if same else IsNot)(self.source, singleton))
        return same

    def create(self, out: Emitter) -> str:
        return out.read(self.source)
