"""The kinds of step: for each, the raw read that takes it and the Python expression that it stands for."""

from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

from graphlift_sources import reads
from graphlift_sources.reads import Missing
from graphlift_sources.tensors import Reader, facts_of, unobserved
from graphlift_sources.weak import Call, Pin, token


class Step(NamedTuple):
    read: Callable[[Any, Any], object]
    template: str
    show: Callable[[Any], str]
    token: Callable[[Any], Hashable]


def show(value: object) -> str:
    """A short text for any object that runs none of its code: the literal, where there is one."""
    if type(value) is Pin:
        value = value()
    if type(value) is tuple:
        return f"({', '.join(map(show, value))}{',' if len(value) == 1 else ''})"
    if token(value) is value:
        return repr(value)
    if issubclass(type(value), type):
        return str(type.__dict__["__name__"].__get__(value))
    if type(value) is FunctionType or type(value) is BuiltinFunctionType:
        return value.__name__
    return f"<{show(type(value))}>"


def show_call(call: Call, *leading: str) -> str:
    name = getattr(call.function, "__name__", None) or show(call.function)
    name = "len" if name == "__len__" else name
    return f"{name}({', '.join([*leading, *map(show, call.held)])})"


def getter_of(descriptor: Any) -> Reader:
    return unobserved(descriptor.__get__, descriptor)


def _field(owner: object, descriptor: object) -> object:
    try:
        return getter_of(descriptor)(owner)
    except Exception as error:
        raise Missing("the field is not set") from error


def _step(read: Callable[[Any, Any], object], template: str) -> Step:
    return Step(read, template, show, token)


def _bare(read: Callable[[Any], object], template: str) -> Step:
    return _step(lambda parent, _: read(parent), template)


# A template takes the parent and the operand. `query` has none: it wraps its parent in a call.
STEPS: dict[str, Step] = {
    "instance_dict": _bare(reads.instance_dict, "{0}.__dict__"),
    "entry": _step(reads.entry, "{0}[{1}]"),
    "item": _step(reads.item, "{0}[{1}]"),
    "key_at": _step(reads.key_at, "list({0})[{1}]"),
    "value_at": _step(reads.value_at, "list({0}.values())[{1}]"),
    "member": _step(reads.member, "({0} & {{{1}}}).pop()"),
    "lookup": Step(
        lambda parent, key: reads.lookup(parent, key.fetch(())),
        "{0}[{1}]",
        lambda key: key.name,
        lambda key: key.path,
    ),
    "field": Step(_field, "{0}.{1}", lambda d: d.__name__, lambda d: (id(d.__objclass__), d.__name__)),
    "type": _bare(type, "type({0})"),
    "class_attribute": Step(reads.class_attribute, "{0}.{1}", str, token),
    "class_dict": _bare(reads.class_dict, "{0}.__dict__"),
    "proxied": _bare(reads.proxied, "{0}"),
    "contents": _bare(reads.contents, "{0}.cell_contents"),
    "next_item": _bare(reads.next_item, "next({0})"),
    "iterated": _bare(reads.iterated, "{0}.__reduce__()[1][0]"),
    "query": Step(lambda parent, call: call.run(parent), "", show_call, lambda call: call.token),
    "size": _step(lambda tensor, dim: reads.item(facts_of(tensor).sizes, dim), "{0}.shape[{1}]"),
    "stride": _step(lambda tensor, dim: reads.item(facts_of(tensor).strides, dim), "{0}.stride({1})"),
    "offset": _bare(lambda tensor: facts_of(tensor).offset, "{0}.storage_offset()"),
}
