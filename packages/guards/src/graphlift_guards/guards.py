"""Guards are plain data, compared by identity and never changed. `Check` gives them their meaning.

Every guard but `Absent` also fails when a source that it names is missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType

from graphlift_guards.expressions import Expression
from graphlift_sources import Source


class Guard:
    """A condition on one or more sources. The kinds are the subclasses in this module, and no others."""

    __slots__: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[type["Guard"], tuple[object, ...]]:
        return type(self), tuple([getattr(self, name) for name in self.__slots__])


@dataclass(slots=True, eq=False)
class TypeIs(Guard):
    """`type(value) is cls`. A check holds the class weakly."""

    source: Source
    cls: type


@dataclass(slots=True, eq=False)
class Is(Guard):
    """`value is obj`. A check holds the object weakly, if it allows that and is not code."""

    source: Source
    obj: object


@dataclass(slots=True, eq=False)
class IsNot(Guard):
    source: Source
    singleton: object


@dataclass(slots=True, eq=False)
class Equals(Guard):
    """The same type and immutable value, at every depth: 1, 1.0 and True differ, as do 0.0 and -0.0.

    A NaN matches a NaN. A check holds the value strongly, and refuses unhashable objects and tensors.
    """

    source: Source
    value: object


@dataclass(slots=True, eq=False)
class Length(Guard):
    """The length of the built-in container or string, whatever `__len__` a subclass defines."""

    source: Source
    n: int


@dataclass(slots=True, eq=False)
class Present(Guard):
    source: Source


@dataclass(slots=True, eq=False)
class Absent(Guard):
    """The last step of the source is missing, and its base is not."""

    source: Source


@dataclass(slots=True, eq=False)
class KeyOrder(Guard):
    """A dict or set has exactly these keys, in this true order, each compared as by `Equals`."""

    source: Source
    keys: Sequence[object]


@dataclass(slots=True, eq=False)
class CodeIs(Guard):
    """The value is a Python function that runs this very code object."""

    source: Source
    code: CodeType


@dataclass(slots=True, eq=False)
class TensorMatches(Guard):
    """A plain tensor of exactly the type `kind`. None for a size, a stride or `inference` means any."""

    source: Source
    kind: type
    dtype: object
    device: object
    requires_grad: bool
    sizes: Sequence[int | None]
    strides: Sequence[int | None]
    inference: bool | None = None


@dataclass(slots=True, eq=False)
class Same(Guard):
    """Two sources give one object."""

    a: Source
    b: Source


@dataclass(slots=True, eq=False)
class Distinct(Guard):
    """No two of `sources` give one object, and none gives an object that one of `apart_from` gives."""

    sources: Sequence[Source]
    apart_from: Sequence[Source] = ()


@dataclass(slots=True, eq=False)
class Holds(Guard):
    """The truth of an expression over numbers is `expected`. If evaluating it raises, the guard fails."""

    expression: Expression
    expected: bool = True
