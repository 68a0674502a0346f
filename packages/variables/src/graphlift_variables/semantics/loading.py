"""The variable for each kind of object that existed before the trace.

Classes, modules and C functions are pinned by identity. Everything else is guarded by structure, so that
another object of the same shape reuses the trace.
"""

from __future__ import annotations

import collections
import re
import types
from typing import Any

import graphlift_sources as sources
from graphlift_guards import CodeIs, Equals, Is, TypeIs
from graphlift_sources import Source
from graphlift_variables.core.rulebook import PYTHON, Loader
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Constant, Variable
from graphlift_variables.polyfills.primitives import Marker, class_lookup
from graphlift_variables.values.classes import Class, Module
from graphlift_variables.values.exceptions import Error
from graphlift_variables.values.functions import (
    CLOSURE,
    DEFAULTS,
    KEYWORD_DEFAULTS,
    new_function,
    polyfill_globals,
)
from graphlift_variables.values.instances import CELL_CONTENTS, Cell, Instance, Method, Scalar
from graphlift_variables.values.iterators import RESUMABLE_ITERATORS, ResumedIterator
from graphlift_variables.values.mappings import Dict, View, new_dict
from graphlift_variables.values.sequences import Deque, List, Slice, Tuple, new_tuple
from graphlift_variables.values.sets import Set

C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
C_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)
TUPLE_GETTER: type = type(vars(collections.namedtuple("Pair", "first"))["first"])
EXACT_VALUE: dict[type, Any] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: bytes.__bytes__,
}
DICT_VIEWS = {type(getattr({}, name)()): getattr(dict, name) for name in ("keys", "values", "items")}

PYTHON.values |= {int, float, complex, str, bytes, range}
PYTHON.singletons |= {
    *(bool, types.NoneType, types.EllipsisType, types.NotImplementedType, Marker),
    *(types.CodeType, types.UnionType, types.GenericAlias, re.Pattern, re.Match, TUPLE_GETTER),
    *C_METHODS,
    *C_FIELDS,
}


def is_pinned(value: Any) -> bool:
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return _unbound(value) is None
    return issubclass(kind, (type, types.ModuleType))


def _unbound(method: Any) -> Any:
    """The descriptor that a C method was bound from, or None for a plain C function."""
    receiver = method.__self__
    if receiver is None or type(receiver) is types.ModuleType:
        return None
    owners = (
        (*receiver.__mro__, *type(receiver).__mro__) if isinstance(receiver, type) else type(receiver).__mro__
    )
    for owner in owners:
        descriptor: Any = owner.__dict__.get(method.__name__)
        if type(descriptor) is types.ClassMethodDescriptorType:
            if isinstance(receiver, type) and descriptor.__get__(None, receiver) == method:
                return descriptor
        elif type(descriptor) in C_METHODS and issubclass(type(receiver), descriptor.__objclass__):  # noqa: SIM102
            if descriptor.__get__(receiver, type(receiver)) == method:
                return descriptor
    return None


def _by_structure(variable: type[Instance]) -> Loader:
    def load(tracer: Tracer, source: Source, value: object) -> Variable:
        tracer.require(TypeIs(source, type(value)))
        return variable(tracer, type(value), source, value)

    return load


for _base, _variable in {
    object: Instance,
    dict: Dict,
    list: List,
    tuple: Tuple,
    collections.deque: Deque,
    set: Set,
    frozenset: Set,
    slice: Slice,
    BaseException: Error,
    types.CellType: Cell,
    types.ModuleType: Module,
    **dict.fromkeys(RESUMABLE_ITERATORS, ResumedIterator),
}.items():
    PYTHON.loader(_base)(_by_structure(_variable))


@PYTHON.loader(type)
def _class(tracer: Tracer, source: Source, value: type) -> Variable:
    return Class(tracer, type(value), source, value)


@PYTHON.loader(*EXACT_VALUE)
def _scalar(tracer: Tracer, source: Source, value: object) -> Variable:
    tracer.require(TypeIs(source, type(value)))
    made = Scalar(tracer, type(value), source, value)
    exact = next(method for base, method in EXACT_VALUE.items() if issubclass(type(value), base))
    made.payload = tracer.load(source.query(exact), exact(value))
    return made


@PYTHON.loader(types.MappingProxyType, *DICT_VIEWS)
def _view(tracer: Tracer, source: Source, value: object) -> Variable:
    kind = type(value)
    tracer.require(TypeIs(source, kind))
    if kind is not types.MappingProxyType and kind not in DICT_VIEWS:
        return Instance(tracer, kind, source, value)
    made = View(tracer, kind, source, value)
    made.maker = DICT_VIEWS.get(kind, kind)
    made.target = tracer.load(source.proxied(), source.proxied().get(value))
    return made


@PYTHON.loader(types.FunctionType)
def _function(tracer: Tracer, source: Source, value: types.FunctionType) -> Variable:
    if polyfill_globals(value) and value.__closure__ is None:
        tracer.require(Is(source, value))
        return tracer.wrap(value)
    tracer.require(CodeIs(source, value.__code__))
    made = new_function(tracer, value.__code__, polyfill_globals(value))
    made.source, made.real, made.rule = source, value, tracer.rules.rule_for(value)
    if made.rule is not None and not getattr(made.rule, "holds_for_code", False):
        tracer.require(Is(source, value))
    return made


def trusted_function(tracer: Tracer, value: types.FunctionType) -> Variable:
    """A polyfill. Nothing about it is guarded."""
    made = new_function(tracer, value.__code__, value.__globals__)
    made.source, made.real, made.rule = sources.Constant(value), value, tracer.rules.rule_for(value)
    made.fields[DEFAULTS] = tracer.wrap(value.__defaults__)
    keywords = value.__kwdefaults__ or {}
    made.fields[KEYWORD_DEFAULTS] = new_dict(
        tracer, {name: tracer.wrap(each) for name, each in keywords.items()}
    )
    cells = [Cell(tracer, types.CellType) for _ in value.__closure__ or ()]
    for cell, real in zip(cells, value.__closure__ or (), strict=True):
        cell.fields[CELL_CONTENTS] = tracer.wrap(real.cell_contents)
    made.fields[CLOSURE] = new_tuple(tracer, cells)
    return made


@PYTHON.loader(types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType)
def _method(tracer: Tracer, source: Source, value: Any) -> Variable:
    kind = type(value)
    function: Variable
    if kind is types.MethodType:
        function = tracer.load(source.field(class_lookup(kind, "__func__")), value.__func__)
    elif (descriptor := _unbound(value)) is not None:
        tracer.require(Equals(source.field(class_lookup(kind, "__qualname__")), value.__qualname__))
        function = Constant(descriptor)
    else:
        tracer.require(Is(source, value))
        return Constant(value)
    tracer.require(TypeIs(source, kind))
    made = Method(function, tracer.load(source.field(class_lookup(kind, "__self__")), value.__self__), kind)
    made.source, made.real = source, value
    return made
