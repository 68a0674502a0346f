"""The iterator protocol, and the ways in which C code consumes an iterable."""

from __future__ import annotations

import operator
from types import MethodDescriptorType, WrapperDescriptorType
from typing import Any

from .conversions import MAX_SIZE
from .primitives import MISSING, class_lookup, is_subtype, lookup_special, type_name, untraceable
from .registry import replaces, stands_in_for

__graphlift_polyfill__ = True


class _Indexable:
    def __getitem__(self, index: int) -> None:
        """Its presence is enough for iter() to make the C iterator, whose class has no public name."""


@stands_in_for(type(iter(_Indexable())))
class SequenceIterator:
    def __init__(self, sequence: Any, /) -> None:
        self.sequence = sequence
        self.position = 0

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        if self.sequence is not MISSING:
            try:
                item = self.sequence[self.position]
            except (IndexError, StopIteration):
                self.sequence = MISSING
            else:
                self.position += 1
                return item
        raise StopIteration

    def __length_hint__(self) -> Any:
        if self.sequence is MISSING:
            return 0
        if class_lookup(type(self.sequence), "__len__") is MISSING:
            return NotImplemented
        return max(len(self.sequence) - self.position, 0)


@stands_in_for(type(iter(int, 0)))
class CallableIterator:
    def __init__(self, function: Any, sentinel: Any, /) -> None:
        self.function = function
        self.sentinel = sentinel

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        if self.function is not MISSING:
            try:
                item = self.function()
            except StopIteration:
                pass
            else:
                if self.function is not MISSING and not (self.sentinel is item or self.sentinel == item):
                    return item
            self.function = MISSING
        raise StopIteration


@stands_in_for(reversed)
class ReversedSequence:
    def __init__(self, sequence: Any, size: int, /) -> None:
        self.sequence = sequence
        self.position = size - 1

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        position = self.position
        if position >= 0:
            # Any error exhausts the iterator.
            self.position = -1
            try:
                item = self.sequence[position]
            except (IndexError, StopIteration):
                pass
            else:
                self.position = position - 1
                return item
        self.sequence = MISSING
        raise StopIteration

    def __length_hint__(self) -> Any:
        if self.sequence is MISSING:
            return 0
        return 0 if len(self.sequence) <= self.position else self.position + 1


def _is_sequence(cls: type) -> bool:
    return class_lookup(cls, "__getitem__") is not MISSING and not is_subtype(cls, dict)


@replaces(iter)
def iter_(source: Any, sentinel: Any = MISSING, /) -> Any:
    if sentinel is not MISSING:
        if not callable(source):
            raise TypeError("iter(v, w): v must be callable")
        return CallableIterator(source, sentinel)
    method = lookup_special(source, "__iter__")
    if method is MISSING and _is_sequence(type(source)):
        if type(class_lookup(type(source), "__getitem__")) is WrapperDescriptorType:
            return untraceable("iterating over a C object by index")
        return SequenceIterator(source)
    if method is MISSING or method is None:
        raise TypeError(f"'{type_name(type(source))}' object is not iterable")
    iterator = method()
    if class_lookup(type(iterator), "__next__") is MISSING:
        raise TypeError(f"iter() returned non-iterator of type '{type_name(type(iterator))}'")
    return iterator


@replaces(next)
def next_(iterator: Any, default: Any = MISSING, /) -> Any:
    method = lookup_special(iterator, "__next__")
    if method is MISSING:
        raise TypeError(f"'{type_name(type(iterator))}' object is not an iterator")
    if default is MISSING:
        return method()
    try:
        return method()
    except StopIteration:
        return default


@replaces(reversed)
def reversed_(sequence: Any, /) -> Any:
    cls = type(sequence)
    method = lookup_special(sequence, "__reversed__")
    if method is not MISSING and method is not None:
        return method()
    if method is None or not _is_sequence(cls):
        raise TypeError(f"'{type_name(cls)}' object is not reversible")
    if type(class_lookup(cls, "__getitem__")) is WrapperDescriptorType and not (
        is_subtype(cls, tuple) or is_subtype(cls, str) or is_subtype(cls, bytes)
    ):
        return untraceable("reversing a C object by index")
    return ReversedSequence(sequence, len(sequence))


@replaces(operator.length_hint)
def length_hint(source: Any, default: Any = 0, /) -> Any:
    if type(default) is not int:
        return untraceable("a default length that is not exactly an int")
    if class_lookup(type(source), "__len__") is not MISSING:
        try:
            return len(source)
        except TypeError:
            pass
    method = lookup_special(source, "__length_hint__")
    if method is MISSING:
        return default
    try:
        hint = method()
    except TypeError:
        return default
    if hint is NotImplemented:
        return default
    if not is_subtype(type(hint), int):
        raise TypeError(f"__length_hint__ must be an integer, not {type_name(type(hint))}")
    hint = operator.index(hint)
    if not -MAX_SIZE - 1 <= hint <= MAX_SIZE:
        raise OverflowError("Python int too large to convert to C ssize_t")
    if hint < 0:
        raise ValueError("__length_hint__() should return >= 0")
    return hint


def ask_length(source: Any) -> None:
    """C asks for a length only to size a buffer, so ask only where Python code would notice."""
    method = class_lookup(type(source), "__len__")
    if method is MISSING:
        method = class_lookup(type(source), "__length_hint__")
        if method is MISSING or type(method) is MethodDescriptorType:
            return
    elif type(method) is WrapperDescriptorType:
        return
    length_hint(source)


def as_sequence(iterable: Any, complaint: str) -> Any:
    """PySequence_Fast: an exact list or tuple of the items."""
    if type(iterable) is list or type(iterable) is tuple:
        return iterable
    try:
        iterator = iter(iterable)
    except TypeError:
        iterator = MISSING
    if iterator is MISSING:
        raise TypeError(complaint)
    return list(iterator)
