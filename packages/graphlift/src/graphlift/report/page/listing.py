"""The user's source, with the segments and breaks that each line belongs to."""

from __future__ import annotations

import linecache
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from graphlift.report.page.markup import Markup, tag
from graphlift.report.records import CountedBreak
from graphlift.report.text import counted
from graphlift_interpreter.extend import Location, Segment, Stack, short_name

_CONTEXT = 3
Line = tuple[str, int]


def badge(prefix: str, number: int, text: str) -> Markup:
    """A link to a segment, in that segment's colour."""
    return tag("a", text, href=f"#{prefix}-{number}", class_=f"badge colour{(number - 1) % 6}")


def listings(prefix: str, segments: Sequence[Segment], breaks: Sequence[CountedBreak]) -> Iterator[Markup]:
    """One for each file. A line counts the operations of all that it calls."""
    operations: dict[Line, Counter[int]] = defaultdict(Counter)
    for number, segment in enumerate(segments, 1):
        for stack in segment.sites:
            for line in {location[:2] for location in _shown(stack)}:
                operations[line][number] += 1
    broken: dict[Line, list[CountedBreak]] = defaultdict(list)
    for each in breaks:
        for location in _shown(each.stack)[-1:]:
            broken[location[:2]].append(each)
    marked = sorted({*operations, *broken})
    for filename in dict.fromkeys(filename for filename, _ in [*broken, *operations]):
        rows, previous = [], None
        for number in _with_context(filename, [number for name, number in marked if name == filename]):
            if previous is not None and number > previous + 1:
                rows.append(tag("tr", tag("td", "⋮", class_="number"), tag("td"), tag("td")))
            line, previous = (filename, number), number
            badges = [badge(prefix, n, f"{n}: {counted(size, 'op')}") for n, size in operations[line].items()]
            rows.append(_row(line, badges, broken[line]))
        table = tag("table", rows, class_="source")
        yield tag("figure", tag("figcaption", short_name(filename)), tag("div", table, class_="scroll"))


def _shown(stack: Stack) -> list[Location]:
    """The user's frames; if the model is all a library's, the innermost that is not torch's."""
    outside_torch = [each for each in stack if not short_name(each.filename).startswith("torch/")]
    return [each for each in stack if each.is_users] or outside_torch[-1:]


def _with_context(filename: str, numbers: Sequence[int]) -> list[int]:
    length = len(linecache.getlines(filename))
    near = {number + offset for number in numbers for offset in range(-_CONTEXT, _CONTEXT + 1)}
    return sorted({*numbers, *(number for number in near if 1 <= number <= length)})


def _row(line: Line, badges: Sequence[Markup], breaks: Sequence[CountedBreak]) -> Markup:
    notes = [tag("div", f"{each.detail} [{each.reason.code}]", class_="note") for each in breaks]
    return tag(
        "tr",
        tag("td", str(line[1]), class_="number"),
        tag("td", tag("code", linecache.getline(*line).rstrip()), notes),
        tag("td", badges, class_="badges"),
        class_="broken" if breaks else "traced" if badges else None,
    )
