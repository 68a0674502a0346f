"""The globals that every generated program starts with. Programs change nothing here but `log` and `kept`."""

import abc
import collections
import contextlib
import copy  # noqa: F401
import dataclasses
import enum
import functools
import itertools  # noqa: F401
import math  # noqa: F401
import operator  # noqa: F401
import sys
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque  # noqa: F401
from types import MappingProxyType, SimpleNamespace  # noqa: F401

from graphlift_interpreter import graph_break  # noqa: F401

log = []
kept = []
Pair = collections.namedtuple("Pair", "left right")


def note(value):
    log.append(value)
    return value


def keeping(function):
    def keep(*args):
        kept.append(made := function(*args))
        return made

    return keep


def echo(*args, **keywords):
    return args, keywords


def weight(value):
    """An int for any value, so that anything can be sorted."""
    return value if type(value) is int else len(type(value).__name__)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        log.append(function.__name__)
        return function(*args, **keywords)

    return wrapper


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


@dataclasses.dataclass
class Record:
    n: int
    items: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, order=True)
class Frozen:
    n: int
    name: str = "f"


class Slots:
    __slots__ = ("extra", "items", "n")

    def __init__(self, n):
        self.n = n
        self.items = []


class Key:
    def __init__(self, n):
        self.n = n

    def __hash__(self):
        return self.n % 3

    def __eq__(self, other):
        return isinstance(other, Key) and self.n == other.n

    def __repr__(self):
        return f"Key({self.n})"


class Failure(Exception):
    def __init__(self, code):
        super().__init__("failure", code)
        self.code = code


class Stored:
    """A data descriptor."""

    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner=None):
        return self if instance is None else instance.__dict__.get(self.name, -1)

    def __set__(self, instance, value):
        log.append(self.name)
        instance.__dict__[self.name] = value


class Fallback:
    """A descriptor that an instance's own attribute hides."""

    def __get__(self, instance, owner=None):
        return instance is None


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


class Square(Shape):
    def area(self):
        return 4


class Meta(type):
    def __call__(cls, *args):
        log.append(cls.__name__)
        return super().__call__(*args)


class LoggedList(list):
    def __setitem__(self, index, value):
        log.append("setitem")
        super().__setitem__(index, value)

    def append(self, value):
        super().append([value])


class LoggedDict(dict):
    def __getitem__(self, key):
        log.append("getitem")
        return super().__getitem__(key)

    def __setitem__(self, key, value):
        super().__setitem__(key, (value,))

    def __missing__(self, key):
        return 0


class Output(OrderedDict):
    """Its items and attributes mirror each other."""

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        if type(key) is str:
            super().__setattr__(key, value)


class LoggedSet(set):
    def add(self, member):
        log.append("add")
        super().add(member)


class Row(tuple):
    def __new__(cls, *items):
        return super().__new__(cls, items)


class Countdown:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __next__(self):
        if self.n <= 0:
            raise StopIteration
        self.n -= 1
        return self.n


class Manager:
    def __init__(self, swallows):
        self.swallows = swallows

    def __enter__(self):
        return note("enter")

    def __exit__(self, cls, error, traceback):
        log.append((cls, error, traceback is None, sys.exception() is error))
        return self.swallows


@contextlib.contextmanager
def managed(value):
    log.append("before")
    try:
        yield value
    except KeyError as error:
        log.append(error)
    finally:
        log.append("after")
