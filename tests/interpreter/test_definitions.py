"""Classes and functions that are defined inside, with the decorators and hints that they usually carry."""

import collections
import copy
import dataclasses
import enum
import functools
import sys
import typing

from exactness import attempt, exact, scenario
from graphlift_interpreter import graph_break


class Layer:
    pass


@exact()
def test_type_hints():
    def inner(
        a: typing.Optional[int],  # noqa: UP045
        b: list[Layer],
        c: Layer | None,
        d: typing.Callable[[int], int],
    ):
        return a

    return inner(1, 2, 3, 4), typing.cast(typing.Sequence[Layer], 5), typing.get_args(typing.Union[int, str])  # noqa: UP007


@exact(lambda: [int], lambda: [Layer], lambda: [int], captures=2)
def test_a_hint_follows_its_argument(cls):
    return repr(typing.Sequence[cls]), repr(list[cls])


@exact(breaks=0 if sys.version_info < (3, 14) else None)  # From 3.14, annotations are computed at a break.
def test_dataclasses():
    @dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
    class Point:
        x: int
        tags: list = dataclasses.field(default_factory=list)

    point = Point(x=1)
    return repr(point), dataclasses.asdict(point), Point.__doc__, Point.__qualname__, point == Point(x=1)


@exact()
def test_namedtuples():
    Pair = collections.namedtuple("Pair", "first second", defaults=[2])
    return Pair(1)._asdict(), repr(Pair(1)), Pair.__module__, Pair.__new__.__builtins__


@exact(breaks=1)
def test_a_rebuilt_function_keeps_its_built_ins():
    Pair = collections.namedtuple("Pair", "first second")
    graph_break()
    return Pair.__new__.__builtins__, list(Pair.__new__.__globals__), Pair.__module__, Pair(1, 2).second


@exact()
def test_enums():
    class Mode(enum.Enum):
        TRAIN = 1
        EVAL = 2

    return Mode(2).name, [mode.value for mode in Mode]


@exact(breaks=1)
def test_a_class_is_renamed_and_documented():
    made = type("Old", (Layer,), {})
    made.__name__, made.__qualname__, made.__module__, made.__doc__ = "New", "Outer.New", "home", "Text."
    before = repr(made), made.__name__, made.__doc__, attempt(lambda: made().missing).args
    graph_break()
    return before, repr(made), made.__name__, made.__module__, made.__doc__, made.mro()


@exact(breaks=1)
def test_a_rebuilt_class_has_its_names_in_order():
    class Body:
        """Documented."""

        first = 1

    before = list(vars(Body))
    graph_break()
    return before, list(vars(Body))


@exact(breaks=1)
def test_a_class_that_is_never_used_again_is_still_a_subclass():
    class Base:
        pass

    class Derived(Base):
        pass

    return [cls.__name__ for cls in Base.__subclasses__()]


@scenario(captures=None)
def test_a_protocol_is_checked(wrap):
    @typing.runtime_checkable
    class Sized(typing.Protocol):
        def __len__(self): ...

    check = wrap(lambda value: isinstance(value, Sized))
    return [check(value) for value in ([], 1, [])]


@exact()
def test_dispatch_and_ordering_decorators():
    @functools.total_ordering
    class Version:
        def __init__(self, number):
            self.number = number

        def __lt__(self, other):
            return self.number < other.number

        plus = functools.partialmethod(lambda self, a, b: self.number + a + b, 1)

    return Version(1) > Version(2), Version(1).plus(2), [name for name in dir(Version(1)) if name[0] != "_"]


class Base:
    @property
    def size(self):
        """From the getter."""
        return self._size

    def grow(self):
        return self.size + 1


@exact()
def test_an_inherited_property_is_given_a_setter():
    class Derived(Base):
        @Base.size.setter
        def size(self, value):
            self._size = value

    made = Derived()
    made.size, made.callback = 1, made.grow
    duplicate = copy.deepcopy(made)
    duplicate.size = 5
    return made.callback(), duplicate.callback(), Derived.size.__doc__


@exact(breaks=0 if sys.version_info < (3, 14) else None)
def test_typed_namedtuples():
    class Pair(typing.NamedTuple):
        first: int
        second: int = 2

    return Pair(1)._asdict(), Pair.__qualname__


@scenario(breaks=None)
def test_caches_count_as_in_cpython_when_new_recursive_nested_or_empty(wrap):
    fibonacci = functools.cache(lambda n: n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2))
    inner, empty = functools.cache(lambda n: n + 1), functools.lru_cache(0)(lambda n: n * 3)
    outer = functools.cache(lambda n: inner(n) * 2)

    @wrap
    def call():
        new = functools.lru_cache(4)(lambda n: -n)
        return fibonacci(80), outer(1), empty(2), new(3), tuple(new.cache_info())

    return call(), call(), [tuple(each.cache_info()) for each in (fibonacci, inner, outer, empty)]


@scenario()
def test_a_cache_of_the_users_really_runs(wrap):
    double = functools.cache(lambda number: 2 * number)

    @wrap
    def call():
        first = double(1)
        return first + double(number=2)

    return call(), call(), tuple(double.cache_info())
