"""Questions about classes, `super`, and the making of a class."""

from __future__ import annotations

import abc
from typing import Any

from graphlift_guards import Equals
from graphlift_variables.core.breaks import UNMODELLED, Declined, Unsupported
from graphlift_variables.core.rulebook import PYTHON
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
    Variable,
    boolean,
)
from graphlift_variables.polyfills import REAL_CLASSES, object_model, primitives
from graphlift_variables.rules.descriptors import wrap_function
from graphlift_variables.semantics.attributes import SPECIAL_METHODS_CHANGED, Super, has_generic_lookup
from graphlift_variables.semantics.calls import call_class
from graphlift_variables.values.classes import Class
from graphlift_variables.values.instances import CELL_CONTENTS, Cell
from graphlift_variables.values.mappings import Dict, new_dict
from graphlift_variables.values.sequences import Tuple, new_list, new_tuple

_CLASS = object.__dict__["__class__"]
_INSTANCE_CHECK = type.__dict__["__instancecheck__"]
_SHOWN_BY_SHELL = ("__module__", "__doc__")
_STORED_AS_GIVEN = frozenset({*_SHOWN_BY_SHELL, "__qualname__", "__annotations__", "__type_params__"})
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


@PYTHON.call(object_model.ABC_SUBCLASS_CHECK)
def _abstract_subclass_check(tracer: Tracer, cls: Variable, subclass: Variable, /) -> Outcome | None:
    cls, subclass = cls.force(), subclass.force()
    if type(cls) is not Class or type(subclass) is not Class:
        return None
    if cls.source is None:
        return Call(tracer.wrap(object_model.new_abc_subclass_check), (cls, subclass))
    return _is_abstract_subclass(tracer, cls, subclass)


def _is_abstract_subclass(tracer: Tracer, cls: Class, subclass: Any) -> Variable:
    real, changed = _real(subclass.real), tracer.state.get(SPECIAL_METHODS_CHANGED)
    if changed and not changed.isdisjoint(map(id, tracer.mro(real))):
        if derives(tracer, real, cls.real):
            return TRUE
        raise Unsupported(UNMODELLED, f"{real.__name__} has just been given special methods")
    assert cls.source is not None
    answer = tracer.natively(object_model.ABC_SUBCLASS_CHECK, cls.real, real)
    if subclass.source is None:
        # Nothing can have registered a new class, so only what is registered for its bases matters.
        for base in real.__mro__[1:]:
            if tracer.wrap(base).source is not None:
                check = cls.source.query(object_model.ABC_SUBCLASS_CHECK, base)
                tracer.require(Equals(check, object_model.ABC_SUBCLASS_CHECK(cls.real, base)))
    else:
        tracer.require(Equals(cls.source.query(object_model.ABC_SUBCLASS_CHECK, real), answer))
    return boolean(answer)


@PYTHON.call(object_model.declare_abstract)
def _declare_abstract(tracer: Tracer, cls: Any, names: Any) -> Variable:
    cls, names = cls.force(), names.force()
    if cls.source is not None or cls.attributes.get("__subclasshook__") is not None:
        raise Declined(UNMODELLED, "an abstract class that exists already, or has a subclass hook")
    object_model.ABC_INIT(cls.real)
    type.__setattr__(cls.real, "__abstractmethods__", names.members)
    cls.attributes.store("__abstractmethods__", names)
    tracer.class_changed(cls)
    return NONE


@PYTHON.call(type.mro)
def _mro(tracer: Tracer, cls: Class, /) -> Variable | None:
    found = tracer.lookup(cls.kind, "mro")
    if found is None or not found.is_singleton(type.mro):
        return None
    return new_list(tracer, [tracer.wrap(base) for base in tracer.mro(cls.real)])


@PYTHON.call(type.__repr__)
def _class_text(tracer: Tracer, cls: Class, /) -> Variable:
    return Constant(type.__repr__(_real(cls.real)))


@PYTHON.call(vars(object)["__subclasshook__"])
def _no_opinion(tracer: Tracer, cls: Variable, subclass: Variable, /) -> Variable:
    return NOT_IMPLEMENTED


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


@PYTHON.call(type.__init__)
def _init_class(tracer: Tracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable | None:
    return NONE if len(args) == 3 else None


@PYTHON.call(vars(object)["__init_subclass__"])
def _init_subclass(tracer: Tracer, cls: Any, /, **kwargs: Variable) -> Variable:
    tracer.natively(vars(object)["__init_subclass__"], cls.force().real, **dict.fromkeys(kwargs))
    return NONE


@PYTHON.call(type.__dict__["__prepare__"])
def _prepare(tracer: Tracer, /, *args: Variable, **kwargs: Variable) -> Variable:
    return tracer.new_dict()  # type: ignore[no-any-return]


@PYTHON.call(object_model.new_class)
def _new_class(tracer: Tracer, metaclass: Any, name: Any, bases: Any, namespace: Any) -> Variable:
    metaclass, bases, namespace = metaclass.force(), bases.force(), namespace.force()
    parents: list[Any] = [base.force() for base in bases.items] if type(bases) is Tuple else [NONE]
    if (
        name.kind is not str
        or type(namespace) is not Dict
        or any(type(c) is not Class for c in (metaclass, *parents))
    ):
        raise Declined(UNMODELLED, "these arguments of type()")
    entries = dict(namespace.load())
    cells: list[Any] = [entries.pop(key, NONE).force() for key in ("__classcell__", "__classdictcell__")]
    if any(type(key) is not str for key in entries) or any(
        cell is not NONE and type(cell) is not Cell for cell in cells
    ):
        raise Declined(UNMODELLED, "a class whose namespace is not a plain class body's")
    if "__module__" not in entries:
        entries["__module__"] = tracer.module_name()
    _check_no_hooks(tracer, metaclass.real, [parent.real for parent in parents])
    skeleton = {key: _placeholder(key, value) for key, value in entries.items()}
    real_bases = tuple(parent.real for parent in parents)
    shell = tracer.natively(object_model.new_class, metaclass.real, name.constant(), real_bases, skeleton)
    made = Class(tracer, type(shell), None, shell)
    made.bases, made.skeleton = new_tuple(tracer, parents), skeleton
    made.given = {key: entries[key] for key in entries if _is_property(tracer, metaclass.real, key)}
    for key in _IMPLICIT.keys() & entries.keys():
        entries[key] = wrap_function(tracer, _IMPLICIT[key], entries[key]) or entries[key]
    made.attributes = new_dict(
        tracer, {key: entries.get(key) or tracer.wrap(own) for key, own in vars(shell).items()}
    )
    made.attributes.owner = made
    tracer.class_changed(made)
    for cell, contents in zip(cells, (made, made.attributes), strict=True):
        if cell is not NONE:
            cell.set_field(CELL_CONTENTS, contents)
    return made


def _placeholder(key: str, value: Variable) -> object:
    """Abstract base classes look for a method's name, and take None to mean that there is none."""
    if key in ("__qualname__", "__slots__") or (key in _SHOWN_BY_SHELL and value.kind is str):
        return value.constant()
    if key == "__subclasshook__":  # The abstract classes above it ask the shell too.
        return vars(object)[key]
    return None if value.is_singleton(None) else _SET_LATER


def _is_property(tracer: Tracer, metaclass: type, name: str) -> bool:
    found = None if name in _STORED_AS_GIVEN else tracer.lookup(metaclass, name)
    return found is not None and tracer.lookup(found.kind, "__set__") is not None


def _check_no_hooks(tracer: Tracer, metaclass: type, bases: list[type]) -> None:
    """Making the shell, and making and filling the class at run time, must not run user code."""
    mro = tracer.lookup(metaclass, "mro")
    if mro is None or not mro.is_singleton(type.mro):
        raise Declined(UNMODELLED, f"{metaclass.__name__} defines mro")
    if not all(derives(tracer, metaclass, type(base)) for base in bases):
        raise Declined(UNMODELLED, "a base class has a more derived metaclass")
