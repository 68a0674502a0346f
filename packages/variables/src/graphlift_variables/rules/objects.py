"""What every object can do: be made, be asked its type, and have its attributes read and written."""

from __future__ import annotations

import copy
import types
from collections import OrderedDict
from typing import Any

import graphlift_sources as sources
from graphlift_guards import Same
from graphlift_variables.core.breaks import (
    FIRST_IMPORT,
    OPAQUE_CALL,
    RAISES,
    UNMODELLED,
    Declined,
    Unsupported,
)
from graphlift_variables.core.rulebook import PYTHON, Rule
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import (
    ABSENT,
    FALSE,
    NONE,
    NOT_IMPLEMENTED,
    TRUE,
    Call,
    Constant,
    Outcome,
    Raised,
    Variable,
    boolean,
)
from graphlift_variables.polyfills import REAL_CLASSES, object_model, primitives
from graphlift_variables.semantics import attributes
from graphlift_variables.semantics.calls import call
from graphlift_variables.semantics.identity import identical
from graphlift_variables.semantics.loading import C_METHODS, EXACT_VALUE
from graphlift_variables.values.classes import Class, is_fixed
from graphlift_variables.values.instances import Instance, Method, Scalar
from graphlift_variables.values.keys import Address
from graphlift_variables.values.mappings import Dict

_CANNOT_BE_INSTANTIATED = 1 << 7
_ATOMS = (types.NoneType, bool, int, float, complex, str, bytes)


def class_to_make(tracer: Tracer, cls: Variable, base: type) -> type:
    """The class that `base.__new__` is asked for, if its instances can wait until after the graph."""
    cls = cls.force()
    if not isinstance(cls, Class) or not primitives.is_subtype(cls.real, base):
        raise Unsupported(RAISES, f"{base.__name__}.__new__ is called for something else")
    kind: type = cls.real
    if tracer.lookup(kind, "__del__") is not None:
        raise Unsupported(UNMODELLED, f"{kind.__name__} has a finalizer")
    allocator = next(each for each in tracer.mro(kind) if _is_native(each)).__new__
    if allocator is not base.__new__ or kind.__flags__ & _CANNOT_BE_INSTANTIATED:
        raise Unsupported(OPAQUE_CALL, f"{kind.__name__} extends a class that is not written in Python")
    return kind


def _is_native(cls: type) -> bool:
    own = cls.__dict__.get("__new__")
    return type(own) is types.BuiltinFunctionType and own.__self__ is cls


def _overrides(tracer: Tracer, kind: type, name: str) -> bool:
    found = tracer.lookup(kind, name)
    return found is not None and not found.is_singleton(object.__dict__[name])


@PYTHON.call(object.__new__)
def _new_object(tracer: Tracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    kind = class_to_make(tracer, cls, object)
    if (args or kwargs) and (_overrides(tracer, kind, "__new__") or not _overrides(tracer, kind, "__init__")):
        tracer.natively(object.__new__, kind, None)
        raise Unsupported(RAISES, f"{kind.__name__} takes no arguments")
    if is_fixed(kind) and kind is not object and kind not in REAL_CLASSES:
        raise Unsupported(OPAQUE_CALL, f"{kind.__name__} is not written in Python")
    tracer.natively(object.__new__, kind)  # An abstract class refuses.
    return Instance(tracer, kind)


@PYTHON.call(object.__init__)
def _init_object(tracer: Tracer, obj: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    kind = obj.kind
    if (args or kwargs) and (_overrides(tracer, kind, "__init__") or not _overrides(tracer, kind, "__new__")):
        name = "object" if _overrides(tracer, kind, "__init__") else primitives.type_name(kind)
        raise tracer.error(
            TypeError, f"{name}.__init__() takes exactly one argument (the instance to initialize)"
        )
    return NONE


class _Namespace(Instance):
    __slots__ = ()
    allocator = staticmethod(types.SimpleNamespace.__new__)


@PYTHON.call(types.SimpleNamespace.__new__)
def _new_namespace(tracer: Tracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    return _Namespace(tracer, class_to_make(tracer, cls, types.SimpleNamespace))


def _scalar_allocator(base: type) -> Rule:
    def new(tracer: Tracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
        kind = class_to_make(tracer, cls, base)
        payload = tracer.call_atomic(tracer.wrap(base), *args) if not kwargs else None
        if payload is None or payload.kind is not base:
            raise Unsupported(UNMODELLED, f"these arguments of {kind.__name__}")
        if kind is base:
            return payload
        made = Scalar(tracer, kind)
        made.payload = payload
        return made

    return new


for _base in EXACT_VALUE:
    PYTHON.call(_base.__new__)(_scalar_allocator(_base))


@PYTHON.call(type)
def _type_of(tracer: Tracer, obj: Variable, /) -> Variable:
    return class_of(tracer, obj)


def class_of(tracer: Tracer, obj: Variable) -> Variable:
    kind = obj.kind
    return tracer.wrap(REAL_CLASSES.get(kind, kind) if type(kind) is type else kind)


@PYTHON.call(callable)
def _callable(tracer: Tracer, obj: Variable, /) -> Variable:
    return boolean(tracer.lookup(obj.kind, "__call__"))


@PYTHON.call(id)
def _id(tracer: Tracer, obj: Variable, /) -> Variable | None:
    obj = obj.force()
    if isinstance(obj, Instance) and (obj.source is None or obj.kind is not tuple):
        return Address(tracer, obj)
    if type(obj) is Method and obj.source is None:
        return Address(tracer, obj)
    if type(obj) is Constant and obj.source is None:
        root = sources.Constant(obj.value)
        return Address(tracer, _holder(tracer, Instance(tracer, obj.kind, root, obj.value)))
    if isinstance(obj, (Constant, Instance, Method)):
        real = obj.value if isinstance(obj, Constant) else obj.real
        return Address(tracer, _holder(tracer, Instance(tracer, obj.kind, obj.source, real)))
    return None


def _holder(tracer: Tracer, value: Instance) -> Instance:
    """An immutable value may have several variables. Its address is that of the first."""
    first: Instance = tracer.state.setdefault((id, id(value.real)), value)
    if first.source is not value.source:
        assert first.source is not None and value.source is not None
        tracer.require(Same(first.source, value.source))
    return first


@PYTHON.call(object.__hash__)
def _default_hash(tracer: Tracer, obj: Variable, /) -> Variable | None:
    obj = obj.force()
    if type(obj) is Constant:
        tracer.limit_to_process("it uses a hash")
        return Constant(object.__hash__(obj.value)) if obj.source is None else None
    if not isinstance(obj, Instance):
        return None
    Address(tracer, obj).constant()
    return Constant(object.__hash__(obj.real))


@PYTHON.call(object.__eq__)
def _default_equal(tracer: Tracer, left: Variable, right: Variable, /) -> Variable:
    return TRUE if identical(tracer, left, right) else NOT_IMPLEMENTED


@PYTHON.call(object.__ne__)
def _default_unequal(tracer: Tracer, left: Variable, right: Variable, /) -> Outcome:
    return Call(tracer.wrap(object_model.object_ne), (left, right))


@PYTHON.call(
    *(
        vars(owner)[name]
        for owner in (object, dict, OrderedDict, types.MethodType, types.BuiltinMethodType)
        for name in ("__lt__", "__le__", "__gt__", "__ge__")
    )
)
def _no_order(tracer: Tracer, left: Variable, right: Variable, /) -> Variable:
    return NOT_IMPLEMENTED


@PYTHON.call(types.MethodType.__eq__, types.BuiltinMethodType.__eq__, types.MethodWrapperType.__eq__)
def _methods_equal(tracer: Tracer, left: Variable, right: Variable, /) -> Variable | None:
    if left.kind is not right.kind:
        return NOT_IMPLEMENTED
    right = right.force()
    if type(left) is not Method or type(right) is not Method:
        return boolean(identical(tracer, left, right))
    return boolean(
        identical(tracer, left.function, right.function) and identical(tracer, left.receiver, right.receiver)
    )


PYTHON.call(types.MethodType.__ne__, types.BuiltinMethodType.__ne__, types.MethodWrapperType.__ne__)(
    _default_unequal
)


@PYTHON.call(types.MethodType)
def _new_method(tracer: Tracer, function: Variable, receiver: Variable, /) -> Variable | None:
    fits = tracer.lookup(function.kind, "__call__") and not receiver.is_singleton(None)
    return Method(function, receiver) if fits else None


@PYTHON.call(
    *(kind.__call__ for kind in (types.FunctionType, types.MethodType, types.BuiltinFunctionType, *C_METHODS))
)
def _call_itself(tracer: Tracer, function: Variable, /, *args: Variable, **kwargs: Variable) -> Outcome:
    return Call(function, args, kwargs)


def _name(variable: Variable) -> str:
    if variable.kind is not str:
        raise Unsupported(UNMODELLED, "an attribute name that is not exactly a str")
    return str(variable.constant())


def _find_quietly(tracer: Tracer, obj: Variable, name: Variable) -> Outcome | None:
    try:
        return attributes.find_attribute(tracer, obj, _name(name))
    except Raised as raised:
        if not attributes.is_attribute_error(raised):
            raise
    return None


@PYTHON.call(getattr)
def _getattr(tracer: Tracer, obj: Variable, name: Variable, default: Variable | None = None, /) -> Outcome:
    if default is None:
        return attributes.get_attribute(tracer, obj, _name(name))
    found = _find_quietly(tracer, obj, name)
    if type(found) is Call:
        return Call(tracer.wrap(object_model.attribute_or_default), (default, found.function, *found.args))
    return found or default


@PYTHON.call(hasattr)
def _hasattr(tracer: Tracer, obj: Variable, name: Variable, /) -> Outcome:
    found = _find_quietly(tracer, obj, name)
    if type(found) is Call:
        return Call(tracer.wrap(object_model.attribute_exists), (found.function, *found.args))
    return FALSE if found is None else TRUE


@PYTHON.call(setattr)
def _setattr(tracer: Tracer, obj: Variable, name: Variable, value: Variable, /) -> Outcome:
    pending = attributes.special_call(tracer, obj, "__setattr__", Constant(_name(name)), value)
    return attributes.for_effect(tracer, pending)


@PYTHON.call(delattr)
def _delattr(tracer: Tracer, obj: Variable, name: Variable, /) -> Outcome:
    return attributes.for_effect(
        tracer, attributes.special_call(tracer, obj, "__delattr__", Constant(_name(name)))
    )


@PYTHON.call(vars)
def _vars(tracer: Tracer, obj: Variable, /) -> Outcome | None:
    return attributes.find_attribute(tracer, obj, "__dict__")


def _store(tracer: Tracer, obj: Variable, name: Variable, value: Variable | None = None, /) -> Outcome:
    return attributes.store_generic(tracer, obj, _name(name), value)


@PYTHON.finder
def _attribute_slot(method: Any) -> Rule | None:
    if type(method) is not types.WrapperDescriptorType:
        return None
    if method.__name__ in ("__setattr__", "__delattr__"):
        return _store if attributes.stores_generically(method) else None
    if method.__name__ != "__getattribute__":
        return None

    def getattribute(tracer: Tracer, obj: Variable, name: Variable, /) -> Outcome:
        found = attributes.finder_of(method)(tracer, obj, _name(name))
        if found is None:
            raise attributes.missing_attribute(tracer, obj, _name(name))
        return found

    return getattribute


@PYTHON.call(primitives.lookup_special)
def _lookup_special(tracer: Tracer, obj: Variable, name: Variable) -> Outcome:
    kind = obj.kind
    found = tracer.lookup(kind, name.constant())
    return ABSENT if found is None else attributes.bind(tracer, found, obj, kind)


@PYTHON.call(object_model.call_special)
def _call_special(
    tracer: Tracer, obj: Variable, name: Variable, /, *args: Variable, **kwargs: Variable
) -> Any:
    method = _lookup_special(tracer, obj, name)
    return None if isinstance(method, Call) else call(tracer, method, args, kwargs)


@PYTHON.call(primitives.untraceable)
def _untraceable(tracer: Tracer, why: Variable) -> Variable:
    raise Declined(UNMODELLED, why.constant())


@PYTHON.call(object_model.import_is_needed)
def _import_is_needed(tracer: Tracer, name: Variable) -> Variable:
    raise Declined(FIRST_IMPORT, f"{name.constant()} has not been imported yet")


@PYTHON.call(copy.deepcopy)
def _copy_of_atom(tracer: Tracer, value: Variable, memo: Variable = NONE, /) -> Variable | None:
    """Traced, it would ask for the address of each number and text, and so guard which are one object."""
    table = memo.force()
    if type(table) is Dict and table.kind is dict and table.complete:
        if any(type(key) is not Address or key.target.kind in _ATOMS for key in table.entries):
            return None
    elif not table.is_singleton(None):
        return None
    return value if value.kind in _ATOMS else None
