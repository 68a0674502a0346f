"""Attribute access, as CPython's objects, classes, modules and `super` do it.

Each `find` gives the attribute, a `Call` that gives it, or None if it is missing.
"""

from __future__ import annotations

import ctypes
import functools
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

from graphlift_effects import Emitter
from graphlift_sources import Probe
from graphlift_variables.core.breaks import RAISES, UNMODELLED, Unsupported
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NONE, Call, Constant, Outcome, Raised, Variable
from graphlift_variables.polyfills import REAL_CLASSES, object_model
from graphlift_variables.polyfills.primitives import is_subtype, type_name
from graphlift_variables.semantics.calls import call
from graphlift_variables.semantics.error_messages import attribute_refusal, double_of
from graphlift_variables.values.classes import Class, Module, is_fixed
from graphlift_variables.values.exceptions import name_missing_attribute
from graphlift_variables.values.functions import Function
from graphlift_variables.values.instances import Instance, Method
from graphlift_variables.values.references import referent_of_proxy

Finder = Callable[[Tracer, Any, str], Outcome | None]
SPECIAL_METHODS_CHANGED = object()
"""The key, in a tracer's state, of the ids of the classes whose special methods are not the real ones'."""
_GETATTRO, _SETATTRO = 58, 69
_get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(
    ("PyType_GetSlot", ctypes.pythonapi)
)
_BOUND_KINDS = {
    types.FunctionType: types.MethodType,
    types.MethodDescriptorType: types.BuiltinMethodType,
    types.WrapperDescriptorType: types.MethodWrapperType,
}


class Super(Variable):
    __slots__ = ("after", "owner", "receiver")
    kind = super

    def __init__(self, after: Class, receiver: Variable, owner: type) -> None:
        self.after, self.receiver, self.owner = after, receiver, owner

    def create(self, out: Emitter) -> str:
        return f"super({out.value(self.after)}, {out.value(self.receiver)})"


def bind(tracer: Tracer, found: Variable, obj: Variable | None, owner: type) -> Outcome:
    """A class attribute as `obj` sees it; None stands for the class itself."""
    kind = found.kind
    if type(kind) is type and kind in _BOUND_KINDS:
        return found if obj is None else Method(found, obj, _BOUND_KINDS[kind])
    get = tracer.lookup(kind, "__get__")
    return found if get is None else call(tracer, get, (found, obj or NONE, tracer.wrap(owner)))


def _is_data_descriptor(tracer: Tracer, found: Variable) -> bool:
    if type(found) is Function:
        return False
    return bool(tracer.lookup(found.kind, "__set__") or tracer.lookup(found.kind, "__delete__"))


def _overrides_instance(tracer: Tracer, found: Variable | None) -> bool:
    return (
        found is not None
        and _is_data_descriptor(tracer, found)
        and bool(tracer.lookup(found.kind, "__get__"))
    )


def find_generic(tracer: Tracer, obj: Variable, name: str) -> Outcome | None:
    """PyObject_GenericGetAttr."""
    kind = obj.kind
    found = tracer.lookup(kind, name)
    if found is None or not _overrides_instance(tracer, found):
        namespace = obj.namespace() if isinstance(obj, Instance) else None
        own: Variable | None = namespace and namespace.get(name)
        if own is not None or found is None:
            return own
    return bind(tracer, found, obj, kind)


def _find_in_class(tracer: Tracer, cls: Class, name: str) -> Outcome | None:
    """type_getattro."""
    meta = tracer.lookup(cls.kind, name)
    if meta is None or not _overrides_instance(tracer, meta):
        found = tracer.lookup(cls.real, name)
        if found is not None:
            return bind(tracer, found, None, cls.real)
    return meta and bind(tracer, meta, cls, cls.kind)


def _find_in_module(tracer: Tracer, module: Instance, name: str) -> Outcome | None:
    found = find_generic(tracer, module, name)
    if found is None and (hook := module.namespace().get("__getattr__")) is not None:
        return call(tracer, hook, (Constant(name),))
    return found


def _find_in_method(tracer: Tracer, method: Method, name: str) -> Outcome | None:
    found = tracer.lookup(method.kind, name)
    if found is None or name == "__doc__":
        return find_attribute(tracer, method.function, name)
    return bind(tracer, found, method, method.kind)


def _find_in_super(tracer: Tracer, proxy: Variable, name: str) -> Outcome | None:
    if type(proxy) is not Super:
        raise Unsupported(UNMODELLED, "a super object that was made earlier")
    mro = tracer.mro(proxy.owner)
    start = [base is proxy.after.real for base in mro].index(True) + 1
    for base in mro[start:] if name != "__class__" else ():
        found = tracer.class_entry(base, name)
        if found is not None:
            is_class = type(proxy.receiver) is Class and proxy.receiver.real is proxy.owner
            return bind(tracer, found, None if is_class else proxy.receiver, proxy.owner)
    return find_generic(tracer, proxy, name)


def _find_elsewhere(tracer: Tracer, obj: Variable, name: str) -> Outcome | None:
    if type(obj) is not Constant:
        raise Unsupported(UNMODELLED, f"{obj.kind.__name__} looks up its attributes in C")
    value = getattr(obj.value, name, obj)
    if value is obj and not is_fixed(
        obj.kind
    ):  # It may gain the attribute, as a namespace of operators does.
        tracer.load(Probe(hasattr, obj.value, name), False).force()
    return None if value is obj else tracer.adopt(value)


def _find_in_referent(tracer: Tracer, proxy: Variable, name: str) -> Outcome | None:
    return get_attribute(tracer, referent_of_proxy(proxy), name)


def _find_in_bound_class(tracer: Tracer, cls: Class, name: str) -> Outcome | None:
    """The metaclass of pybind11 differs from `type` only in how it gives methods."""
    found = tracer.lookup(cls.real, name)
    is_method = found is not None and found.kind.__name__ == "instancemethod"
    return found if is_method else _find_in_class(tracer, cls, name)


_FINDERS: dict[type, Finder] = {
    **dict.fromkeys(weakref.ProxyTypes, _find_in_referent),
    type: _find_in_class,
    types.ModuleType: _find_in_module,
    types.MethodType: _find_in_method,
    super: _find_in_super,
}


def _is_generic(owner: type, slot: int) -> bool:
    return owner is threading.local or bool(_get_slot(owner, slot) == _get_slot(object, slot))


@functools.cache
def finder_of(getattribute: Any) -> Finder:
    """What a C `__getattribute__` does."""
    owner = getattribute.__objclass__
    if owner.__name__ == "pybind11_type" and issubclass(owner, type):
        return _find_in_bound_class
    return _FINDERS.get(owner) or (find_generic if _is_generic(owner, _GETATTRO) else _find_elsewhere)


def has_generic_lookup(tracer: Tracer, kind: type) -> bool:
    """Whether no Python code can change what an attribute of an instance of `kind` is."""
    found = tracer.lookup(kind, "__getattribute__")
    if type(found) is not Constant or found.kind is not types.WrapperDescriptorType:
        return False
    return finder_of(found.value) not in (_find_elsewhere, _find_in_referent)


def find_attribute(tracer: Tracer, obj: Variable, name: str) -> Outcome | None:
    """`obj.name`. An AttributeError from C is raised, and one from Python comes out of the `Call`."""
    obj = obj.force()
    kind = obj.kind
    if type(obj) is Constant and not is_fixed(kind):  # Its plug-in vouches that nothing about it changes.
        return _find_elsewhere(tracer, obj, name)
    getattribute = tracer.lookup(kind, "__getattribute__")
    found: Outcome | None
    if type(getattribute) is Constant and getattribute.kind is types.WrapperDescriptorType:
        try:
            found = finder_of(getattribute.value)(tracer, obj, name)
        except Raised as raised:
            if not is_attribute_error(raised) or tracer.lookup(kind, "__getattr__") is None:
                raise
            found = None
        if found is not None and type(found) is not Call:
            return found
    else:
        found = special_call(tracer, obj, "__getattribute__", Constant(name))
    if tracer.lookup(kind, "__getattr__") is None:
        return found
    if found is None:
        hook = special_call(tracer, obj, "__getattr__", Constant(name))
        return call(tracer, hook.function, hook.args)
    return Call(
        tracer.wrap(object_model.attribute_or_hook), (obj, Constant(name), found.function, *found.args)
    )


def special_call(tracer: Tracer, obj: Variable, name: str, *args: Variable) -> Call:
    """The call of a special method that the class of `obj` is known to have."""
    method = tracer.lookup(obj.kind, name)
    if method is not None and type(method.kind) is type and method.kind in _BOUND_KINDS:
        return Call(method, (obj, *args))
    return Call(tracer.wrap(object_model.call_special), (obj, Constant(name), *args))


def is_attribute_error(raised: Raised) -> bool:
    return is_subtype(raised.exception.kind, AttributeError)


def get_attribute(tracer: Tracer, obj: Variable, name: str) -> Outcome:
    found = find_attribute(tracer, obj, name)
    if found is None:
        raise missing_attribute(tracer, obj.force(), name)
    return found


def missing_attribute(tracer: Tracer, obj: Variable, name: str) -> Exception:
    if type(obj) is Class:
        subject = f"type object '{type_name(obj.real)}'"
    elif type(obj) is Method and obj.kind is types.MethodType:
        return missing_attribute(tracer, obj.function.force(), name)
    elif type(obj) is Module:
        if obj.kind is not types.ModuleType or "__getattr__" in vars(obj.real):
            return Unsupported(RAISES, f"there is no attribute {name}")
        return attribute_refusal(tracer, obj, getattr, obj.real, name)
    else:
        subject = f"'{type_name(REAL_CLASSES.get(obj.kind, obj.kind))}' object"
    raised = tracer.error(AttributeError, f"{subject} has no attribute '{name}'")
    name_missing_attribute(raised.exception, obj, name)  # type: ignore[arg-type]
    return raised


def store_generic(tracer: Tracer, obj: Variable, name: str, value: Variable | None) -> Outcome:
    """PyObject_GenericSetAttr, and type_setattro. With no value, it deletes."""
    if type(obj) is Class and is_fixed(obj.real):
        if obj.real not in REAL_CLASSES:
            tracer.natively(type.__setattr__, obj.real, name, None)
        raise Unsupported(RAISES, f"{obj.real.__name__} is immutable")
    found = tracer.lookup(obj.kind, name)
    if found is not None and _is_data_descriptor(tracer, found):
        method, args = ("__delete__", (obj,)) if value is None else ("__set__", (obj, value))
        if tracer.lookup(found.kind, method) is None:
            raise tracer.error(AttributeError, method)
        return for_effect(tracer, special_call(tracer, found, method, *args))
    namespace = obj.namespace() if isinstance(obj, Instance) else None
    if namespace is None or (value is None and namespace.get(name) is None):
        raise _refusal_to_store(tracer, obj, name, value is None, found is not None)
    if type(obj) is Class:
        if name.startswith("__"):
            tracer.state.setdefault(SPECIAL_METHODS_CHANGED, set()).add(id(obj.real))
        store_in_class(tracer, obj, name, value)
    elif value is None:
        namespace.delete(name)
    else:
        namespace.set(name, value)
    return NONE


def store_in_class(tracer: Tracer, cls: Class, name: str, value: Variable | None) -> None:
    cls.namespace().store(name, value)
    tracer.class_changed(cls)
    if value is None:
        tracer.write(type.__delattr__, cls, Constant(name))
    else:
        tracer.write(type.__setattr__, cls, Constant(name), value)


def _refusal_to_store(tracer: Tracer, obj: Variable, name: str, deletes: bool, in_class: bool) -> Exception:
    if not isinstance(obj, (Instance, Constant)) or name.startswith("__"):
        return Unsupported(RAISES, f"the attribute {name} cannot be changed")
    if type(obj) is Class:
        return attribute_refusal(tracer, obj, delattr, double_of(obj.real), name)
    entries: dict[str, object] = {name: None} if in_class else {}
    if isinstance(obj, Constant) or not obj.has_namespace():
        entries["__slots__"] = ()
    if any(type(tracer.lookup(obj.kind, hook)) is not Constant for hook in ("__setattr__", "__delattr__")):
        entries["__setattr__"] = None
    double = double_of(obj.kind, **entries)()
    if deletes:
        return attribute_refusal(tracer, obj, object.__delattr__, double, name)
    return attribute_refusal(tracer, obj, object.__setattr__, double, name, None)


@functools.cache
def stores_generically(method: Any) -> bool:
    """Whether a C `__setattr__` or `__delattr__` is one that `store_generic` models."""
    return method.__objclass__ is type or _is_generic(method.__objclass__, _SETATTRO)


def for_effect(tracer: Tracer, pending: Call) -> Outcome:
    """Make a call whose result C would drop."""
    outcome = call(tracer, pending.function, pending.args)
    if type(outcome) is not Call:
        return NONE
    return Call(tracer.wrap(object_model.discard_result), (outcome.function, *outcome.args))
