"""Attributes, classes and functions."""

import abc
import dataclasses
import functools
import threading

from exactness import attempt, exact, scenario
from fuzzing.library import Colour, Fallback, Frozen, Level, Record, Shape, Slots, Square, Stored

counter = 0


class Described:
    stored = Stored()
    hidden = Fallback()

    @property
    def broken(self):
        raise AttributeError("inner")

    @functools.cached_property
    def lazy(self):
        return [self.stored]

    def __getattr__(self, name):
        return name


@exact(lambda: [Described()])
def test_descriptors(instance):
    before = instance.stored, instance.hidden, Described.hidden
    instance.__dict__["_stored"] = instance.hidden = 5
    return before, instance.stored, instance.hidden, instance.broken, instance.lazy is instance.lazy


@exact(lambda: [Slots(1)])
def test_slots(instance):
    instance.extra = instance.n
    del instance.n
    return attempt(lambda: instance.n), attempt(setattr, instance, "other", 1), Slots(instance)


class Base:
    def __init__(self):
        self.path = ["base"]

    @classmethod
    def name(cls):
        return cls.__name__


class Left(Base):
    def __init__(self):
        super().__init__()
        self.path.append("left")


class Right(Base):
    def __init__(self):
        super().__init__()
        self.path.append("right")


class Diamond(Left, Right):
    @classmethod
    def name(cls):
        return super().name().lower()


@exact()
def test_super_follows_the_mro():
    return Diamond(), Diamond.name()


class Reflected(int):
    def __radd__(self, other):
        return "reflected"


@exact(lambda: [Reflected(1)])
def test_a_subclass_on_the_right_goes_first(number):
    return 1 + number, number + 1, attempt(lambda: number + "a")


@exact(lambda: [Record(1), Frozen(1)])
def test_dataclasses(record, frozen):
    record.items.append(dataclasses.replace(frozen, n=2))
    return (
        record == Record(1),
        frozen < Frozen(2),
        dataclasses.asdict(record),
        attempt(setattr, frozen, "n", 2),
    )


@exact(lambda: [Colour.RED])
def test_enums_and_abcs(colour):
    checks = isinstance(Square(), Shape), issubclass(int, Shape), isinstance({}, abc.ABC), attempt(Shape)
    return colour.name, Colour(2), Colour["RED"], list(Colour), Level.HIGH + 1, checks


@exact(lambda: [2])
def test_classes_defined_inside(size):
    class Local(Base):
        limit = size

        def __init__(self):
            super().__init__()
            self.size = size

        @property
        def double(self):
            return self.size * 2

    return Local().double, Local(), Local.name()


@exact(lambda: [1])
def test_closures_that_escape_share_their_cells(start):
    def increment(step=1, *, twice=False):
        nonlocal start
        start += step

    @functools.wraps(increment)
    def wrapper():
        return increment()

    wrapper()
    return increment, wrapper, lambda: start, functools.partial(increment, twice=True)


@exact()
def test_binding_errors():
    def function(a, /, b, *, c):
        pass

    return attempt(function), attempt(function, 1, 2, 3), attempt(function, 1, 2, b=1), attempt(function, a=1)


@scenario()
def test_globals_are_written(wrap):
    global counter

    def count():
        global counter
        counter += 1
        return counter

    counter, count = 0, wrap(count)
    return count(), count(), counter


@exact()
def test_imports():
    import os.path as path
    from math import pi

    return path.sep, pi


@scenario(captures=1)
def test_a_lock_taken_and_released(wrap):
    lock = threading.Lock()

    def locked():
        with lock:
            return 1

    locked = wrap(locked)
    return locked(), locked(), lock.locked()


@scenario(captures=4)
def test_late_changes_to_a_class_are_noticed(wrap):
    class Parent:
        def method(self, value=1):
            return value

    class Child(Parent):
        pass

    instance, call = Child(), wrap(lambda instance: instance.method())
    results = [call(instance), call(instance)]
    Parent.method.__defaults__ = ("default",)
    results.append(call(instance))
    Parent.method.__code__ = (lambda self, value: [value]).__code__
    results.append(call(instance))
    Child.method = lambda self: "child"
    results.append(call(instance))
    instance.method = lambda: "own"
    return results, call(instance)


class Attributes(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        self.__dict__ = self


class Plain:
    def __getattr__(self, name):
        raise AttributeError("own words")


@exact(lambda: [Plain(), {"given": 1}])
def test_an_assigned_dict_is_shared(existing, entries):
    made, other = Attributes(a=1), Plain()
    made.b = 2
    earlier = vars(other), vars(existing)
    other.__dict__ = existing.__dict__ = entries
    other.added = 3
    return made, made["b"], other, existing.added, earlier, vars(other) is entries


@exact(lambda: [Plain()])
def test_an_error_from_a_hook_learns_what_was_looked_up(obj):
    error = attempt(lambda: obj.missing)
    return error.args, error.name, error.obj is obj


@exact(lambda: [next(iter(Level))], breaks=None)
def test_an_error_names_the_subclass_of_a_scalar(level):
    return attempt(lambda: "a" + level), attempt("a".startswith, level)


class Unequal:
    @property
    def __eq__(self):
        raise AttributeError("no comparison")


@exact(lambda: [Unequal()])
def test_a_comparison_that_cannot_be_looked_up(obj):
    return obj == obj, obj == Unequal()
