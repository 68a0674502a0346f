"""Type expressions are evaluated with no break."""

import collections.abc
import enum
import typing

from exactness import attempt, exact, scenario

T = typing.TypeVar("T")


class Plain:
    pass


class Colour(enum.Enum):
    RED = 1


@exact()
def test_type_expressions():
    # ruff: disable[UP006, UP007, UP045]
    made = [list[typing.Any], dict[str, list[T]], typing.Optional[Plain], typing.Union[int, Colour]]
    made += [typing.List[int], typing.Callable[[int], T], collections.abc.Sequence[typing.Optional[int]]]
    # ruff: enable[UP006, UP007, UP045]
    return list(map(typing.get_origin, made)), typing.cast(made[2], 3)


@exact()
def test_a_wrong_type_expression_raises():
    return attempt(lambda: typing.Optional[int, str])  # noqa: UP045


@scenario(captures=2)
def test_the_parts_of_a_type_expression_are_guarded(wrap):
    listed = wrap(lambda part: typing.List[part])  # noqa: UP006
    return [repr(listed(part)) for part in (T, typing.AnyStr, T)]
