"""How a source holds the user's objects: weakly where it can, and in a path only by address."""

import weakref
from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any

from graphlift_sources.reads import Missing
from graphlift_sources.tensors import unobserved

_PLAIN = (str, int, bool, float, complex, bytes, type(None))


class Pin(weakref.ref[Any]):
    """A weak reference made here, as opposed to one that is itself the user's value."""

    __slots__ = ()


def pin(value: object) -> object:
    if type(value) is CodeType:
        return value
    try:
        return Pin(value)
    except TypeError:
        return value


def unpin(held: object) -> object:
    if type(held) is not Pin:
        return held
    value = held()
    if value is None:
        raise Missing("the object no longer exists")
    return value


def token(value: object) -> Hashable:
    """A stand-in for `value` that is equal whenever the value is the same, and does not keep it alive."""
    kind = type(value)
    if any(kind is plain for plain in _PLAIN):
        return value
    if type(value) is tuple:
        return tuple(map(token, value))
    return ("object", id(value))


class Call:
    """A side-effect-free C callable and its trailing arguments, of which classes are held weakly."""

    __slots__ = ("function", "held", "reader", "token")

    def __init__(self, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
        if not callable(function):
            raise TypeError(f"a probe or query needs a callable, not {type(function).__name__}")
        self.function = function
        self.reader = unobserved(function, function)
        self.held = tuple(Pin(a) if issubclass(type(a), type) else a for a in arguments)
        self.token = (function, tuple((id(type(a)), token(a)) for a in arguments))

    @property
    def alive(self) -> bool:
        return all(type(held) is not Pin or held() is not None for held in self.held)

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.function, *map(unpin, self.held))

    def run(self, *leading: object) -> object:
        try:
            return self.reader(*leading, *map(unpin, self.held))
        except Exception as error:
            raise Missing("the call raised") from error
