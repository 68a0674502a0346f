"""Making and following weak references."""

from __future__ import annotations

import weakref
from typing import Any

from graphlift_variables.core.rulebook import PYTHON
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NONE, Call, Constant, Outcome, Variable
from graphlift_variables.values.instances import Instance, read
from graphlift_variables.values.references import Reference, referent_of_proxy

_WEAK_OFFSET = vars(type)["__weakrefoffset__"].__get__


def _refer(tracer: Tracer, kind: type, target: Variable, callback: Variable) -> Variable | None:
    target = target.force()
    if not isinstance(target, Instance) or not _WEAK_OFFSET(target.kind):
        return None
    if not callback.is_singleton(None):
        return None if target.source is None else Reference(tracer, kind, target, callback)
    known: Reference | None = tracer.state.get((kind, id(target)))
    if known is None or known.referent() is not target:  # Those without callbacks are shared.
        known = tracer.state[kind, id(target)] = Reference(tracer, kind, target, NONE)
    return known


@PYTHON.call(weakref.ref)
def _new_reference(tracer: Tracer, target: Variable, callback: Variable = NONE, /) -> Variable | None:
    return _refer(tracer, weakref.ref, target, callback)


@PYTHON.call(weakref.proxy)
def _new_proxy(tracer: Tracer, target: Variable, callback: Variable = NONE, /) -> Variable | None:
    is_callable = tracer.lookup(target.kind, "__call__") is not None
    return _refer(tracer, weakref.CallableProxyType if is_callable else weakref.ProxyType, target, callback)


@PYTHON.call(weakref.ref.__call__)
def _dereference(tracer: Tracer, reference: Any, /) -> Variable | None:
    if type(reference) is Reference:
        return reference.referent() or NONE
    return read(tracer, reference.source.query(weakref.ref.__call__), reference.real)


@PYTHON.call(*(vars(kind)[name] for kind in weakref.ProxyTypes for name in ("__setattr__", "__delattr__")))
def _store(tracer: Tracer, proxy: Variable, name: Variable, /, *value: Variable) -> Outcome:
    return Call(Constant(setattr if value else delattr), (referent_of_proxy(proxy), name, *value))


@PYTHON.call(vars(weakref.CallableProxyType)["__call__"])
def _call(tracer: Tracer, proxy: Variable, /, *args: Variable, **kwargs: Variable) -> Outcome:
    return Call(referent_of_proxy(proxy), args, kwargs)
