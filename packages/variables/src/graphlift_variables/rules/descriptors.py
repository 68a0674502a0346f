"""The descriptors that are written in C: fields, properties, class and static methods; and `partial`."""

from __future__ import annotations

import functools
import sys
import types
from typing import Any

from graphlift_variables.core.breaks import RAISES, UNMODELLED, Unsupported
from graphlift_variables.core.rulebook import PYTHON
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NONE, Call, Constant, Outcome, Variable
from graphlift_variables.polyfills import object_model
from graphlift_variables.polyfills.primitives import is_subtype
from graphlift_variables.polyfills.versions import SINCE_3_14
from graphlift_variables.rules.objects import class_of, class_to_make
from graphlift_variables.semantics.attributes import bind, for_effect, get_attribute, store_in_class
from graphlift_variables.semantics.error_messages import attribute_refusal, double_of
from graphlift_variables.semantics.identity import identical
from graphlift_variables.semantics.loading import C_FIELDS, TUPLE_GETTER
from graphlift_variables.values.classes import Class, is_fixed
from graphlift_variables.values.exceptions import ARGS, CAUSE, CONTEXT, SUPPRESS_CONTEXT, TRACEBACK
from graphlift_variables.values.functions import FIELDS, Function
from graphlift_variables.values.instances import CELL_CONTENTS, Built, Instance, Method
from graphlift_variables.values.mappings import Dict, View, new_dict, new_view
from graphlift_variables.values.sequences import Tuple, new_tuple

_CLASS = object.__dict__["__class__"]
_WRAPPED_NAMES = tuple(vars(staticmethod(class_of)))
# The setters that only check the type of the value, and the types that pass.
_CHECKED_SETTERS: dict[Any, tuple[type, ...]] = {
    ARGS: (tuple,),
    CAUSE: (BaseException, types.NoneType),
    CONTEXT: (BaseException, types.NoneType),
    SUPPRESS_CONTEXT: (bool,),
    TRACEBACK: (types.TracebackType, types.NoneType),
    CELL_CONTENTS: (object,),
    **{FIELDS[name]: (object,) for name in ("__doc__", "__module__")},
    **{FIELDS[name]: (str,) for name in ("__name__", "__qualname__")},
    **{FIELDS[name]: (dict, types.NoneType) for name in ("__kwdefaults__", "__annotations__")},
    **{FIELDS[name]: (tuple,) for name in ("__defaults__", "__type_params__") if name in FIELDS},
    **{FIELDS[name]: (types.FunctionType, types.NoneType) for name in ("__annotate__",) if name in FIELDS},
}


def _field(variable: Variable, owner: type, name: str) -> Variable:
    assert isinstance(variable, Instance)
    return variable.field(owner.__dict__[name]) or NONE


def _is_slot(descriptor: Any) -> bool:
    """Whether this field holds any object, unchecked."""
    owner = descriptor.__objclass__
    if type(descriptor) is not types.MemberDescriptorType:
        return False
    if issubclass(owner, BaseException):
        return descriptor is not SUPPRESS_CONTEXT and not issubclass(
            owner, (UnicodeError, BaseExceptionGroup)
        )
    return "__slots__" in owner.__dict__ or descriptor.__name__ == "default_factory"


def _namespace(tracer: Tracer, obj: Instance) -> Variable:
    namespace: Dict = obj.namespace()
    if type(obj) is Class:
        return new_view(tracer, types.MappingProxyType, types.MappingProxyType, namespace)
    if obj.source is None and not obj.has_given_namespace:
        namespace.owner = obj
    return namespace


def _replace_namespace(obj: Instance, descriptor: Any, namespace: Variable) -> Variable | None:
    namespace = namespace.force()
    if type(namespace) is not Dict or is_fixed(descriptor.__objclass__):
        return None
    if obj.attributes is not None and obj.attributes.owner is obj:
        obj.attributes.owner = None
    obj.attributes = namespace
    obj.set_field(descriptor, namespace)
    return NONE


@PYTHON.call(*(kind.__get__ for kind in C_FIELDS))
def _read_field(tracer: Tracer, holder: Constant, obj: Variable, cls: Variable = NONE, /) -> Outcome | None:
    descriptor, obj = holder.value, obj.force()
    owner, name = descriptor.__objclass__, descriptor.__name__
    if obj is NONE and not (type(cls) is Class and cls.real is types.NoneType):
        return holder
    if not is_subtype(obj.kind, owner):
        return None
    if descriptor is _CLASS:
        return class_of(tracer, obj)
    if (outcome := obj.read_field(descriptor)) is not None:
        return outcome
    if type(obj) is Constant:
        return tracer.adopt(tracer.natively(descriptor.__get__, obj.value))
    if type(obj) is Method:
        return _method_field(tracer, obj, name)
    if not isinstance(obj, Instance):
        return Call(Constant(type(descriptor).__get__), (holder, Constant(obj.constant())))
    if name == "__dict__" and obj.has_namespace():
        return _namespace(tracer, obj)
    if type(obj) is Class and owner is type:
        return _class_field(tracer, obj, descriptor)
    if isinstance(obj, Tuple) and obj.source is None and name in getattr(owner, "__match_args__", ()):
        return obj.items[owner.__match_args__.index(name)]  # type: ignore[no-any-return]
    if type(obj) is View and name == "mapping":
        return new_view(tracer, types.MappingProxyType, types.MappingProxyType, obj.target)
    in_stdlib = owner.__module__.partition(".")[0] in sys.stdlib_module_names and name != "__weakref__"
    if type(descriptor) is types.GetSetDescriptorType and not (in_stdlib or owner in tracer.rules.readable):
        raise Unsupported(UNMODELLED, f"{owner.__name__}.{name} is computed in C")
    if isinstance(obj, Built) and name == "__isabstractmethod__":
        return Call(tracer.wrap(object_model.any_is_abstract), obj.arguments[:3])
    found = obj.field(descriptor)
    if found is not None:
        return found
    if "__slots__" in owner.__dict__:
        raise _empty_slot(tracer, obj, name, getattr)
    raise Unsupported(UNMODELLED if obj.source is None else RAISES, f"the {name} of a {owner.__name__}")


def _empty_slot(tracer: Tracer, obj: Variable, name: str, attempt: Any) -> Exception:
    return attribute_refusal(tracer, obj, attempt, double_of(obj.kind, __slots__=(name,))(), name)


def _method_field(tracer: Tracer, method: Method, name: str) -> Outcome | None:
    if name == "__self__":
        return method.receiver
    if name == "__func__":
        return method.function
    return get_attribute(tracer, method.function, name) if name in ("__name__", "__doc__") else None


def _class_field(tracer: Tracer, cls: Class, descriptor: Any) -> Variable | None:
    name = descriptor.__name__
    if name == "__mro__":
        return new_tuple(tracer, [tracer.wrap(base) for base in tracer.mro(cls.real)])
    if name in ("__annotations__", "__annotate__", "__abstractmethods__"):
        found = None if cls.real is type else tracer.class_entry(cls.real, name)
        if found is None and name == "__abstractmethods__":
            raise tracer.error(AttributeError, name)
        if found is None and name == "__annotations__":
            if is_fixed(cls.real):
                raise attribute_refusal(tracer, cls, descriptor.__get__, cls.real)
            found = tracer.new_dict()
            return _write_class_field(tracer, cls, descriptor, found) and found
        return found
    if name == "__type_params__" and not is_fixed(cls.real):
        return tracer.class_entry(cls.real, name) or new_tuple(tracer, ())
    if name in ("__module__", "__doc__") and not is_fixed(cls.real):
        found = tracer.class_entry(cls.real, name)
        if found is not None:
            return found if found.kind in (str, types.NoneType) else None
    if cls.source is None or is_fixed(cls.real) or name == "__flags__":
        return tracer.adopt(tracer.natively(descriptor.__get__, cls.real))
    return cls.field(descriptor)


def _write_class_field(tracer: Tracer, cls: Class, descriptor: Any, value: Variable) -> Variable | None:
    name = descriptor.__name__
    if descriptor.__objclass__ is not type or is_fixed(cls.real):
        return None
    is_text = cls.source is None and value.kind is str
    if is_text and name in ("__name__", "__qualname__", "__module__"):
        cls.rename(descriptor, value.constant())
        return NONE
    if cls.source is None and name == "__bases__" and value.kind is tuple:
        bases = [getattr(base.force(), "real", None) for base in value.force().items]  # type: ignore[attr-defined]
        return NONE if list(map(id, bases)) == list(map(id, cls.real.__bases__)) else None
    if cls.source is None and name == "__abstractmethods__" and value.kind is frozenset:
        descriptor.__set__(cls.real, value.force().members)  # type: ignore[attr-defined]
    elif name != "__doc__" and (name != "__annotations__" or SINCE_3_14):
        return None
    store_in_class(tracer, cls, name, value)
    return NONE


@PYTHON.call(*(getattr(kind, name) for kind in C_FIELDS for name in ("__set__", "__delete__")))
def _write_field(
    tracer: Tracer, holder: Constant, obj: Variable, value: Variable | None = None, /
) -> Outcome | None:
    descriptor, obj = holder.value, obj.force()
    if (
        not isinstance(obj, Instance)
        or isinstance(obj, Built)
        or not is_subtype(obj.kind, descriptor.__objclass__)
    ):
        return None
    if (outcome := obj.write_field(descriptor, value)) is not None:
        return outcome
    if value is not None and type(obj) is Class:
        return _write_class_field(tracer, obj, descriptor, value)
    if value is not None and descriptor.__name__ == "__dict__":
        return _replace_namespace(obj, descriptor, value)
    if _is_slot(descriptor):
        if value is None and "__slots__" not in vars(descriptor.__objclass__):
            return None
        if value is None and obj.field(descriptor) is None:
            raise _empty_slot(tracer, obj, descriptor.__name__, delattr)
    else:
        accepted = _CHECKED_SETTERS.get(descriptor, ())
        if value is None or not (accepted == (object,) or issubclass(value.kind, accepted)):
            return None
    obj.set_field(descriptor, value)
    return NONE


@PYTHON.call(
    types.FunctionType.__get__, types.MethodDescriptorType.__get__, types.WrapperDescriptorType.__get__
)
def _bind_function(tracer: Tracer, function: Variable, obj: Variable, cls: Variable = NONE, /) -> Outcome:
    return function if obj.is_singleton(None) else bind(tracer, function, obj, obj.kind)


@PYTHON.call(types.ClassMethodDescriptorType.__get__)
def _bind_c_class_method(tracer: Tracer, method: Variable, obj: Variable, cls: Variable, /) -> Variable:
    return Method(method, cls, types.BuiltinMethodType)


@PYTHON.call(classmethod.__get__)
def _bind_class_method(
    tracer: Tracer, method: Variable, obj: Variable, cls: Variable = NONE, /
) -> Variable | None:
    function = _field(method, classmethod, "__func__")
    if function.kind is not types.FunctionType and tracer.lookup(function.kind, "__get__"):
        return None  # Python versions differ on whether descriptors are chained.
    return Method(function, class_of(tracer, obj) if cls.is_singleton(None) else cls)


@PYTHON.call(staticmethod.__get__)
def _bind_static_method(tracer: Tracer, method: Variable, obj: Variable, cls: Variable = NONE, /) -> Variable:
    return _field(method, staticmethod, "__func__")


@PYTHON.call(staticmethod.__call__)
def _call_static_method(tracer: Tracer, method: Variable, /, *args: Variable, **kwargs: Variable) -> Outcome:
    return Call(_field(method, staticmethod, "__func__"), args, kwargs)


def wrap_function(tracer: Tracer, kind: type, function: Variable) -> Variable | None:
    """`classmethod(function)` or `staticmethod(function)`."""
    function = function.force()
    if type(function) is not Function:
        return None
    made = Built(tracer, kind, (function,), __func__=function, __wrapped__=function)
    for name in _WRAPPED_NAMES:
        made.namespace().set(name, function.field(FIELDS[name]))
    return made


PYTHON.call(classmethod)(lambda tracer, function, /: wrap_function(tracer, classmethod, function))
PYTHON.call(staticmethod)(lambda tracer, function, /: wrap_function(tracer, staticmethod, function))


@PYTHON.call(property)
def _new_property(
    tracer: Tracer, fget: Variable = NONE, fset: Variable = NONE, fdel: Variable = NONE, doc: Variable = NONE
) -> Variable:
    getter = fget.force()
    shown: Variable | None = doc
    if doc.is_singleton(None) and not getter.is_singleton(None):
        if type(getter) is not Function:
            raise Unsupported(UNMODELLED, "a property whose getter is not a plain function")
        shown = getter.field(FIELDS["__doc__"])
    return Built(
        tracer, property, (fget, fset, fdel, doc), fget=fget, fset=fset, fdel=fdel, __doc__=shown or NONE
    )


def _property_arguments(tracer: Tracer, original: Variable) -> list[Variable] | None:
    if type(original) is Built:
        return list(original.arguments)
    if original.kind is not property:
        return None
    getter, *others, doc = [_field(original, property, name) for name in ("fget", "fset", "fdel", "__doc__")]
    function = getter.force()
    if type(function) is not Function:
        return None
    is_getters = identical(tracer, doc, function.field(FIELDS["__doc__"]) or NONE)
    return [getter, *others, NONE if is_getters else doc]


def _property_copier(position: int) -> None:
    @PYTHON.call((property.getter, property.setter, property.deleter)[position])
    def copy(tracer: Tracer, original: Variable, function: Variable, /) -> Variable | None:
        arguments = _property_arguments(tracer, original)
        if arguments is None:
            return None
        arguments[position] = function
        return _new_property(tracer, *arguments)


for _position in range(3):
    _property_copier(_position)


@PYTHON.call(property.__get__)
def _get_property(tracer: Tracer, holder: Variable, obj: Variable, cls: Variable = NONE, /) -> Outcome | None:
    if obj.is_singleton(None):
        return holder
    getter = _field(holder, property, "fget").force()
    if getter.is_singleton(None):
        raise _property_refusal(tracer, holder, obj, property.__get__)
    return Call(getter, (obj,))


def _property_refusal(tracer: Tracer, holder: Any, obj: Variable, attempt: Any, *args: object) -> Exception:
    real = holder.real
    if holder.source is None:
        real = property()
        if holder.name is None:
            return Unsupported(RAISES, "a property cannot be used in this way")
        vars(property)["__set_name__"](real, None, holder.name.constant())
    return attribute_refusal(tracer, obj, attempt, real, double_of(obj.kind)(), *args)


@PYTHON.call(property.__set__, property.__delete__)
def _set_property(tracer: Tracer, holder: Variable, obj: Variable, /, *value: Variable) -> Outcome | None:
    setter = _field(holder, property, "fset" if value else "fdel").force()
    if setter.is_singleton(None):
        attempt = (property.__set__, None) if value else (property.__delete__,)
        raise _property_refusal(tracer, holder, obj, *attempt)
    return for_effect(tracer, Call(setter, (obj, *value)))


@PYTHON.call(vars(property)["__set_name__"])
def _name_property(tracer: Tracer, holder: Variable, cls: Variable, name: Variable, /) -> Variable | None:
    if type(holder) is not Built:
        return None
    holder.name = name
    return NONE


@PYTHON.call(TUPLE_GETTER.__get__)  # type: ignore[attr-defined]
def _get_tuple_field(tracer: Tracer, holder: Any, obj: Variable, cls: Variable = NONE, /) -> Outcome:
    if obj.is_singleton(None):
        return holder  # type: ignore[no-any-return]
    index = holder.arguments[0] if type(holder) is Built else Constant(holder.value.__reduce__()[1][0])
    return Call(Constant(tuple.__getitem__), (obj, index))


@PYTHON.call(TUPLE_GETTER)
def _new_tuple_field(tracer: Tracer, index: Variable, doc: Variable, /) -> Variable | None:
    return Built(tracer, TUPLE_GETTER, (index, doc), __doc__=doc) if index.kind is int else None


def _partial(cls: Any, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> object:
    return functools.partial.__new__(cls, function, *args, **keywords)


@PYTHON.call(functools.partial.__new__)
def _new_partial(
    tracer: Tracer, cls: Variable, function: Variable, /, *args: Variable, **kwargs: Variable
) -> Variable | None:
    kind = class_to_make(tracer, cls, functools.partial)
    if not tracer.lookup(function.kind, "__call__") or _has_placeholder(args):
        return None
    if is_subtype(function.kind, functools.partial):
        if kind is not functools.partial:
            return None
        if type(function) is not Built or function.attributes is not None or function.kind is not kind:
            return None
        function, args, kwargs = _applied(function, args, kwargs)
    parts = function, new_tuple(tracer, args), new_dict(tracer, kwargs)
    return Built(tracer, kind, (cls, *parts), _partial, func=parts[0], args=parts[1], keywords=parts[2])


def _has_placeholder(args: Any) -> bool:
    placeholder = getattr(functools, "Placeholder", None)
    return placeholder is not None and any(argument.is_singleton(placeholder) for argument in args)


def _applied(partial: Variable, args: Any, kwargs: Any) -> tuple[Variable, Any, Any]:
    stored: Any = _field(partial, functools.partial, "args").force()
    keywords: Any = _field(partial, functools.partial, "keywords").force()
    if _has_placeholder(stored.items) or any(type(name) is not str for name in keywords.load()):
        raise Unsupported(UNMODELLED, "a partial with placeholders, or with keywords that are not strings")
    return _field(partial, functools.partial, "func"), (*stored.items, *args), {**keywords.load(), **kwargs}


@PYTHON.call(functools.partial.__call__)
def _call_partial(tracer: Tracer, partial: Variable, /, *args: Variable, **kwargs: Variable) -> Outcome:
    return Call(*_applied(partial, args, kwargs))
