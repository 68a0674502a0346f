"""A report in a few lines: one for each break or changing value, and each piece of advice once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphlift.report.records import CountedRecompile, Record
from graphlift_interpreter.extend import describe
from graphlift_variables import Reason

_LATER_VALUES = 3
Finding = tuple[Reason, str]


def render(report: Record) -> str:
    lines = [f"{report.name}: {summary(report)}"]
    for title, found in findings(report).items():
        lines += [f"{title}:", *_under_advice(found)] if found else []
    lines += [f"Ran eagerly: {warning}" for warning in report.warnings]
    if report.shared_blocks:
        lines.append(
            f"Compiled once: {counted(report.shared_blocks, 'repeated block')} shared the code of another"
        )
    if report.eager_kernels:
        lines.append(f"Eager kernels inside graphs: {'; '.join(report.eager_kernels)}")
    if report.not_stored:
        lines.append(f"Not kept in the disk cache: {'; '.join(report.not_stored)}")
    return "\n".join(lines)


def summary(report: Record) -> str:
    if not report.calls:
        return "has not run yet"
    loaded = f" and {report.loads} loaded from disk" if report.loads else ""
    return (
        f"{counted(report.calls, 'call')}, {size(report)}, "
        f"{counted(report.captures, 'segment')} captured{loaded}; "
        f"{duration(report.capture_seconds)} in capture, {duration(report.backend_seconds)} in the backend"
    )


def size(report: Record) -> str:
    if not report.graphs:
        return "no graph"
    return f"{counted(len(report.graphs), 'graph')} with {counted(sum(report.operations), 'operation')}"


def findings(report: Record) -> dict[str, list[Finding]]:
    by_subject: dict[object, list[CountedRecompile]] = {}
    for each in report.recompiles:
        by_subject.setdefault((each.reason, _subject(each)), []).append(each)
    return {
        "Graph breaks (times passed, time to compile what follows)": [
            (each.reason, f"{each.headline} {_cost(each.count, each.seconds)}") for each in report.breaks
        ],
        "Recompiles (times, time to compile)": [
            (changes[0].reason, _changes(changes)) for changes in by_subject.values()
        ],
    }


def by_reason(found: Sequence[Finding]) -> dict[Reason, list[str]]:
    grouped: dict[Reason, list[str]] = {}
    for reason, line in found:
        grouped.setdefault(reason, []).append(line)
    return grouped


def _subject(recompile: CountedRecompile) -> str:
    change = recompile.change
    return change.subject if change.expected and change.got else str(change)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def _changes(changes: Sequence[CountedRecompile]) -> str:
    first, *later = changes
    values = [each.change.got for each in later[:_LATER_VALUES]]
    values += ["..."] * (len(later) > _LATER_VALUES)
    then = f", then {', '.join(values)}" if values else ""
    cost = _cost(sum(each.count for each in changes), sum(each.seconds for each in changes))
    return f"{describe(first.stack)}: {first.cause}{then} [{first.reason.code}] {cost}"


def _cost(count: int, seconds: float) -> str:
    return f"({counted(count, 'time')}, {duration(seconds)})"


def _under_advice(found: Sequence[Finding]) -> Iterator[str]:
    for reason, lines in by_reason(found).items():
        yield from (f"  {line}" for line in lines)
        yield f"    {reason.advice}"
