"""The guards of a segment as rows of numbers. There are thousands, but few distinct steps and tests.

Only those few go through the pickler, which calls back into Python for every object.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any

from graphlift.cache.pickling import Reader, Writer
from graphlift_guards import Guard
from graphlift_sources import Source

_OPERANDS = {
    kind: slots[-1] if len(slots) == 2 else "__class__"
    for kind in Guard.__subclasses__()
    if (slots := tuple(kind.__slots__))[:1] == ("source",) and len(slots) <= 2
}
"""For each kind of guard that is a test of one source, the attribute that tells its tests apart."""
_GIVEN = -1
"""In place of a row's number: the object was pickled whole."""


class _Table:
    """Each row is a recipe and the number of the source that it is applied to."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.rows = array("i")
        self.recipes: list[tuple[Any, tuple[object, ...]]] = []
        self.known: dict[object, int] = {}
        self.given: list[object] = []

    def learn(self, key: object, example: object) -> int:
        make, (_, *arguments) = self._writer.reduce(example)
        self.known[key] = len(self.recipes)
        self.recipes.append((make, tuple(arguments)))
        return self.known[key]

    def give(self, value: object) -> None:
        self.rows.extend((_GIVEN, _GIVEN))
        self.given.append(value)

    def dump(self) -> None:
        self._writer.dump((self.rows.tobytes(), tuple(self.recipes), tuple(self.given)))


def dump_guards(writer: Writer, guards: Sequence[Any]) -> None:
    """From here on, `writer` gives the sources of these guards by their numbers."""
    steps, tests = _Table(writer), _Table(writer)
    numbers: dict[Source, int] = {}

    def number(source: Source) -> int:
        base = source.base
        if base is None or source.label is not None:
            steps.give(source)
        else:
            key = source.kind, id(source.operand)
            step = steps.known[key] if key in steps.known else steps.learn(key, source)
            steps.rows.extend((step, numbers[base] if base in numbers else number(base)))
        found = numbers[source] = len(numbers)
        return found

    for guard in guards:
        kind, source = type(guard), getattr(guard, "source", None)
        row = _GIVEN if source is None else numbers[source] if source in numbers else number(source)
        if kind in _OPERANDS:
            key = kind, id(getattr(guard, _OPERANDS[kind]))
            tests.rows.extend((tests.known[key] if key in tests.known else tests.learn(key, guard), row))
        else:
            tests.give(guard)
    steps.dump()
    writer.number(numbers)
    tests.dump()


def load_guards(reader: Reader) -> list[Guard]:
    sources: list[Any] = []
    guards: list[Guard] = []
    _load_table(reader, sources, sources)
    reader.numbered += sources
    _load_table(reader, sources, guards)
    return guards


def _load_table(reader: Reader, sources: Sequence[Source], made: list[Any]) -> None:
    packed, recipes, whole = reader.load()
    rows, given = iter(array("i", packed)), iter(whole)
    for recipe, source in zip(rows, rows, strict=True):
        if recipe == _GIVEN:
            made.append(next(given))
        else:
            make, arguments = recipes[recipe]
            made.append(make(sources[source], *arguments))
