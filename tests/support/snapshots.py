"""Describe everything reachable from a value as plain data, so that two runs can be compared with `==`.

Mutable objects are numbered in the order met, so aliasing and cycles are part of the description.
"""

import collections
import contextlib
import enum
import functools
import io
import re
import sys
import types
import warnings

_ADDRESS = re.compile("0x[0-9a-f]{6,}")
_SCALARS = (type(None), bool, int, float, complex, bytes, range, type(...), type(NotImplemented))
_VIEWS = (type({}.keys()), type({}.values()), type({}.items()), types.MappingProxyType)
_SEQUENCES = (list, tuple, collections.deque, set, frozenset)
_IMMUTABLE_TYPE = 1 << 8
_PULLS = 8


class Snapshot:
    """With `drains`, iterators and generators are described by what they go on to yield."""

    def __init__(self, drains=True):
        self.drains = drains
        self.numbers = {}

    def number(self, value, key=None):
        return self.numbers.setdefault(id(value) if key is None else key, (len(self.numbers), value))[0]

    def __call__(self, value):
        cls = type(value)
        if cls is str:
            return repr(_ADDRESS.sub("0x", value))
        if cls in _SCALARS or isinstance(cls, enum.EnumType):
            return repr(value)
        if cls is tuple or cls is frozenset:
            return [cls.__name__, *map(self, value)]
        if cls is slice:
            return ["slice", *map(self, (value.start, value.stop, value.step))]
        if cls is types.MethodType or cls is types.BuiltinMethodType:
            return ["method", getattr(value, "__name__", None), self(value.__self__)]
        if cls is types.ModuleType:
            return value.__name__
        if issubclass(cls, type) and (value.__flags__ & _IMMUTABLE_TYPE or _is_importable(value)):
            return value.__qualname__
        if id(value) in self.numbers:
            return f"#{self.number(value)}"
        return [f"{cls.__qualname__} #{self.number(value)}", *self.contents(value), *self.attributes(value)]

    def contents(self, value):
        cls = type(value)
        if issubclass(cls, collections.defaultdict):
            yield self(value.default_factory)
        if issubclass(cls, collections.deque):
            yield value.maxlen
        if issubclass(cls, dict):
            base = collections.OrderedDict if issubclass(cls, collections.OrderedDict) else dict
            yield from ([self(key), self(dict.get(value, key))] for key in list(base.__iter__(value)))
        elif issubclass(cls, _SEQUENCES):
            base = next(base for base in _SEQUENCES if issubclass(cls, base))
            yield from map(self, list(base.__iter__(value)))
        elif issubclass(cls, _VIEWS):
            yield from map(self, list(value))
        elif issubclass(cls, BaseException):
            yield from map(self, (value.args, value.__cause__, value.__context__, value.__suppress_context__))
        elif cls is types.FunctionType:
            yield value.__qualname__
            yield from map(self, (value.__defaults__, value.__kwdefaults__, value.__closure__))
        elif cls is types.CellType:
            with contextlib.suppress(ValueError):
                yield self(value.cell_contents)
        elif cls is functools.partial:
            yield from map(self, (value.func, value.args, value.keywords))
        elif issubclass(cls, type):
            yield [base.__qualname__ for base in value.__mro__]
            yield from ([name, self(item)] for name, item in list(vars(value).items()) if name[0] != "_")
        elif "torch" in sys.modules and issubclass(cls, sys.modules["torch"].Tensor):
            yield from self.tensor(value)
        elif self.drains and hasattr(cls, "__next__"):
            yield from self.pulls(value)

    def attributes(self, value):
        cls = type(value)
        if issubclass(cls, type):
            return
        if cls.__dictoffset__:
            namespace = object.__getattribute__(value, "__dict__")
            yield from ([self(name), self(item)] for name, item in list(namespace.items()))
        for base in cls.__mro__:
            for name in vars(base).get("__slots__", ()):
                if type(vars(base).get(name)) is types.MemberDescriptorType:
                    with contextlib.suppress(AttributeError):
                        yield [name, self(vars(base)[name].__get__(value))]

    def tensor(self, value):
        storage = value.untyped_storage()
        yield (
            str(value.dtype),
            tuple(value.shape),
            value.stride(),
            value.storage_offset(),
            value.requires_grad,
        )
        yield repr(value.tolist()), self.number(storage)
        yield self(value.grad) if value.is_leaf else "not a leaf"

    def pulls(self, iterator):
        for _ in range(_PULLS):
            try:
                item = next(iterator)
            except Exception as error:
                yield self(error)
                return
            yield self(item)


def _is_importable(cls):
    return getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls


def observe(function, args, state=(), drains=True):
    """Call `function`, and describe its result or exception, its output, its arguments and `state`."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outcome = "returned", function(*args)
        except Exception as error:
            outcome = "raised", error
        snapshot = Snapshot(drains=False)
        seen = {"outcome": snapshot(outcome), "arguments": snapshot(args), "state": snapshot(state)}
        if drains:
            seen["iterators"] = Snapshot()((outcome, args, state))
    seen["output"] = snapshot(output.getvalue())
    seen["warnings"] = [str(warning.message) for warning in caught if warning.category is UserWarning]
    seen["being handled"] = snapshot(sys.exception())
    return seen


def first_difference(expected, actual, path=""):
    """Where two descriptions part, as text, or None."""
    if expected == actual:
        return None
    if type(expected) is dict is type(actual) and expected.keys() == actual.keys():
        parts = [(f"{path} {key}", expected[key], actual[key]) for key in expected]
    elif type(expected) is list is type(actual) and len(expected) == len(actual) and expected[0] == actual[0]:
        parts = [(f"{path}[{index}]", *pair) for index, pair in enumerate(zip(expected, actual, strict=True))]
    else:
        return f"{path.strip()}\n  CPython:   {str(expected)[:600]}\n  graphlift: {str(actual)[:600]}"
    return next(first_difference(ours, theirs, where) for where, ours, theirs in parts if ours != theirs)
