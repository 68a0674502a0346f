"""Questions about classes, `super`, and the making of a class."""

from __future__ import annotations

import _abc
import abc
import types
from typing import Any

from graphlift_guards import Equals
from graphlift_sources import Probe
from graphlift_variables import primitives, protocols
from graphlift_variables.attributes import Super, has_generic_lookup
from graphlift_variables.base import ABSENT, FALSE, NONE, TRUE, Constant, Outcome, Tracer, Variable, boolean
from graphlift_variables.calls import call_class
from graphlift_variables.classes import Class
from graphlift_variables.errors import UNMODELLED, Declined
from graphlift_variables.instances import CELL_CONTENTS, Instance
from graphlift_variables.mappings import Dict, new_dict
from graphlift_variables.polyfills import REAL_CLASSES
from graphlift_variables.rulebook import PYTHON
from graphlift_variables.rules.descriptors import wrap_function
from graphlift_variables.sequences import Tuple, new_tuple

_CLASS = object.__dict__["__class__"]
_INSTANCE_CHECK = type.__dict__["__instancecheck__"]
_NEEDED_BY_SHELL = ("__module__", "__qualname__", "__doc__", "__slots__", "__firstlineno__")
_IMPLICIT = {"__new__": staticmethod, "__init_subclass__": classmethod, "__class_getitem__": classmethod}
_SET_LATER = Ellipsis


def _real(cls: type) -> type:
    return REAL_CLASSES.get(cls, cls) if type(cls) is type else cls


def derives(tracer: Tracer, cls: type, base: type) -> bool:
    base = _real(base)
    return cls is base or any(each is base for each in tracer.mro(_real(cls)))


@PYTHON.call(primitives.is_subtype)
def _is_subtype(tracer: Tracer, cls: Variable, base: Variable) -> Variable | None:
    cls, base = cls.force(), base.force()
    return boolean(derives(tracer, cls.real, base.real)) if type(cls) is type(base) is Class else None


@PYTHON.call(primitives.class_lookup)
def _class_lookup(tracer: Tracer, cls: Any, name: Variable) -> Variable:
    return tracer.lookup(cls.force().real, name.constant()) or ABSENT


@PYTHON.call(primitives.type_name)
def _type_name(tracer: Tracer, cls: Any) -> Variable:
    return Constant(primitives.type_name(_real(cls.force().real)))


def _tells_its_class(tracer: Tracer, kind: type) -> bool:
    found = tracer.lookup(kind, "__class__")
    return found is not None and found.is_singleton(_CLASS) and has_generic_lookup(tracer, kind)


@PYTHON.call(isinstance)
def _isinstance(tracer: Tracer, obj: Variable, classes: Variable, /) -> Variable | None:
    classes, kind = classes.force(), obj.kind
    if type(classes) is Tuple:
        for cls in classes.items:
            answer = _isinstance(tracer, obj, cls)
            if answer is not FALSE:
                return answer
        return FALSE
    if type(classes) is not Class:
        return None
    if kind is classes.real:
        return TRUE
    if classes.kind is abc.ABCMeta and classes.source is not None and _tells_its_class(tracer, kind):
        return _is_abstract_subclass(tracer, classes, tracer.wrap(kind))
    check = tracer.lookup(classes.kind, "__instancecheck__")
    if check is None or not check.is_singleton(_INSTANCE_CHECK):
        return None
    if derives(tracer, kind, classes.real):
        return TRUE
    return FALSE if _tells_its_class(tracer, kind) else None


@PYTHON.call(_abc._abc_subclasscheck)
def _is_abstract_subclass(tracer: Tracer, cls: Variable, subclass: Variable, /) -> Variable | None:
    cls, subclass = cls.force(), subclass.force()
    if type(cls) is not Class or type(subclass) is not Class or cls.source is None:
        return None
    answer = tracer.natively(_abc._abc_subclasscheck, cls.real, _real(subclass.real))
    if subclass.source is None:
        tracer.require(Equals(Probe(abc.get_cache_token), abc.get_cache_token()))
    else:
        tracer.require(Equals(cls.source.query(_abc._abc_subclasscheck, _real(subclass.real)), answer))
    return boolean(answer)


@PYTHON.call(type.__dict__["__call__"])
def _call_class(tracer: Tracer, cls: Class, /, *args: Variable, **kwargs: Variable) -> Outcome:
    return call_class(tracer, cls, args, kwargs)


@PYTHON.call(super)
def _new_super(tracer: Tracer, after: Variable, receiver: Variable, /) -> Variable | None:
    after, receiver = after.force(), receiver.force()
    if type(after) is not Class:
        return None
    if type(receiver) is Class and derives(tracer, receiver.real, after.real):
        return Super(after, receiver, receiver.real)
    return Super(after, receiver, receiver.kind) if derives(tracer, receiver.kind, after.real) else None


@PYTHON.call(type.__init__, object.__dict__["__init_subclass__"])
def _nothing_to_do(tracer: Tracer, cls: Variable, /, *args: Variable) -> Variable | None:
    return NONE if len(args) in (0, 3) else None


@PYTHON.call(type.__dict__["__prepare__"])
def _prepare(tracer: Tracer, /, *args: Variable, **kwargs: Variable) -> Variable:
    return tracer.new_dict()  # type: ignore[no-any-return]


@PYTHON.finder
def _generic_alias(method: Any) -> Any:
    if type(method) is not types.ClassMethodDescriptorType or method.__name__ != "__class_getitem__":
        return None

    def subscript(tracer: Tracer, cls: Variable, key: Variable, /) -> Variable | None:
        if not cls.is_constant(1) or not key.is_constant(3):
            return None
        return tracer.adopt(tracer.natively(method, cls.constant(), key.constant()))

    return subscript


@PYTHON.call(protocols.new_class)
def _new_class(tracer: Tracer, metaclass: Any, name: Any, bases: Any, namespace: Any) -> Variable:
    metaclass, bases, namespace = metaclass.force(), bases.force(), namespace.force()
    parents = [base.force() for base in bases.items] if type(bases) is Tuple else [NONE]
    if (
        name.kind is not str
        or type(namespace) is not Dict
        or any(type(c) is not Class for c in (metaclass, *parents))
    ):
        raise Declined(UNMODELLED, "these arguments of type()")
    entries = dict(namespace.load())
    cell = entries.pop("__classcell__", None)
    if (
        "__classdictcell__" in entries
        or "__module__" not in entries
        or any(type(key) is not str for key in entries)
    ):
        raise Declined(UNMODELLED, "a class whose namespace is not a plain class body's")
    _check_no_hooks(tracer, metaclass.real, [parent.real for parent in parents])
    skeleton = {key: _placeholder(key, value) for key, value in entries.items()}
    real_bases = tuple(parent.real for parent in parents)
    shell = tracer.natively(type.__new__, metaclass.real, name.constant(), real_bases, skeleton)
    made = Class(tracer, type(shell), None, shell)
    made.bases, made.skeleton = new_tuple(tracer, parents), skeleton
    for key in _IMPLICIT.keys() & entries.keys():
        entries[key] = wrap_function(tracer, _IMPLICIT[key], entries[key]) or entries[key]
    made.attributes = new_dict(
        tracer, {key: entries.get(key) or tracer.wrap(own) for key, own in vars(shell).items()}
    )
    tracer.class_changed(made)
    if cell is not None and isinstance(cell := cell.force(), Instance):
        cell.set_field(CELL_CONTENTS, made)
    return made


def _placeholder(key: str, value: Variable) -> object:
    """Abstract base classes look for a method's name, and take None to mean that there is none."""
    if key in _NEEDED_BY_SHELL:
        return value.constant()
    return None if value.is_singleton(None) else _SET_LATER


def _check_no_hooks(tracer: Tracer, metaclass: type, bases: list[type]) -> None:
    """Making the shell, and the class at run time, must not run user code."""
    hooks = [(base, "__init_subclass__", object) for base in bases] + [(metaclass, "mro", type)]
    for cls, name, owner in hooks:
        found = tracer.lookup(cls, name)
        if found is None or not found.is_singleton(owner.__dict__[name]):
            raise Declined(UNMODELLED, f"{cls.__name__} defines {name}")
    if not all(derives(tracer, metaclass, type(base)) for base in bases):
        raise Declined(UNMODELLED, "a base class has a more derived metaclass")
