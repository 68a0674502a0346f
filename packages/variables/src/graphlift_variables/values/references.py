"""Weak references and proxies that are made while tracing.

A new object's variable is held wherever the object would be, so a weak reference to it dies when it should.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_variables.core.breaks import UNMODELLED, Unsupported
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Variable
from graphlift_variables.values.instances import Instance


class Reference(Instance):
    __slots__ = ("callback", "referent")

    def __init__(self, tracer: Tracer, kind: type, target: Instance, callback: Variable) -> None:
        super().__init__(tracer, kind)
        self.callback = callback
        is_new = target.source is None and not target.is_array
        self.referent: Callable[[], Any] = weakref.ref(target) if is_new else lambda: target

    def allocate(self, out: Emitter) -> str:
        target = self.referent()
        if target is None:
            raise CannotEmit(self, "a weak reference outlives its object")
        maker = weakref.ref if self.kind is weakref.ref else weakref.proxy
        return f"{out.constant(maker)}({out.value(target)}, {out.value(self.callback)})"


def referent_of_proxy(proxy: Variable) -> Variable:
    target: Variable | None = proxy.referent() if type(proxy) is Reference else None
    if target is None:
        raise Unsupported(UNMODELLED, "a weak proxy that was made earlier, or is dead")
    return target
