"""Every kind of step, each on a value that has it. Whatever can be overridden is, and fails if it runs."""

import operator
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import CellType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import NamedTuple

from graphlift_sources import Constant, Source
from toy_tensors import Toy


class UserCodeRan(BaseException):
    """Not an Exception, which a read would take for "missing"."""


def forbidden(*arguments):
    raise UserCodeRan


def overriding(base):
    names = "__getitem__ __contains__ __iter__ __len__ __getattribute__ __missing__ __repr__ keys values get"
    fields = {"__class__": property(forbidden), "__dict__": property(forbidden)}
    return type(f"Own{base.__name__}", (base,), dict.fromkeys(names.split(), forbidden) | fields)


FOUND = object()
KEY = type("Key", (), {})()


class Slotted:
    __slots__ = ("slot",)


class Base:
    shared = FOUND


class Derived(Base):
    pass


def having(owner, **attributes):
    for name, value in attributes.items():
        setattr(owner, name, value)
    return owner


def reordered(kind):
    ordered = kind()
    for key, value in (("a", 0), ("b", FOUND)):
        OrderedDict.__setitem__(ordered, key, value)
    OrderedDict.move_to_end(ordered, "a")
    return ordered


def advanced(iterable):
    iterator = iter(iterable)
    next(iterator)
    return iterator


def with_defaults(a, b=FOUND, *, c=FOUND): ...


class Case(NamedTuple):
    value: Callable[[], object]
    step: Callable[[Source], Source]
    name: str
    expected: object = FOUND


def fields_module(table):
    return lambda: SimpleNamespace(**{table: {"w": FOUND, "3": FOUND, "a b": FOUND}})


CASES = {
    "attribute": Case(lambda: having(Base(), a=FOUND), lambda s: s.attribute("a"), "x.a"),
    "hidden attribute": Case(
        lambda: having(overriding(object)(), a=FOUND), lambda s: s.attribute("a"), "x.a"
    ),
    "module attribute": Case(lambda: having(ModuleType("m"), a=FOUND), lambda s: s.attribute("a"), "x.a"),
    "thread attribute": Case(lambda: having(threading.local(), a=FOUND), lambda s: s.attribute("a"), "x.a"),
    "instance dict": Case(lambda: having(Base(), a=1), lambda s: s.instance_dict(), "x.__dict__", {"a": 1}),
    "entry": Case(lambda: {"k": FOUND}, lambda s: s.entry("k"), "x['k']"),
    "entry by equal key": Case(
        lambda: {(1.0, None): FOUND}, lambda s: s.entry((True, None)), "x[(True, None)]"
    ),
    "entry by None": Case(lambda: defaultdict(forbidden, {None: FOUND}), lambda s: s.entry(None), "x[None]"),
    "dict subclass entry": Case(lambda: overriding(dict)(k=FOUND), lambda s: s.entry("k"), "x['k']"),
    "ordered entry": Case(lambda: reordered(overriding(OrderedDict)), lambda s: s.entry("b"), "x['b']"),
    "list item": Case(lambda: overriding(list)([0, FOUND]), lambda s: s.item(1), "x[1]"),
    "tuple item": Case(lambda: overriding(tuple)([0, FOUND]), lambda s: s.item(-1), "x[-1]"),
    "deque item": Case(lambda: overriding(deque)([FOUND, 0]), lambda s: s.item(-2), "x[-2]"),
    "key at": Case(lambda: overriding(dict)({0: 0, FOUND: 0}), lambda s: s.key_at(1), "list(x)[1]"),
    "ordered key at": Case(lambda: reordered(OrderedDict), lambda s: s.key_at(1), "list(x)[1]", "a"),
    "set member at": Case(lambda: overriding(set)([FOUND]), lambda s: s.key_at(0), "list(x)[0]"),
    "value at": Case(lambda: {"a": 0, "b": FOUND}, lambda s: s.value_at(1), "list(x.values())[1]"),
    "ordered value at": Case(lambda: reordered(OrderedDict), lambda s: s.value_at(0), "list(x.values())[0]"),
    "own ordered value at": Case(
        lambda: reordered(overriding(OrderedDict)), lambda s: s.value_at(0), "list(x.values())[0]"
    ),
    "member": Case(lambda: overriding(frozenset)("ab"), lambda s: s.member("a"), "x{'a'}", "a"),
    "lookup by identity": Case(lambda: {KEY: FOUND}, lambda s: s.lookup(Constant(KEY, "key")), "x[key]"),
    "lookup by value": Case(lambda: {1000: FOUND}, lambda s: s.lookup(Constant(1000.0)), "x[1000.0]"),
    "slot": Case(lambda: having(Slotted(), slot=FOUND), lambda s: s.field(Slotted.slot), "x.slot"),
    "member field": Case(lambda: complex(0, 2), lambda s: s.field(complex.imag), "x.imag", 2.0),
    "null field": Case(lambda: forbidden, lambda s: s.field(FunctionType.__closure__), "x.__closure__", None),
    "getset field": Case(lambda: Base, lambda s: s.field(vars(type)["__name__"]), "x.__name__", "Base"),
    "mro": Case(lambda: Derived, lambda s: s.field(vars(type)["__mro__"]).item(1), "x.__mro__[1]", Base),
    "type": Case(Derived, lambda s: s.type(), "type(x)", Derived),
    "class attribute": Case(lambda: Derived, lambda s: s.class_attribute("shared"), "x.shared"),
    "class entry": Case(lambda: Base, lambda s: s.class_entry("shared"), "x.shared"),
    "builtin class entry": Case(lambda: dict, lambda s: s.class_entry("get"), "x.get", dict.get),
    "proxied": Case(lambda: MappingProxyType({"k": FOUND}), lambda s: s.proxied().entry("k"), "x['k']"),
    "viewed": Case(lambda: {"k": FOUND}.values(), lambda s: s.proxied().entry("k"), "x['k']"),
    "contents": Case(lambda: CellType(FOUND), lambda s: s.contents(), "x"),
    "default": Case(lambda: with_defaults, lambda s: s.default(0), "(a default of x)"),
    "keyword default": Case(lambda: with_defaults, lambda s: s.keyword_default("c"), "c"),
    "next of list": Case(lambda: advanced([0, FOUND]), lambda s: s.next_item(), "next(x)"),
    "next of tuple": Case(lambda: advanced((0, FOUND)), lambda s: s.next_item(), "next(x)"),
    "next of range": Case(lambda: advanced(range(9, 0, -4)), lambda s: s.next_item(), "next(x)", 5),
    "next of long range": Case(lambda: advanced(range(7, 1 << 80)), lambda s: s.next_item(), "next(x)", 8),
    "iterated": Case(lambda: advanced([1, 2]), lambda s: s.iterated(), "x.__reduce__()[1][0]", [1, 2]),
    "query": Case(lambda: Derived, lambda s: s.query(issubclass, Base), "issubclass(x, Base)", True),
    "bare query": Case(lambda: 3, lambda s: s.query(operator.neg), "neg(x)", -3),
    "size": Case(lambda: Toy(4, 8), lambda s: s.size(-1), "x.shape[-1]", 8),
    "stride": Case(lambda: Toy(4, 8), lambda s: s.stride(0), "x.stride(0)", 2),
    "offset": Case(lambda: Toy(4, offset=3), lambda s: s.offset(), "x.storage_offset()", 3),
    "parameter": Case(fields_module("_parameters"), lambda s: s.parameter("w"), "x.w"),
    "buffer": Case(fields_module("_buffers"), lambda s: s.buffer("a b"), "x['a b']"),
    "child": Case(fields_module("_modules"), lambda s: s.child("3"), "x[3]"),
}


def exhausted(iterable):
    iterator = iter(iterable)
    list(iterator)
    return iterator


def empty_values():
    """Values of the right sorts that lack what the cases ask for."""
    containers = [
        {},
        OrderedDict(),
        defaultdict(forbidden),
        [],
        (),
        deque(),
        set(),
        frozenset(),
        "",
        b"",
        range(0),
    ]
    iterators = [
        make(source) for source in ([], (), range(0), range(1 << 80, 1 << 80)) for make in (iter, exhausted)
    ]
    return [
        None,
        Slotted(),
        CellType(),
        object,
        *containers,
        *iterators,
        exhausted([1]),
        advanced([1]),
        Toy(),
    ]
